"""The counts that the steps saved, joined with the file names, which artifacts do not store."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from corpusmill.config.sections import SPLITS
from corpusmill.corpora.converting.agreement import MERGED
from corpusmill.corpora.converting.label_studio import UNANNOTATED
from corpusmill.corpora.converting.search_rows import NOT_RELEVANT
from corpusmill.corpora.reader import BLANK, TOTALS
from corpusmill.corpora.sources import DataSource
from corpusmill.data.prepared import PreparedData
from corpusmill.data.roles import place
from corpusmill.objectives.common.label_values import RawLabel
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing.generated_rows import UNSURE
from corpusmill.preprocessing.must_pass import MustPassFile
from corpusmill.recipe.job import Job
from corpusmill.report.lengths import dropped_rows
from corpusmill.report.profile import PROFILE
from corpusmill.store import Artifact
from corpusmill.transforms.similarity import MANY_DROPPED_HINT
from corpusmill.utils.errors import InputError

OVERLAP = "also in valid or test"
NEAR_OVERLAP = "near a row of valid or test"
NEAR_MUST_PASS = "near a row of promote.must_pass"
UNLABELLED = "no label"
NOT_DATA = (BLANK, TOTALS, "line above the header", "repeated header", MERGED, NOT_RELEVANT)
_HINTS = {"dedupe": "", "similarity": MANY_DROPPED_HINT}


@dataclass(frozen=True)
class Sample:
    file: str
    place: str
    """Such as "line 7" or "row 7 (id 4711)"."""
    row: dict[str, str]
    resembles: "Sample | None" = None
    """The row for whose `similarity` to it this one was left out."""
    similarity: float = 0

    @property
    def location(self) -> str:
        return f"{self.file}, {self.place}"


@dataclass(frozen=True)
class Removal:
    """The rows of one split that are left out for one cause."""

    split: str
    cause: str
    rows: int
    hint: str = ""
    """How to keep the rows. Only removals with a hint count towards `checks.max_dropped`."""
    samples: Sequence[Sample] = ()
    by_reader: bool = False


class DataStats:
    def __init__(
        self, job: Job, data: Artifact, vocab: Artifact | None, tokenizer: Artifact | None
    ) -> None:
        self.recipe = job.recipe
        self._job = job
        self._data = data
        report = data.read_json("report.json")
        self.corpora: dict[str, Any] = report["corpora"]
        self.held_out: dict[str, Any] = report["held_out"]
        self.profile = data.read_json(PROFILE)
        # The profiles of earlier releases have no such count.
        self.conflicts: dict[str, Any] = self.profile.get("conflicts", {})
        self.twins = PreparedData(data).twins
        self.vocab: dict[str, Any] = vocab.read_json("report.json") if vocab else {}
        self.tokenizer: dict[str, Any] = tokenizer.read_json("report.json") if tokenizer else {}

    def source(self, corpus: str, origin: Sequence[Any]) -> DataSource:
        """`origin` is a split of the recipe, and the position of a file in it."""
        split, number = origin
        return self._job.parts[corpus][split][int(number)]

    def file_and_place(self, corpus: str, seen: Mapping[str, Any]) -> tuple[str, str]:
        """For a record with an `origin` and a `line`, such as ("a.xlsx", "row 7")."""
        source = self.source(corpus, seen["origin"])
        return source.name, place(source.unit, seen["line"], seen.get("id"))

    def files(self, corpus: str) -> Iterator[tuple[str, DataSource, dict[str, Any]]]:
        """The split, the source and the reader's counts of each file."""
        for split, per_file in self.corpora[corpus]["files"].items():
            for source, counts in zip(self._job.parts[corpus][split], per_file, strict=True):
                yield split, source, counts

    def removals(self, corpus: str) -> list[Removal]:
        """The removed rows by cause. Removed plus kept rows equal the rows read."""
        return [each for split in SPLITS for each in self._removals(corpus, split) if each.rows]

    def _removals(self, corpus: str, split: str) -> Iterator[Removal]:
        def samples(counts: dict[str, Any]) -> list[Sample]:
            return [self._sample(corpus, each) for each in counts["samples"]]

        skipped: Counter[str] = Counter()
        for file in self.corpora[corpus]["files"].get(split, ()):
            skipped.update(file["skipped"])
        for reason, rows in skipped.items():
            hint = "" if reason in (*NOT_DATA, UNANNOTATED) else "Check the file and `columns`"
            yield Removal(split, f"skipped: {reason}", rows, hint, by_reader=True)
        if split == "train":
            for cause, rows in self.corpora[corpus].get("generated", {}).get("dropped", {}).items():
                hint = "" if cause == UNSURE else "Check `generate.model`"
                yield Removal(split, f"generated, but {cause}", rows, hint, by_reader=True)
        unwanted = self.corpora[corpus]["labels"]["dropped"].get(split, 0)
        yield Removal(split, "dropped by labels.map", unwanted)
        if missing := self.corpora[corpus]["labels"].get("missing", {}).get(split):
            first = Sample(*self.file_and_place(corpus, missing), {"label": str(missing["value"])})
            yield Removal(split, UNLABELLED, missing["rows"], samples=[first])
        counts = self.corpora[corpus]["splits"][split]
        for step in counts["transforms"]:
            name = step["name"]
            hint = _HINTS.get(name, f"Loosen or remove `{name}`")
            yield Removal(split, f"dropped by {name}", step["dropped"], hint, samples(step))
            if near := step.get("near"):
                yield Removal(split, f"dropped by {name}.near", near["rows"], "", samples(near))
            yield Removal(split, f"merged by {name}", step["statistics"].get("merged", 0))
        overlap = counts["overlap"]
        hint = "Give `valid` and `test` rows of their own"
        cause = OVERLAP if split == "train" else "also in test"
        yield Removal(split, cause, overlap["rows"], hint, samples(overlap))
        if removed := counts.get("must_pass"):
            hint = "Keep `promote.must_pass` to a few critical rows"
            yield Removal(
                split, "also in promote.must_pass", removed["rows"], hint, samples(removed)
            )
        if known := counts.get("has_label"):
            yield Removal(split, "has a label in another corpus", known["rows"], "", samples(known))
        hint = "Remove any template that the rows share, set `checks.remove_overlap: true`"
        for name, cause in (("near_overlap", NEAR_OVERLAP), ("near_must_pass", NEAR_MUST_PASS)):
            if near := counts.get(name):
                yield Removal(split, cause, near["rows"], hint, samples(near))
        too_long = dropped_rows(self.tokenizer, corpus, split)
        yield Removal(split, "target too long", too_long, "Raise `model.max_length`")

    def _sample(self, corpus: str, seen: Mapping[str, Any]) -> Sample:
        location = self.file_and_place(corpus, seen)
        if not (twin := seen.get("resembles")):
            return Sample(*location, seen["row"])
        if "corpus" in twin:
            file, where = self.file_and_place(twin["corpus"], twin)
        else:
            source = MustPassFile(self._job).source
            file, where = source.name, place(source.unit, twin["line"], twin.get("id"))
        return Sample(*location, seen["row"], Sample(file, where, twin["row"]), twin["similarity"])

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
                for parsed in self._parsed(value):
                    counts.setdefault(split, Counter())[parsed] += rows
        return counts

    @property
    def has_classes(self) -> bool:
        is_regression = self.label_scheme and self.label_scheme.kind == "regression"
        return bool(self.labels) and not is_regression

    @cached_property
    def first_labels(self) -> list[dict[str, Any]]:
        """Each split's distinct labels as they are written, with the place of their first rows."""
        return list(self._data.read_json("labels.json"))

    def label_location(self, name: str) -> str:
        """The file and line of a class's first row, as a remark in brackets."""
        for seen in self.first_labels:
            if name in self._parsed(seen["value"]):
                return f" ({', '.join(self.file_and_place(seen['corpus'], seen))})"
        return ""

    def _parsed(self, value: RawLabel) -> Sequence[str | float]:
        try:
            parsed = self.label_scheme.read(value) if self.label_scheme else value
        except InputError:
            return []
        return parsed if isinstance(parsed, list) else [parsed]
