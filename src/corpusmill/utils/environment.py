"""The home folder, and settings for our own processes."""

import atexit
import gc
import os
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from corpusmill.utils.privacy import make_home_private

_USUAL_THRESHOLDS = gc.get_threshold()
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# In cgroup versions 2 and 1, the files that together hold a container's CPU quota and its period.
_CPU_QUOTAS = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)
# Each small matrix product is split over all threads, so many of them mostly wait for each other.
_MAX_INFERENCE_THREADS = 8
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def silence_telemetry() -> None:
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def collect_garbage_rarely() -> None:
    """Speed up our own processes. Prefect, MLflow and torch import millions of permanent objects,
    and scanning them during the imports and at exit takes a quarter of a short run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def collect_garbage_as_usual() -> None:
    """Restore the thresholds after the imports, and exempt the imported objects from scans."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)


def home() -> Path:
    """CORPUSMILL_HOME. It is made private here, because every use of it starts with this call."""
    folder = Path(os.environ.get("CORPUSMILL_HOME") or "~/.corpusmill").expanduser().absolute()
    make_home_private(folder)
    return folder


def usable_cores() -> int:
    """The cores that this process may run on, which in a container are fewer than the host's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def inference_threads() -> int:
    """The threads of a converted export: OMP_NUM_THREADS, or else what the CPU limits allow."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if wanted.isdecimal() and int(wanted) > 0:
        return int(wanted)
    limits = [usable_cores(), _MAX_INFERENCE_THREADS]
    for files in _CPU_QUOTAS:
        with suppress(OSError, ValueError):  # Without a limit, the quota is "max" or -1.
            quota, period = map(int, " ".join(Path(file).read_text() for file in files).split())
            if quota > 0:
                # Rounded down, because a process that exceeds its quota is paused.
                limits.append(max(1, quota // period))
    return min(limits)


def host_memory() -> int:
    """The machine's memory, or a container's limit if that is lower."""
    import psutil  # type: ignore[import-untyped]

    limits = [int(psutil.virtual_memory().total)]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # Without a limit, the file says "max".
            limits.append(int(Path(file).read_text()))
    return min(limits)


@cache
def release_of(distribution: str) -> str:
    # The local version, as in 2.13.0+cpu, describes the hardware that a build is for.
    return metadata.version(distribution).partition("+")[0]
