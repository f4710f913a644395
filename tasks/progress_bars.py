"""Progress bars in Prefect's UI."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from corpusmill.utils import progress

_SECONDS_BETWEEN_UPDATES = 5

_bars: dict[str, UUID] = {}
"""This process's bars by label, so that a task that is tried again goes on with its bar."""


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[progress.Update]:
    """A `progress.Display`: log lines, and a bar among the run's artifacts."""
    last_update = 0.0

    def update(done: int, remark: str) -> None:
        nonlocal last_update
        log(done, remark)
        too_soon = time.monotonic() - last_update < _SECONDS_BETWEEN_UPDATES
        if not total or (done < total and too_soon):
            return
        # Hours of training must not end because a bar could not be drawn.
        with suppress(Exception):
            percent, heading = 100 * done / total, label.partition(":")[0]
            if bar := _bars.get(label):
                update_progress_artifact(bar, percent, f"{heading} {remark}")
            else:
                _bars[label] = cast(UUID, create_progress_artifact(percent, description=heading))
        last_update = time.monotonic()

    with progress.log_lines(label, total) as log:
        yield update
