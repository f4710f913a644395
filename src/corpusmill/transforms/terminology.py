"""Writing a term's required translation next to it in the source (Dinu et al., 2019)."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib import metadata
from itertools import islice
from typing import Any, NamedTuple, Self

import pyarrow as pa
from pydantic import model_validator

from corpusmill.config.settings import LocalFile, UnitFraction
from corpusmill.transforms import bilingual
from corpusmill.transforms.base import Context
from corpusmill.transforms.bilingual import BilingualTransform, PairFile, Token
from corpusmill.transforms.phrases import Insertion, PhraseTable, Place, Sentence, places_of
from corpusmill.utils.errors import InputError, require_extra

_SPACY_OPTIONS = ("src_spacy_language_model", "tgt_spacy_language_model")


class Terminology(BilingualTransform):
    """Annotates the source's terms with their translations from a termbase."""

    termbase_path: LocalFile | None
    """A file of `source<TAB>target` terms. With `null`, no annotation is added."""
    src_spacy_language_model: str | None = None
    """An installed spaCy pipeline, to match source terms by lemma. Needs the `spacy` extra."""
    tgt_spacy_language_model: str | None = None
    """The same for the target. Without one, a side's terms match as written, in any case."""
    term_corpus_ratio: UnitFraction = 0.3
    """The probability that a training row is annotated if it has a term, drawn anew every epoch."""
    term_example_ratio: UnitFraction = 0.2
    """The most terms annotated in a training row, as a fraction of its words and punctuation."""
    annotate_inputs: bool = True
    """Annotate validation and test rows and the inputs of `predict`, from the source alone."""
    src_term_stoken: Token = "｟src_term_start｠"
    """The token before a source term."""
    tgt_term_stoken: Token = "｟tgt_term_start｠"
    """The token between a term and its translation."""
    tgt_term_etoken: Token = "｟tgt_term_end｠"
    """The token after the translation."""
    term_source_delimiter: Token = bilingual.FUZZY_TOKEN
    """The source is not annotated after this token."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self._pipelines():
            _require_pipeline(name)
        if self.termbase_path:
            bilingual.read_pairs(PairFile.at(self.termbase_path))
        return self

    @property
    def noise_options(self) -> tuple[str, ...]:  # type: ignore[override]
        ratios = ("term_corpus_ratio", "term_example_ratio")
        return ratios if self.annotate_inputs else (*ratios, "termbase_path", *_SPACY_OPTIONS)

    def _pipelines(self) -> list[str]:
        """An export that has no termbase does not need spaCy."""
        names = (getattr(self, option) for option in _SPACY_OPTIONS)
        return [name for name in names if name and self.termbase_path]

    def libraries(self) -> tuple[str, ...]:
        return ("spacy", *names) if (names := self._pipelines()) else ()

    def specials(self, side: str) -> list[str]:
        tokens = [self.src_term_stoken, self.tgt_term_stoken, self.tgt_term_etoken]
        return tokens if side == "source" else []

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        self._refuse_features(rows, context)
        rows = self._separate_tokens(rows, "source")
        in_training = context.random is not None
        if self.termbase_path is None or not (in_training or self.annotate_inputs):
            return rows
        termbase = _load_termbase(
            PairFile.at(self.termbase_path),
            self.src_spacy_language_model,
            self.tgt_spacy_language_model,
        )
        sources = bilingual.texts_of(rows, "source")
        targets = bilingual.texts_of(rows, "target") if in_training else [None] * len(rows)
        for row in bilingual.drawn_rows(rows, context, self.term_corpus_ratio):
            # Whoever annotated a text by hand has chosen its terms.
            if self.src_term_stoken not in sources[row]:
                sources[row] = self._annotate(sources[row], targets[row], termbase, context.markers)
        return bilingual.with_texts(rows, context, source=sources)

    def _annotate(
        self, text: str, target: str | None, termbase: "_Termbase", markers: Sequence[str]
    ) -> str:
        own_text, delimiter, appended = text.partition(self.term_source_delimiter)
        source = Sentence.of(own_text, markers)
        if target is None:
            terms = list(termbase.terms_in(source, None))
        else:
            limit = int(len(source.words) * self.term_example_ratio)
            terms = list(islice(termbase.terms_in(source, Sentence.of(target, markers)), limit))
        if not terms:
            return text
        start, middle, end = self.specials("source")
        insertions = [Insertion(place, start, f"{middle} {term} {end}") for place, term in terms]
        return f"{source.with_tokens(insertions)} {delimiter}{appended}".rstrip()


class _Lemmatiser:
    """Gives the forms in which words are compared. Without a pipeline, it only folds case."""

    def __init__(self, pipeline: str | None) -> None:
        self._nlp = _load_pipeline(pipeline) if pipeline else None

    def lemmas(self, sentences: Sequence[list[str]]) -> list[list[str]]:
        if self._nlp is None:
            return list(map(_folded, sentences))
        from spacy.tokens import Doc

        docs = self._nlp.pipe(Doc(self._nlp.vocab, words=words) for words in sentences)
        return [_folded([_lemma(token) for token in doc]) for doc in docs]

    def forms(self, terms: Sequence[str]) -> list[list[list[str]]]:
        """Each term as its lemmas and as written, since a lemma out of context may be wrong."""
        written = [Sentence.of(term).words for term in terms]
        both = zip(self.lemmas(written), map(_folded, written), strict=True)
        return [[lemmas] if lemmas == words else [lemmas, words] for lemmas, words in both]

    def is_stop_word(self, words: list[str]) -> bool:
        return self._nlp is not None and " ".join(words) in self._nlp.Defaults.stop_words


def _lemma(token: Any) -> str:
    """Some pipelines give all punctuation one lemma, and a few lemmas have a space in them."""
    lemma = "" if token.is_punct else "".join(token.lemma_.split())
    return lemma or str(token.text)


def _folded(words: list[str]) -> list[str]:
    return [word.lower() for word in words]


class _Translation(NamedTuple):
    text: str
    forms: list[list[str]]

    def is_in(self, lemmas: list[str]) -> bool:
        return any(next(places_of(form, lemmas), None) for form in self.forms)


class _Termbase:
    def __init__(
        self, pairs: Sequence[tuple[str, str]], source: _Lemmatiser, target: _Lemmatiser
    ) -> None:
        self._source, self._target = source, target
        terms, texts = zip(*pairs, strict=True)
        translations = map(_Translation, texts, target.forms(texts))
        self._table = PhraseTable(
            (form, translation)
            for forms, translation in zip(source.forms(terms), translations, strict=True)
            if not source.is_stop_word(forms[0]) and not target.is_stop_word(translation.forms[0])
            for form in forms
        )

    def terms_in(self, source: Sentence, target: Sentence | None) -> Iterator[tuple[Place, str]]:
        """Each term with its first translation or, given a target, with the first that it uses."""
        # One sentence at a time, because a neural tagger's arithmetic depends on its batch.
        found = self._table.find(self._source.lemmas([source.words])[0])
        used = self._target.lemmas([target.words])[0] if found and target is not None else None
        free_from = 0
        for place, translations in found:
            fitting = (each for each in translations if used is None or each.is_in(used))
            if place.start >= free_from and (translation := next(fitting, None)):
                free_from = place.end
                yield place, translation.text


@lru_cache(8)
def _load_termbase(file: PairFile, source: str | None, target: str | None) -> _Termbase:
    return _Termbase(bilingual.read_pairs(file), _Lemmatiser(source), _Lemmatiser(target))


def _require_pipeline(name: str) -> None:
    """Only an installed package will do, because its version goes into cache keys."""
    try:
        require_extra("spacy", "spacy", f"Matching terms by lemma with {name}")
        metadata.version(name)
    except InputError as error:
        problem = str(error)
    except metadata.PackageNotFoundError:
        problem = (
            f"The spaCy pipeline {name} is not installed. Run: python -m spacy download {name}"
        )
    else:
        return
    raise ValueError(f"{problem} (or remove the option, to match terms as they are written)")


@lru_cache(4)
def _load_pipeline(name: str) -> Any:
    import spacy

    try:
        return spacy.load(name, exclude=["parser", "ner"])
    except (OSError, ImportError, AttributeError, ValueError) as error:
        raise InputError(f"terminology: spaCy cannot load {name} as a pipeline: {error}") from error
