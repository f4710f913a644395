"""All that the training process is told."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from corpusmill.recipe import Recipe

SUMMARY = "training.json"


class StoppedError(Exception):
    """Training was asked to stop, and has left a checkpoint."""


class TrainingSpec(BaseModel, frozen=True):
    recipe: Recipe
    task_config: dict[str, Any]
    train: dict[str, list[Path]]
    """The shards of each corpus."""
    valid: dict[str, list[Path]]
    vocab: Path | None
    """The vocab step's artifact, if noise draws from it."""
    tokenizer: Path
    base: Path | None
    teacher: Path | None
    checkpoints: Path
    scratch: Path
    """An empty folder on the same file system as `checkpoints`."""
    output: Path
    job: dict[str, Any]
    """With `inputs`, what a rank on another machine builds its own spec from."""
    inputs: dict[str, Path]
