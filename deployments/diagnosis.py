"""The checks of `corpusmill doctor`. They contact only the servers that are configured."""

import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from rich.filesize import decimal

from corpusmill.executors import cluster
from corpusmill.executors.parallel import RAY_ADDRESS
from corpusmill.flows.embedded import prefect_server
from corpusmill.models.devices import check_gpu, choose_device
from corpusmill.steps.estimate import Need
from corpusmill.store import Store
from corpusmill.tracking import connection, reachability
from corpusmill.training.launching import check_environment
from corpusmill.utils.environment import host_memory, usable_cores
from corpusmill.utils.errors import InputError, RunError, require_extra
from corpusmill.utils.gpus import query_driver
from corpusmill.utils.loopback import running_stack
from corpusmill.utils.urls import redact

_EXTRAS = {
    "ctranslate2": "ctranslate2",
    "demo": "django",
    "langid": "py3langid",
    "onmt": "pyonmttok",
    "onnx": "onnx_ir",
    "postgres": "psycopg2",
    "quantize": "bitsandbytes",
    "ray": "ray",
    "s3": "boto3",
    "spacy": "spacy",
}
_SECONDS_TO_ANSWER = 10
_LESS_MEMORY = (
    "Set `train.gradient_checkpointing`, `model.lora` or `model.quantize`, lower "
    "`train.batch_size` or `model.max_length`, or choose a smaller model."
)


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "warning", "problem"]
    detail: str
    """Unless the state is "ok", this ends with the cure."""


def check_machine() -> list[Finding]:
    checks = {
        "device": _device,
        "driver": _driver,
        "memory": lambda: f"{decimal(host_memory())}; cores: {usable_cores()}",
        "extras": _extras,
        "prefect": _prefect,
        "mlflow": _mlflow,
        "ray": _ray,
        "store": _store,
    }
    return [_run(name, check) for name, check in checks.items()]


def check_needs(needs: Sequence[Need], store: Store) -> list[Finding]:
    """An estimate can be wrong, so needing more than there is gives only a warning."""
    limits = [
        ("memory", max(need.memory for need in needs), host_memory(), _LESS_MEMORY),
        (
            "disk",
            sum(need.disk for need in needs),
            _free_disk(store.root),
            "Run `corpusmill gc`, or put CORPUSMILL_HOME on a larger disk.",
        ),
    ]
    if on_gpu := max(need.gpu_memory for need in needs):
        total = torch.cuda.get_device_properties(0).total_memory
        limits.append(("GPU memory", on_gpu, total, _LESS_MEMORY))
    findings = []
    for name, needed, available, cure in limits:
        detail = f"Needs about {decimal(needed)}, of {decimal(available)}."
        if needed <= available:
            findings.append(Finding(f"recipe's {name}", "ok", detail))
        else:
            findings.append(Finding(f"recipe's {name}", "warning", f"{detail} {cure}"))
    return findings


def _run(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", redact(check()))
    except (InputError, RunError, OSError) as error:
        return Finding(name, "problem", redact(str(error)))


def _device() -> str:
    check_gpu()
    if (device := choose_device()) != "cuda":
        return device
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return "cuda: " + ", ".join(f"{gpu.name} ({decimal(gpu.total_memory)})" for gpu in gpus)


def _driver() -> str:
    driver = query_driver()
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    found = f"NVIDIA {driver.version}" if driver.version else "No working NVIDIA driver"
    return f"{found}; torch {torch.__version__}, built {build}"


def _extras() -> str:
    installed = [extra for extra, module in _EXTRAS.items() if find_spec(module)]
    absent = ",".join(extra for extra in _EXTRAS if extra not in installed)
    others = f'. For the others, in a clone: pip install ".[{absent}]"' if absent else ""
    return f"Installed: {', '.join(installed) or 'none'}{others}"


def _prefect() -> str:
    if not (os.environ.get("PREFECT_API_URL") or running_stack()):
        return "None is configured, so each run starts its own"
    import httpx
    from prefect import get_client

    settings = {"timeout": _SECONDS_TO_ANSWER}
    try:
        with prefect_server(), get_client(settings, sync_client=True) as client:
            client.read_work_pools(limit=1)
            return f"{client.api_url} answers"
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        # The library's own message may quote the address in a form that hides no password.
        raise RunError(
            f"The server does not answer as Prefect's API does ({type(error).__name__}). "
            "Start it, or correct PREFECT_API_URL, which usually ends in /api."
        ) from None


def _mlflow() -> str:
    address = connection.mlflow_address()
    if connection.tracking_uri() == connection.registry_uri() == connection.local_database_uri():
        return f"None is configured, so runs go to {address}"
    try:
        reachability.check_reachable()
        # Only a server is asked more, because connecting to a database would create its tables.
        if connection.registry_uri().startswith("http"):
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
            with connection.mlflow_failures():
                connection.connect().search_registered_models(max_results=1)
    except RunError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise RunError(f"{cause}. Start it, or correct MLFLOW_TRACKING_URI.") from None
    return f"{address} can be reached"


def _ray() -> str:
    check_environment()
    if not (address := os.environ.get(RAY_ADDRESS)):
        return "None is configured, so all work stays on this machine"
    require_extra("ray", "ray", RAY_ADDRESS)
    cluster.check_reachable(address)
    return f"{address} can be reached"


def _store() -> str:
    store, record = Store.from_environment(), f"doctor-{uuid.uuid4().hex}"
    try:
        store.backend.write(record, b"")
        store.backend.remove(record)
    except OSError as error:
        raise RunError(
            f"Cannot write to {store.backend.location}: {error.strerror}. "
            "Correct its permissions, or set CORPUSMILL_STORE to another folder."
        ) from None
    free = decimal(_free_disk(store.root))
    return f"{store.backend.location} is writable, and this machine has {free} free for it"


def _free_disk(folder: Path) -> int:
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
