"""The transform step's work on one shard, in the form in which it can go to another node."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.data.shards import read_shard, write_shard
from corpusmill.executors.parallel import farm_out
from corpusmill.objectives import Objective
from corpusmill.preprocessing import preparing
from corpusmill.preprocessing.relabelling import Replacements, relabel
from corpusmill.preprocessing.surveying import survey_shard
from corpusmill.transforms.pipe import Pipe


def survey(folder: Path, shard: Path, task: type[Objective]) -> None:
    farm_out(_survey, folder, shard, task, plugins=[task])


def prepare(
    folder: Path,
    shard: Path,
    split: str,
    task: type[Objective],
    pipe: Pipe,
    limits: Mapping[str, int],
    replacements: Replacements,
) -> None:
    _with_plugins(_prepare, folder, task, pipe, shard, split, limits, replacements)


def prepare_candidates(folder: Path, rows: pa.Table, task: type[Objective], pipe: Pipe) -> None:
    _with_plugins(preparing.prepare_candidates, folder, task, pipe, rows)


def keep_rows(folder: Path, shard: Path, keep: np.ndarray) -> None:
    farm_out(_keep_rows, folder, shard, keep)


def _with_plugins(
    work: Callable[..., None], folder: Path, task: type[Objective], pipe: Pipe, *arguments: object
) -> None:
    plugins = [task, *map(type, pipe.transforms)]
    libraries = [name for transform in pipe.transforms for name in transform.libraries()]
    farm_out(work, folder, task, pipe, *arguments, plugins=plugins, libraries=libraries)


def _survey(folder: Path, shard: Path, task: type[Objective]) -> None:
    survey_shard(read_shard(shard), folder, task)


def _prepare(
    folder: Path,
    task: type[Objective],
    pipe: Pipe,
    shard: Path,
    split: str,
    limits: Mapping[str, int],
    replacements: Replacements,
) -> None:
    rows = relabel(read_shard(shard), replacements)
    preparing.prepare_shard(folder, rows, split, task, pipe, limits)


def _keep_rows(folder: Path, shard: Path, keep: np.ndarray) -> None:
    write_shard(read_shard(shard).filter(keep), folder / "rows.parquet")
