"""A first look at one ingested shard, for the choices that depend on all rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.objectives import Objective
from corpusmill.preprocessing.holdout import draws
from corpusmill.preprocessing.relabelling import LabelCount, count_labels
from corpusmill.store import Artifact, write_json

_DRAWS = "draws.npy"
_LABELS = "labels.json"


def survey_shard(rows: pa.Table, folder: Path, task: type[Objective]) -> None:
    np.save(folder / _DRAWS, draws(rows, task))
    write_json(folder / _LABELS, count_labels(rows))


def draws_in(survey: Artifact) -> np.ndarray:
    return np.asarray(np.load(survey.fetch(_DRAWS)))


def labels_in(survey: Artifact) -> list[LabelCount]:
    return [LabelCount(*label) for label in survey.read_json(_LABELS)]
