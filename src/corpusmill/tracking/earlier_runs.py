"""Relates a run to earlier ones: what has changed since the last, and which one it repeats."""

from collections.abc import Iterator

from mlflow.entities import Run
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from corpusmill.tracking.connection import connect
from corpusmill.tracking.run_page import SWEEP
from corpusmill.tracking.runs import SETTINGS

_SPLITS = ("train", "valid", "test")
_MAX_VALUE_LENGTH = 24


def changes(run: Run) -> list[str] | None:
    """How its data and settings differ from the previous finished run's; None for the first run."""
    previous = _newest_before(run)
    if previous is None:
        return None
    return [*_data_changes(previous, run), *_setting_changes(previous, run)]


def repeated_run(run: Run, last_digest_tag: str) -> str | None:
    """The id of the top-level run that first had this run's result, if there is one."""
    tags = run.data.tags
    same = [last_digest_tag, "version"] if "version" in tags else [last_digest_tag, SETTINGS]
    if "version" in tags and tags.get("outcome") != "unchanged":
        return None  # The gate has decided something new.
    conditions = [f"tags.`{name}` = '{tags[name]}'" for name in same]
    first = _newest_before(run, *conditions, f"tags.`{MLFLOW_PARENT_RUN_ID}` IS NULL")
    return first.info.run_id if first else None


def _newest_before(run: Run, *conditions: str) -> Run | None:
    query = [
        "attributes.status = 'FINISHED'",
        f"attributes.start_time < {run.info.start_time}",
        f"tags.`{SWEEP}` IS NULL",
        "tags.`prefect.flow_run_id` IS NOT NULL",
        *conditions,
    ]
    found = connect().search_runs([run.info.experiment_id], " and ".join(query), max_results=1)
    return found[0] if found else None


def _data_changes(previous: Run, run: Run) -> Iterator[str]:
    then, now = previous.data.tags, run.data.tags
    differing = [name for name in now if name in then and now[name] != then[name]]
    if any(name.startswith("digest.ingest ") for name in differing):
        rows_then, rows_now = _rows(previous), _rows(run)
        gain = rows_now - rows_then if rows_then and rows_now else 0
        yield f"{gain:+,} row{'' if abs(gain) == 1 else 's'}" if gain else "other rows"
    if "digest.base" in differing:
        yield "other base model"


def _rows(run: Run) -> int:
    return int(sum(run.data.metrics.get(f"rows.{split}", 0) for split in _SPLITS))


def _setting_changes(previous: Run, run: Run) -> Iterator[str]:
    then, now = previous.data.params, run.data.params
    for name in sorted(then.keys() | now.keys()):
        values = then.get(name, "unset"), now.get(name, "unset")
        if values[0] != values[1]:
            # MLflow's Source column shows only what follows the last slash.
            short = all(len(value) <= _MAX_VALUE_LENGTH and "/" not in value for value in values)
            yield f"{name} {values[0]} → {values[1]}" if short else name
