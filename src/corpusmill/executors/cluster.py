"""Shard work on a Ray cluster. Files are sent along, so nodes need no store or credentials."""

import importlib
import inspect
import io
import logging
import os
import pickle
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from shutil import rmtree
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from corpusmill.executors.parallel import RAY_ADDRESS
from corpusmill.utils.digests import digest_file
from corpusmill.utils.environment import release_of
from corpusmill.utils.errors import InputError, RunError, require_extra
from corpusmill.utils.plugins import plugin_source_digest

logger = logging.getLogger(__name__)

_MUST_MATCH = ("corpusmill", "numpy", "pyarrow")
_SECONDS_TO_CONNECT = 10
_NODE_LOSS_RETRIES = 5
_connecting = threading.Lock()


class _Payload(NamedTuple):
    call: bytes
    files: dict[str, bytes]
    versions: dict[str, str | None]
    """The version of each library, and the source digest of each plug-in (`module:Class`)."""


class _FilePickler(pickle.Pickler):
    """Collects the file behind every Path that it pickles."""

    def __init__(self) -> None:
        super().__init__(buffer := io.BytesIO())
        self.buffer = buffer
        self.files: dict[str, bytes] = {}

    def persistent_id(self, value: object) -> str | None:
        if not isinstance(value, Path):
            return None
        # Named by content, so that a node can reuse a loaded subword model for the next shard.
        name = f"{digest_file(value)}/{value.name}"
        self.files[name] = value.read_bytes()
        return name


class _FileUnpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Path:
        return _node_folder() / name


def cluster_cores(address: str) -> int:
    return int(_connected(address).cluster_resources().get("CPU", 0))


def run_on_node(
    address: str,
    work: Callable[..., object],
    folder: Path,
    arguments: Sequence[object],
    plugins: Sequence[type],
    libraries: Sequence[str],
) -> None:
    ray, pickler = _connected(address), _FilePickler()
    pickler.dump((work, arguments))
    versions: dict[str, str | None] = {n: release_of(n) for n in (*_MUST_MATCH, *libraries)}
    for plugin in plugins:
        versions[f"{plugin.__module__}:{plugin.__qualname__}"] = plugin_source_digest(plugin)
        # A single-file module is sent along, as it is with an exported model.
        source, module = Path(inspect.getfile(plugin)), plugin.__module__
        if source.stem == module or module.startswith("shipped_transform_"):
            pickler.files[f"{module}.py"] = source.read_bytes()
    try:
        payload = _Payload(pickler.buffer.getvalue(), pickler.files, versions)
        node, outcome = ray.get(_remote_function().remote(payload))
    except ray.exceptions.RayError as error:
        raise RunError(f"Work on the Ray cluster at {address} failed: {error}") from None
    if isinstance(outcome, str):
        raise InputError(outcome)
    logger.debug("Node %s did %s.", node, work.__name__)
    _write(outcome, folder)


def _connected(address: str) -> Any:
    require_extra("ray", "ray", RAY_ADDRESS)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    with _connecting, ThreadPoolExecutor(1) as pool:
        if not ray.is_initialized():
            check_reachable(address)
            # Called from the main thread, ray.init would replace the flow's SIGTERM handler.
            with _connection_errors(address):
                pool.submit(ray.init, address, log_to_driver=False, logging_level="ERROR").result()
    return ray


def check_reachable(address: str) -> None:
    """Fails at once on a closed port, which Ray itself keeps trying for many minutes."""
    with _connection_errors(address):
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.port:
            socket.create_connection((url.hostname, url.port), _SECONDS_TO_CONNECT).close()


@contextmanager
def _connection_errors(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise RunError(
            f"{RAY_ADDRESS}: cannot join a Ray cluster at {address}: {error}. "
            "Start it, or unset the variable to work on this machine."
        ) from None


@cache
def _remote_function() -> Any:
    import ray

    return ray.remote(max_retries=_NODE_LOSS_RETRIES, scheduling_strategy="SPREAD")(_work_on_node)


def _work_on_node(payload: _Payload) -> tuple[str, dict[str, bytes] | str]:
    """The node's id, and the files that were written or the message of an InputError."""
    import ray

    node = ray.get_runtime_context().get_node_id()
    output = _node_folder() / "output"
    try:
        output.mkdir(parents=True)
        _write(payload.files, _node_folder())
        _check_versions(payload.versions)
        work, arguments = _FileUnpickler(io.BytesIO(payload.call)).load()
        work(output, *arguments)
        files = (path for path in output.rglob("*") if path.is_file())
        return node, {path.relative_to(output).as_posix(): path.read_bytes() for path in files}
    except InputError as error:
        return node, str(error)
    finally:
        rmtree(_node_folder())


def _check_versions(versions: dict[str, str | None]) -> None:
    """Refuse other versions, whose results would be stored under this version's key."""
    importlib.invalidate_caches()
    for name, wanted in versions.items():
        try:
            found = plugin_source_digest(resolve_name(name)) if ":" in name else release_of(name)
            problem = "" if found == wanted else f"has another version of {name}"
        except (ImportError, AttributeError) as error:
            problem = f"cannot load {name}: {error}"
        if problem:
            raise InputError(
                f"The Ray node {socket.gethostname()} {problem}. "
                "Install the same packages on every node as on this machine."
            )


@cache
def _node_folder() -> Path:
    """This worker process's scratch folder, which is refilled for each shard."""
    folder = Path(tempfile.mkdtemp(prefix="corpusmill-")) / "shard"
    sys.path.insert(0, str(folder))
    return folder


def _write(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
