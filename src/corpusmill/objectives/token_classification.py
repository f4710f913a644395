"""A tag for each word: named entities, parts of speech, slots."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import Roles
from corpusmill.objectives.common.base import (
    IGNORED,
    Case,
    Example,
    FloorData,
    ModelSpec,
    Scorer,
    TrivialAnswer,
)
from corpusmill.objectives.common.defaults import batch_for, epochs_for, rate_for
from corpusmill.objectives.common.entities import (
    TagScores,
    entities_in,
    entity_types,
    marks_entities,
)
from corpusmill.objectives.common.label_values import OUTSIDE
from corpusmill.objectives.common.labels import LabelScheme, SeenLabel, head_classes
from corpusmill.objectives.common.masking import UNSPACED
from corpusmill.objectives.common.per_token import PerToken, model_inputs
from corpusmill.objectives.common.windows import labelled_windows
from corpusmill.tokenizer.tokenized import check_tokenizer, frame_of, tokenize
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    import torch

    from corpusmill.config.languages import Languages
    from corpusmill.objectives.common.per_token import Batch
    from corpusmill.objectives.common.sections import RecipeSections

_MOST_TAGS = 10_000
_EDGE = r"""[.,;:!?"'()\[\]{}«»“”‘’„¿¡…।]"""
_POSSESSIVE = r"['’]s\b"
# Punctuation comes off a word's ends, as in tagged corpora, and stays inside "3.5" or an address.
_WORD = re.compile(
    rf"{_POSSESSIVE}|{_EDGE}|[{UNSPACED}]"
    rf"|\S{{1,500}}?(?=(?:{_POSSESSIVE})?{_EDGE}{{0,20}}(?:[\s{UNSPACED}]|$))|\S{{500}}"
)


class TokenClassification(PerToken):
    version = 2
    roles = Roles(forms=(("tokens", "tags"),))
    inputs = ("tokens",)
    metrics = ("f1", "precision", "recall", "accuracy")
    settings = frozenset({"model.stride"})

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        self._labels = LabelScheme.model_validate(task_config["labels"])
        self._classes: list[str] = task_config["classes"]
        self._ids = {name: number for number, name in enumerate(self._classes)}
        self._prefixed: bool = task_config["prefixed"]

    @classmethod
    def input_of(cls, text: str) -> dict[str, Any]:
        return {"tokens": _WORD.findall(text)}

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        if recipe.labels.kind not in (None, "single") or recipe.labels.separator:
            raise InputError(
                "labels: A token has one tag. Of this section, keep `names` and `map`."
            )
        # Test tags stay out where possible, so that editing the test set retrains nothing.
        learnt = [tag for tag in seen if tag.split != "test"] or seen
        settings = recipe.labels
        scheme = LabelScheme.infer(settings, [tag.value for tag in learnt], tags=True)
        if not settings.names and all(map(str.isdecimal, scheme.names)):
            raise InputError(
                "labels.names: The tags are numbers, which do not say where an entity starts or "
                "ends. List their names in order, such as [O, B-PER, I-PER]."
            )
        if not 2 <= len(scheme.names) <= _MOST_TAGS:
            raise InputError(
                f"A tagger needs 2 to {_MOST_TAGS:,} different tags, and the data has "
                f"{len(scheme.names):,}. Check `columns.tags`."
            )
        for tag in seen:
            if not str(tag.value).strip():
                raise InputError.at(tag.file, tag.line, "A tag is empty. Write O for no entity.")
        scheme.check(seen, closed=bool(settings.names))
        classes = head_classes(scheme.names, recipe, base_config, "TokenClassification")
        return {
            "labels": scheme.model_dump(),
            "classes": classes,
            "trained_classes": scheme.trained_names(seen) if recipe.train else classes,
            "prefixed": marks_entities([t._replace(value=str(scheme.read(t.value))) for t in seen]),
            "stride": recipe.model and recipe.model.stride,
        }

    def reported_metrics(self) -> tuple[str, ...]:
        # Where every word has a class of its own, all four are the same number.
        every_word = not self._prefixed and OUTSIDE not in self._ids
        return self.metrics[::-1] if every_word else self.metrics

    def classes(self) -> list[str]:
        return entity_types(self._classes, self._prefixed)

    def trained_classes(self) -> list[str] | None:
        tags = self.task_config.get("trained_classes")
        return None if tags is None else entity_types(tags, self._prefixed)

    def rename_class(self, name: str) -> str | None:
        prefix = "B-" if self._labels.tags == "prefixed" else ""
        tag = self._labels.rename(prefix + name)
        return None if tag in (None, OUTSIDE) else str(tag).removeprefix(prefix)

    def rename_classes(self, prediction: Any) -> Any:
        return [self._labels.rename(tag) or OUTSIDE for tag in prediction]

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        options = {"id2label": dict(enumerate(self._classes)), "label2id": self._ids}
        return {"": ModelSpec("AutoModelForTokenClassification", "TOKEN_CLS", options)}

    def assemble(self, parts: Mapping[str, Any], tokenizer: Any) -> Any:
        check_tokenizer(tokenizer)
        return parts[""]

    def default_batch_size(self, mean_length: float) -> int:
        return batch_for(4096, mean_length, most=16)

    def default_epochs(self, steps_per_epoch: int) -> float:
        return epochs_for(1200, steps_per_epoch, most=20)

    def default_learning_rate(self, config: Any) -> float:
        return rate_for(config, 5e-5)

    def encode(
        self, rows: pa.Table, tokenizer: Any, languages: Languages | None, max_length: int
    ) -> list[Example]:
        tags = [[self._ids[name] for name in names] for _, names in self.cases(rows)]
        aligned = self._align(rows["tokens"].to_pylist(), tags, tokenizer, max_length)
        return [example for _, examples in aligned for example in examples]

    def _align(
        self, rows: list[list[str]], tags: list[list[int]], tokenizer: Any, max_length: int
    ) -> list[tuple[list[int], list[Example]]]:
        """For each row, the words that have tokens, and windows with a tag on each first token."""
        aligned = []
        framing = {"frame": frame_of(tokenizer), "stride": self.task_config["stride"]}
        # As running text, so that tokenizers that mark a word's leading space see it.
        texts = tokenize(tokenizer, [" ".join(words) for words in rows])
        for words, own_tags, pieces in zip(rows, tags, texts, strict=True):
            starts = accumulate((len(word) + 1 for word in words), initial=0)
            spans = [(at, at + len(word)) for word, at in zip(words, starts, strict=False)]
            labels, present = np.full(len(pieces.ids), IGNORED), []
            for position, tokens in enumerate(pieces.covering(spans)):
                if tokens.start < tokens.stop and labels[tokens.start] == IGNORED:
                    labels[tokens.start] = own_tags[position]
                    present.append(position)
            aligned.append((present, labelled_windows(pieces.ids, labels, max_length, **framing)))
        return aligned

    def logits(self, model: Any, batch: Batch) -> torch.Tensor:
        logits: torch.Tensor = model(**model_inputs(batch)).logits
        return logits.flatten(0, 1)[batch["positions"]]

    def _tag(
        self, model: Any, tokenizer: Any, rows: list[list[str]], max_length: int
    ) -> list[list[tuple[str, float]]]:
        def likeliest(batch: Batch) -> list[tuple[str, float]]:
            shares, ids = self.logits(model, batch).float().softmax(-1).max(-1)
            return list(zip((self._classes[n] for n in ids.tolist()), shares.tolist(), strict=True))

        aligned = self._align(rows, [[0] * len(words) for words in rows], tokenizer, max_length)
        results = self.read(model, tokenizer, [examples for _, examples in aligned], likeliest)
        tagged = []
        for words, (present, _), found in zip(rows, aligned, results, strict=True):
            by_word = dict(zip(present, found, strict=True))
            tagged.append([by_word.get(position, (OUTSIDE, 0.0)) for position in range(len(words))])
        return tagged

    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        sentences, answers = rows["tokens"].to_pylist(), []
        tagged = self._tag(model, tokenizer, sentences, max_length)
        for words, found in zip(sentences, tagged, strict=True):
            tags, shares = [tag for tag, _ in found], [share for _, share in found]
            entities = entities_in(tags, self._prefixed)
            named = [{"text": " ".join(words[e.start : e.end]), **e._asdict()} for e in entities]
            answers.append({"prediction": named, "tokens": words, "tags": tags, "scores": shares})
        return answers

    def evaluate(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        tagged = self._tag(model, tokenizer, rows["tokens"].to_pylist(), max_length)
        return [{"prediction": [tag for tag, _ in found]} for found in tagged]

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        by_row = rows["tags"].to_pylist()
        names = {tag: self._labels.read(tag) for tag in {tag for tags in by_row for tag in tags}}
        return list(enumerate([names[tag] for tag in tags] for tags in by_row))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        return TagScores(cases, self._prefixed).scorer(metric)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        name, tag = "no entity", OUTSIDE
        if not self._prefixed and OUTSIDE not in self._ids:
            counts = Counter(gold for case in cases for gold in case.reference)
            name, tag = "the most frequent tag", counts.most_common(1)[0][0]
        return TrivialAnswer(name, [Case([tag] * len(c.reference), c.reference, {}) for c in cases])

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        return TagScores(cases, self._prefixed).mistakes()

    def class_scores(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        return TagScores(cases, self._prefixed).by_type()

    def confusions(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        return TagScores(cases, self._prefixed).confusions()
