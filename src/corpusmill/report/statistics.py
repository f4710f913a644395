"""The figures that the steps saved, joined with the file names that artifacts leave out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from corpusmill.config.sections import SPLITS
from corpusmill.corpora.parts import DataSource
from corpusmill.corpora.reader import BLANK
from corpusmill.objectives.common.label_values import RawLabel
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.recipe.job import Job
from corpusmill.report.lengths import dropped_rows
from corpusmill.report.profile import PROFILE
from corpusmill.store import Artifact
from corpusmill.utils.errors import InputError

OVERLAP = "also in valid or test"
NOT_DATA = (BLANK, "line above the header", "repeated header")


@dataclass(frozen=True)
class Sample:
    file: str
    line: int
    row: dict[str, str]


@dataclass(frozen=True)
class Loss:
    """Rows of one split that are left out for one cause."""

    split: str
    cause: str
    rows: int
    hint: str = ""
    """Only for what counts as dropped, which blank, repeated, merged or unwanted rows do not."""
    samples: Sequence[Sample] = ()
    by_reader: bool = False


class Statistics:
    def __init__(
        self, job: Job, data: Artifact, vocab: Artifact | None, tokenizer: Artifact | None
    ) -> None:
        self.recipe = job.recipe
        self._job = job
        self._data = data
        self.accounts = data.read_json("report.json")
        self.corpora: dict[str, Any] = self.accounts["corpora"]
        self.profile = data.read_json(PROFILE)
        self.vocab: dict[str, Any] = vocab.read_json("report.json") if vocab else {}
        self.tokenizer: dict[str, Any] = tokenizer.read_json("report.json") if tokenizer else {}

    def part(self, corpus: str, origin: Sequence[Any]) -> DataSource:
        split, number = origin
        parts: list[DataSource] = self._job.parts[corpus][split]
        return parts[int(number)]

    def files(self, corpus: str) -> Iterator[tuple[str, DataSource, dict[str, Any]]]:
        """The split, the part and the reader's account of each file."""
        for split, accounts in self.corpora[corpus]["files"].items():
            for part, account in zip(self._job.parts[corpus][split], accounts, strict=True):
                yield split, part, account

    def losses(self, corpus: str) -> list[Loss]:
        """With the rows that are kept, these add up to the rows that were read."""
        return [loss for split in SPLITS for loss in self._losses(corpus, split) if loss.rows]

    def _losses(self, corpus: str, split: str) -> Iterator[Loss]:
        def samples(account: dict[str, Any]) -> list[Sample]:
            return [
                Sample(self.part(corpus, each["origin"]).name, each["line"], each["row"])
                for each in account["samples"]
            ]

        skipped: Counter[str] = Counter()
        for file in self.corpora[corpus]["files"].get(split, ()):
            skipped.update(file["skipped"])
        for reason, rows in skipped.items():
            hint = "" if reason in NOT_DATA else "Check the file and `columns`"
            yield Loss(split, f"skipped: {reason}", rows, hint, by_reader=True)
        unwanted = self.corpora[corpus]["labels"]["dropped"].get(split, 0)
        yield Loss(split, "dropped by labels.map", unwanted)
        account = self.corpora[corpus]["splits"][split]
        for step in account["transforms"]:
            name = step["name"]
            hint = "" if name == "dedupe" else f"Loosen or remove `{name}`"
            yield Loss(split, f"dropped by {name}", step["dropped"], hint, samples(step))
            yield Loss(split, f"merged by {name}", step["statistics"].get("merged", 0))
        overlap = account["overlap"]
        hint = "Give `valid` and `test` rows of their own"
        yield Loss(split, OVERLAP, overlap["rows"], hint, samples(overlap))
        too_long = dropped_rows(self.tokenizer, corpus, split)
        yield Loss(split, "target too long", too_long, "Raise `model.max_length`")

    @cached_property
    def label_scheme(self) -> LabelScheme | None:
        """None without labels, and where they are ambiguous, which training will report."""
        counts = self.profile["labels"]
        values = [value for value, _ in counts.get("train") or counts.get("test", ())]
        try:
            return LabelScheme.infer(self.recipe.labels, values) if values else None
        except InputError:
            return None

    @cached_property
    def labels(self) -> dict[str, Counter[Any]]:
        """For each split with labels, the rows of each class, or of each score in a regression."""
        counts: dict[str, Counter[Any]] = {}
        for split in SPLITS:
            for value, rows in self.profile["labels"].get(split, ()):
                for meaning in self._meanings(value):
                    counts.setdefault(split, Counter())[meaning] += rows
        return counts

    @property
    def has_classes(self) -> bool:
        return bool(self.labels) and not (
            self.label_scheme and self.label_scheme.kind == "regression"
        )

    def where_label_stands(self, name: str) -> str:
        """The file and line of a class's first row, as a remark in brackets."""
        for seen in self._data.read_json("labels.json"):
            if name in self._meanings(seen["value"]):
                return f" ({self.part(seen['corpus'], seen['origin']).name}, line {seen['line']})"
        return ""

    def _meanings(self, value: RawLabel) -> Sequence[str | float]:
        try:
            meaning = self.label_scheme.read(value) if self.label_scheme else value
        except InputError:
            return []
        return meaning if isinstance(meaning, list) else [meaning]
