"""What `--json` has promised. Output may gain keys, but never lose one or change its type."""

from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict

Scores = dict[str, float]
Intervals = dict[str, list[float] | None]


class Shape(BaseModel):
    model_config = ConfigDict(strict=True)


class Step(Shape):
    step: str
    name: str
    state: Literal["computed", "cached"]
    seconds: float
    path: str | None


class Rival(Shape):
    name: str
    metrics: Scores
    metrics_by_corpus: dict[str, Scores]


class Export(Shape):
    format: str
    path: str | None
    bytes: int
    metrics: Scores
    shipped: bool


class Run(Shape):
    steps: list[Step]
    rows: dict[Literal["train", "valid", "test"], int]
    metrics: Scores
    metrics_by_corpus: dict[str, Scores]
    intervals: Intervals
    intervals_by_corpus: dict[str, Intervals]
    signatures: dict[str, str]
    rival: Rival | None
    exports: list[Export]
    model: str | None
    mlflow_run_id: str
    version: int | None
    promoted: bool
    reason: str


class Planned(Shape):
    step: str
    name: str
    state: Literal["cached", "compute", "waits"]
    reason: str


class Plan(Shape):
    steps: list[Planned]


class Variant(Shape):
    values: dict[str, object]
    rank: int | None
    score: float | None
    interval: list[float] | None
    model: str | None
    steps: list[Step]
    mlflow_run_id: str | None
    error: str | None


class Sweep(Shape):
    metric: str
    inputs: int
    command: str
    mlflow_run_id: str
    variants: list[Variant]


class Amount(Shape):
    items: int
    bytes: int


class Gc(Shape):
    store: str
    dry_run: bool
    freed_bytes: int
    freed: dict[str, Amount]
    kept: dict[str, Amount]
    running: list[str]


def assert_shape(output, command):
    {"run": Run, "plan": Plan, "sweep": Sweep, "gc": Gc}[command].model_validate(output)


def assert_holds(today, then):
    """Today's answer may have more keys, and other rounding."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(today[key], value)
    elif isinstance(then, list):
        for ours, theirs in zip(today, then, strict=True):
            assert_holds(ours, theirs)
    else:
        assert today == (pytest.approx(then, abs=1e-3) if isinstance(then, float) else then)
