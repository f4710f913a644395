"""Runs the transform step's per-shard functions on the executor, which may be a cluster."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.data.shards import read_shard, write_shard
from corpusmill.executors.parallel import run_locally_or_on_ray
from corpusmill.objectives import Objective
from corpusmill.preprocessing import preparing
from corpusmill.preprocessing.holdout import Limits
from corpusmill.preprocessing.relabelling import Replacements
from corpusmill.preprocessing.surveying import survey_shard
from corpusmill.transforms.pipe import Pipe


def survey(
    folder: Path, shard: list[Path], task: type[Objective], pipe: Pipe, min_score: float | None
) -> None:
    _with_plugins(survey_shard, folder, task, pipe, shard, min_score)


def prepare(
    folder: Path,
    shard: list[Path],
    split: str,
    task: type[Objective],
    pipe: Pipe,
    limits: Limits,
    replacements: Replacements,
    min_score: float | None,
) -> None:
    arguments = shard, split, limits, replacements, min_score
    _with_plugins(preparing.prepare_shard, folder, task, pipe, *arguments)


def prepare_candidates(folder: Path, rows: pa.Table, task: type[Objective], pipe: Pipe) -> None:
    _with_plugins(preparing.prepare_candidates, folder, task, pipe, rows)


def keep_rows(folder: Path, shard: Path, keep: np.ndarray) -> None:
    run_locally_or_on_ray(_keep_rows, folder, shard, keep)


def _with_plugins(
    work: Callable[..., None], folder: Path, task: type[Objective], pipe: Pipe, *arguments: object
) -> None:
    plugins = [task, *map(type, pipe.transforms)]
    libraries = [name for transform in pipe.transforms for name in transform.libraries()]
    run_locally_or_on_ray(
        work, folder, task, pipe, *arguments, plugins=plugins, libraries=libraries
    )


def _keep_rows(folder: Path, shard: Path, keep: np.ndarray) -> None:
    write_shard(read_shard(shard).filter(keep), folder / "rows.parquet")
