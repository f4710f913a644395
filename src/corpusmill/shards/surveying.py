"""A first look at one ingested shard, for the choices that depend on all rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.objectives import Objective
from corpusmill.shards.holdout import draws
from corpusmill.store import Artifact

_DRAWS = "draws.npy"


def survey_shard(rows: pa.Table, folder: Path, task: type[Objective]) -> None:
    np.save(folder / _DRAWS, draws(rows, task))


def draws_in(survey: Artifact) -> np.ndarray:
    return np.asarray(np.load(survey.fetch(_DRAWS)))
