"""Where state lives, and the switches that keep our dependencies from calling home."""

import os
from pathlib import Path

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def silence_telemetry() -> None:
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def home() -> Path:
    return Path(os.environ.get("CORPUSMILL_HOME") or "~/.corpusmill").expanduser().absolute()


def usable_cores() -> int:
    """The cores that this process may run on, which in a container are fewer than the host's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
