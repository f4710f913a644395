"""The objective of a tagger."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.roles import Roles
from corpusmill.data.words import split_words
from corpusmill.models import hf
from corpusmill.models.runtimes import Arrays
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.common import entities
from corpusmill.objectives.common.base import CALIBRATION, IGNORED, Answer, Example, Objective
from corpusmill.objectives.common.defaults import TrainingDefaults
from corpusmill.objectives.common.entities import TagScores, entity_types
from corpusmill.objectives.common.explaining import Field
from corpusmill.objectives.common.labels import LabelScheme, SeenLabel, without_test_labels
from corpusmill.objectives.common.masking import UNSPACED
from corpusmill.objectives.common.merged_classes import RENAMED_OUTPUTS, MergedClasses
from corpusmill.objectives.common.per_token import PerToken, model_inputs, softmax
from corpusmill.objectives.common.pretrained_head import classes_of, head_classes, match_classes
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.objectives.common.tag_schemes import OUTSIDE, are_prefixed, split_tag
from corpusmill.objectives.common.windows import labelled_windows
from corpusmill.objectives.common.word_offsets import bounds_after, bounds_in
from corpusmill.objectives.token_classification.decoding import (
    MAX_TAGS_TO_DECODE,
    Decoder,
    Decoding,
    choose_decoding,
)
from corpusmill.tokenizer.tokenized import surrounding_ids, tokenize
from corpusmill.utils.errors import InputError

_MAX_TAGS = 10_000
_PUNCTUATION = r"""[.,;:!?"'()\[\]{}«»“”‘’„¿¡…।]"""
_POSSESSIVE = r"['’]s\b"
# As in tagged corpora, punctuation is split from a word's ends but stays inside "3.5" or a URL.
_WORD = re.compile(
    rf"{_POSSESSIVE}|{_PUNCTUATION}|[{UNSPACED}]"
    rf"|\S{{1,500}}?(?=(?:{_POSSESSIVE})?{_PUNCTUATION}{{0,20}}(?:[\s{UNSPACED}]|$))|\S{{500}}"
)


class TokenClassification(PerToken):
    version = 4
    calibration_version = 1
    roles = Roles(
        forms=(("tokens", "tags"),),
        converted=(("text", "spans"), ("tokens", "tags", "sentence_id")),
    )
    inputs = ("tokens",)
    metrics = ("f1", "precision", "recall", "accuracy")
    settings = frozenset({"model.stride"})
    required_tokens = ("pad",)
    defaults = TrainingDefaults(steps=600, max_epochs=20, batch_tokens=4096, max_batch_size=16)

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        self._labels = LabelScheme.model_validate(task_config["labels"])
        self._classes: list[str] = task_config["classes"]
        self._ids = {name: number for number, name in enumerate(self._classes)}
        self._prefixed: bool = task_config["prefixed"]
        self._tags_every_word = not self._prefixed and OUTSIDE not in self._ids
        self._from_spans: bool = task_config.get("from_spans", False)

    def input_of(self, text: str) -> dict[str, Any]:
        return {"tokens": split_words(text) if self._from_spans else _WORD.findall(text)}

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        if recipe.labels.kind not in (None, "single") or recipe.labels.separator:
            raise InputError(
                "labels: A token has one tag. Of this section, keep `names` and `map`."
            )
        settings, values = recipe.labels, [tag.value for tag in without_test_labels(seen)]
        scheme = LabelScheme.infer(settings, values, tags=True)
        if not settings.names and all(map(str.isdecimal, scheme.names)):
            raise InputError(
                "labels.names: The tags are numbers, which do not say where an entity starts or "
                "ends. List their names in order, such as [O, B-PER, I-PER]."
            )
        if not 2 <= len(scheme.names) <= _MAX_TAGS:
            raise InputError(
                f"A tagger needs 2 to {_MAX_TAGS:,} different tags, and the data has "
                f"{len(scheme.names):,}. Check `columns.tags`."
            )
        for tag in seen:
            if not str(tag.value).strip():
                raise tag.fault("A tag is empty. Write O for no entity.")
        scheme.check(seen, closed=bool(settings.names))
        prefixed = entities.marks_entities({str(scheme.read(value)) for value in values})
        if prefixed:
            entities.check_prefixes([t._replace(value=str(scheme.read(t.value))) for t in seen])
        classes = head_classes(scheme.names, recipe, base_config, "TokenClassification")
        theirs = classes_of(base_config, "TokenClassification")
        return {
            "labels": scheme.model_dump(),
            "classes": classes,
            "trained_classes": scheme.trained_names(seen) if recipe.train else classes,
            "prefixed": prefixed,
            "new_head": len(theirs) != len(classes) or not match_classes(theirs, classes),
            "stride": recipe.model and recipe.model.stride,
        }

    def reported_metrics(self) -> tuple[str, ...]:
        # If every word has a class, all four metrics are equal, and accuracy is the usual name.
        return self.metrics[::-1] if self._tags_every_word else self.metrics

    def classes(self) -> list[str]:
        return entity_types(self._classes, self._prefixed)

    def trained_classes(self) -> list[str] | None:
        tags = self.task_config.get("trained_classes")
        return None if tags is None else entity_types(tags, self._prefixed)

    def rename_class(self, name: str) -> str | None:
        prefix = "B-" if self._labels.tags == "prefixed" else ""
        if prefix and not self._labels.knows_type(name):
            name = split_tag(name)[1]  # An older model may have a class for B_PER and for I_PER.
        tag = self._labels.rename(prefix + name)
        return None if tag in (None, OUTSIDE) else str(tag).removeprefix(prefix)

    def rename_prediction(self, prediction: Any) -> Any:
        return [self._labels.rename(tag) or OUTSIDE for tag in prediction]

    def as_rival(self, older: Objective) -> Objective:
        if not isinstance(older, TokenClassification) or older._labels == self._labels:
            return older
        # Merged types pool their probability, and that of a dropped type goes to "no entity".
        renamed = self.rename_prediction(older._classes)
        return type(older)({**older.task_config, RENAMED_OUTPUTS: renamed})

    def is_comparable(self, older: Objective) -> bool:
        has_raw_tags = self._labels.tags == "prefixed" and are_prefixed(older.classes())
        return has_raw_tags or super().is_comparable(older)

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        options = {"id2label": dict(enumerate(self._classes)), "label2id": self._ids}
        return {"": ModelSpec("AutoModelForTokenClassification", "TOKEN_CLS", options)}

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        tags = [[self._ids[name] for name in names] for _, names in self.cases(rows)]
        aligned = self._align(rows["tokens"].to_pylist(), tags, tokenizer, max_length)
        return [example for _, examples in aligned for example in examples]

    def _align(
        self, rows: list[list[str]], tags: list[list[int]], tokenizer: hf.Tokenizer, max_length: int
    ) -> list[tuple[list[int], list[Example]]]:
        """For each row, the words that have tokens, and windows with a tag on each first token."""
        aligned = []
        frame, stride = surrounding_ids(tokenizer), self.task_config["stride"]
        # The words are joined because some tokenizers encode a word's leading space.
        texts = tokenize(tokenizer, [" ".join(words) for words in rows])
        for words, word_tags, text in zip(rows, tags, texts, strict=True):
            starts = accumulate((len(word) + 1 for word in words), initial=0)
            spans = [(at, at + len(word)) for word, at in zip(words, starts, strict=False)]
            labels, present = np.full(len(text.ids), IGNORED), []
            for position, tokens in enumerate(text.covering(spans)):
                if tokens.start < tokens.stop and labels[tokens.start] == IGNORED:
                    labels[tokens.start] = word_tags[position]
                    present.append(position)
            windows = labelled_windows(text.ids, labels, max_length, frame=frame, stride=stride)
            aligned.append((present, windows))
        return aligned

    def logits(self, model: Module, batch: Tensors) -> Tensor:
        logits: Tensor = model(**model_inputs(batch)).logits
        return logits.flatten(0, 1)[batch["positions"]]

    def init_head(
        self, model: hf.Model, tokenizer: hf.Tokenizer, examples: Callable[[], list[Example]]
    ) -> None:
        from corpusmill.objectives.token_classification.head_fitting import fit_tag_layer

        if self.task_config["new_head"] and (sample := examples()):
            fit_tag_layer(model, tokenizer, sample)

    def calibration_outputs(self, bundle: ModelBundle, rows: pa.Table) -> Sequence[Any]:
        if len(self._classes) > MAX_TAGS_TO_DECODE:
            return [([], None)] * len(rows)
        return self._probabilities(bundle, rows["tokens"].to_pylist())

    def fit_calibration(self, cases: Sequence[Case]) -> dict[str, Any] | None:
        # A word without tokens is not decoded, and a plug-in transform may have added words.
        aligned = [
            Case(probabilities, [gold[word] for word in words], {})
            for (words, probabilities), gold, _ in cases
            if words and words[-1] < len(gold)
        ]
        if not aligned:
            return None
        return choose_decoding(self._classes, self._prefixed, aligned).model_dump()

    def _probabilities(
        self, bundle: ModelBundle, rows: list[list[str]]
    ) -> list[tuple[list[int], np.ndarray]]:
        """For each row, the words that have tokens, and the probabilities of their tags."""

        def probabilities(batch: Arrays) -> list[np.ndarray]:
            logits = bundle.encoder.logits(model_inputs(batch))
            return list(softmax(np.concatenate(logits)[batch["positions"]]))

        dummy_tags = [[0] * len(words) for words in rows]
        aligned = self._align(rows, dummy_tags, bundle.tokenizer, bundle.max_length)
        results = self.run_windows(bundle.tokenizer, [w for _, w in aligned], probabilities)
        return [
            (present, np.reshape(found, (-1, len(self._classes))))
            for (present, _), found in zip(aligned, results, strict=True)
        ]

    def _tag(self, bundle: ModelBundle, rows: list[list[str]]) -> list[list[tuple[str, float]]]:
        """For each word of each row, its tag and that tag's probability."""
        merged = MergedClasses(self.task_config.get(RENAMED_OUTPUTS, self._classes))
        decoding = Decoding.model_validate(self.task_config.get(CALIBRATION, {}))
        decode, tagged = Decoder(merged.names, decoding), []
        for words, (present, by_output) in zip(
            rows, self._probabilities(bundle, rows), strict=True
        ):
            by_tag, found = merged.add_up(by_output), [(OUTSIDE, 0.0)] * len(words)
            for word, scores, tag in zip(present, by_tag, decode(by_tag), strict=True):
                found[word] = merged.names[tag], float(scores[tag])
            tagged.append(found)
        return tagged

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        sentences, answers = rows["tokens"].to_pylist(), []
        for words, tagged in zip(sentences, self._tag(bundle, sentences), strict=True):
            tags, scores = [tag for tag, _ in tagged], [score for _, score in tagged]
            found = entities.entities_in(tags, self._prefixed)
            named = [{"text": " ".join(words[e.start : e.end]), **e._asdict()} for e in found]
            answers.append({"prediction": named, "tokens": words, "tags": tags, "scores": scores})
        return answers

    def with_offsets(self, answer: Answer, given: Mapping[str, Any]) -> Answer:
        words = given["tokens"]
        text = given.get("text", " ".join(words))
        if (bounds := bounds_in(text, words)) is None:
            unknown = {"char_start": None, "char_end": None}
            return {**answer, "prediction": [found | unknown for found in answer["prediction"]]}
        bounds, located = bounds_after(words, bounds, answer["tokens"]), []
        for entity in answer["prediction"]:
            start, end = bounds[entity["start"]][0], bounds[entity["end"] - 1][1]
            # Joined by spaces, words that were split at every mark would give "a @ b . org".
            marked = text[start:end] if self._from_spans else entity["text"]
            located.append({**entity, "text": marked, "char_start": start, "char_end": end})
        return {**answer, "prediction": located}

    def evaluate(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        tagged = self._tag(bundle, rows["tokens"].to_pylist())
        return [{"prediction": [tag for tag, _ in found]} for found in tagged]

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        by_row = rows["tags"].to_pylist()
        names = {tag: self._labels.read(tag) for tag in {tag for tags in by_row for tag in tags}}
        return list(enumerate([names[tag] for tag in tags] for tags in by_row))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        return TagScores(cases, self._prefixed).scorer(metric)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        name, tag = "no entity", OUTSIDE
        if self._tags_every_word:
            counts = Counter(gold for case in cases for gold in case.reference)
            name, tag = "the most frequent tag", counts.most_common(1)[0][0]
        return TrivialAnswer(name, [Case([tag] * len(c.reference), c.reference, {}) for c in cases])

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        return [not mistakes for mistakes in self.error_scores(cases)]

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        return TagScores(cases, self._prefixed).mistakes()

    def order_of_errors(self) -> str:
        what = "wrong tags" if self._tags_every_word else "missed and wrong entities"
        return f"The sentences with the most {what} come first."

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        words = given["tokens"]
        # A plug-in transform may have given the model more words than the row has.
        predicted = set(entities.entities_in(case.prediction[: len(words)], self._prefixed))
        gold = set(entities.entities_in(case.reference, self._prefixed))
        mark_right = not self._tags_every_word
        return [entities.marked_sentence(words, predicted, gold, mark_right=mark_right)]

    def class_scores(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        return TagScores(cases, self._prefixed).by_type()

    def confusions(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        return TagScores(cases, self._prefixed).confusions()

    def confused_pairs(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        names = {OUTSIDE: "(no entity)"}
        pairs = super().confused_pairs(cases).items()
        return Counter({(names.get(g, g), names.get(p, p)): count for (g, p), count in pairs})
