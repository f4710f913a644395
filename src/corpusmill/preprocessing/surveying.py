"""Saves a shard's split hashes and label counts, which hold-out and relabelling need first."""

from pathlib import Path

import numpy as np

from corpusmill.objectives import Objective
from corpusmill.preprocessing.generated_rows import read_rows
from corpusmill.preprocessing.holdout import split_hashes
from corpusmill.preprocessing.redacting import redact_ids
from corpusmill.preprocessing.relabelling import LabelCount, count_labels
from corpusmill.store import Artifact, write_json
from corpusmill.transforms.pipe import Pipe

_HASHES = "draws.npy"
_LABELS = "labels.json"


def survey_shard(
    folder: Path, task: type[Objective], pipe: Pipe, shard: list[Path], min_score: float | None
) -> None:
    rows = read_rows(shard, min_score)
    np.save(folder / _HASHES, split_hashes(rows, task))
    write_json(folder / _LABELS, count_labels(redact_ids(rows, pipe)))


def read_split_hashes(survey: Artifact) -> np.ndarray:
    return np.asarray(np.load(survey.fetch(_HASHES)))


def read_label_counts(survey: Artifact) -> list[LabelCount]:
    return [LabelCount(*label) for label in survey.read_json(_LABELS)]
