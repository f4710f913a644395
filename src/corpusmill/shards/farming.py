"""The transform step's work on one shard, in the form in which it can go to another node."""

from pathlib import Path

import numpy as np

from corpusmill.objectives import Objective
from corpusmill.parallel import farm_out
from corpusmill.shards.files import read_shard, write_shard
from corpusmill.shards.preparing import prepare_shard
from corpusmill.transforms.pipe import Pipe


def prepare(
    folder: Path,
    shard: Path,
    split: str,
    task: type[Objective],
    pipe: Pipe,
    shares: dict[str, float],
) -> None:
    plugins = [task, *map(type, pipe.transforms)]
    libraries = [name for transform in pipe.transforms for name in transform.libraries()]
    arguments = shard, split, task, pipe, shares
    farm_out(_prepare, folder, *arguments, plugins=plugins, libraries=libraries)


def keep_rows(folder: Path, shard: Path, keep: np.ndarray) -> None:
    farm_out(_keep_rows, folder, shard, keep)


def _prepare(
    folder: Path,
    shard: Path,
    split: str,
    task: type[Objective],
    pipe: Pipe,
    shares: dict[str, float],
) -> None:
    prepare_shard(read_shard(shard), split, folder, task=task, pipe=pipe, shares=shares)


def _keep_rows(folder: Path, shard: Path, keep: np.ndarray) -> None:
    write_shard(read_shard(shard).filter(keep), folder / "rows.parquet")
