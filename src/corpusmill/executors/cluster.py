"""Shard work on a Ray cluster. Files travel with it, so nodes need no store and no credentials."""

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
from contextlib import ExitStack, contextmanager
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

_ALWAYS_ALIKE = ("corpusmill", "numpy", "pyarrow")
_SECONDS_TO_CONNECT = 10
_LOST_NODES_BORNE = 5
_connecting = threading.Lock()


class _Parcel(NamedTuple):
    call: bytes
    files: dict[str, bytes]
    versions: dict[str, str | None]
    """Of each library, and the source's digest of each `module:Class`."""


class _Packer(pickle.Pickler):
    def __init__(self) -> None:
        super().__init__(buffer := io.BytesIO())
        self.buffer = buffer
        self.files: dict[str, bytes] = {}

    def persistent_id(self, value: object) -> str | None:
        if not isinstance(value, Path):
            return None
        # By content, so that a node's loaded subword models serve the next shard too.
        name = f"{digest_file(value)}/{value.name}"
        self.files[name] = value.read_bytes()
        return name


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, name: str) -> Path:
        return _node_folder() / name


def cluster_cores(address: str) -> int:
    return int(_connected(address).cluster_resources().get("CPU", 0))


def fill_on_node(
    address: str,
    work: Callable[..., object],
    folder: Path,
    arguments: Sequence[object],
    plugins: Sequence[type],
    libraries: Sequence[str],
) -> None:
    ray, packer = _connected(address), _Packer()
    packer.dump((work, arguments))
    versions: dict[str, str | None] = {n: release_of(n) for n in (*_ALWAYS_ALIKE, *libraries)}
    for plugin in plugins:
        versions[f"{plugin.__module__}:{plugin.__qualname__}"] = plugin_source_digest(plugin)
        # A module of one file travels, as it does with an exported model.
        source, module = Path(inspect.getfile(plugin)), plugin.__module__
        if source.stem == module or module.startswith("shipped_transform_"):
            packer.files[f"{module}.py"] = source.read_bytes()
    try:
        parcel = _Parcel(packer.buffer.getvalue(), packer.files, versions)
        node, outcome = ray.get(_remote_function().remote(parcel))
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

    with _connecting, ThreadPoolExecutor(1) as aside:
        if not ray.is_initialized():
            check_reachable(address)
            # From the main thread, Ray would take SIGTERM away from the flow.
            with _joining(address):
                aside.submit(ray.init, address, log_to_driver=False, logging_level="ERROR").result()
    return ray


def check_reachable(address: str) -> None:
    """Fails at once on a closed port, which Ray itself keeps trying for many minutes."""
    with _joining(address):
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port:
            socket.create_connection((place.hostname, place.port), _SECONDS_TO_CONNECT).close()


@contextmanager
def _joining(address: str) -> Iterator[None]:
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

    return ray.remote(max_retries=_LOST_NODES_BORNE, scheduling_strategy="SPREAD")(_work_on_node)


def _work_on_node(parcel: _Parcel) -> tuple[str, dict[str, bytes] | str]:
    """The node's id, and the files that were written or the words of an InputError."""
    import ray

    node = ray.get_runtime_context().get_node_id()
    with ExitStack() as stack:
        stack.callback(rmtree, _node_folder())
        (output := _node_folder() / "output").mkdir(parents=True)
        _write(parcel.files, _node_folder())
        try:
            _require_same(parcel.versions)
            work, arguments = _Unpacker(io.BytesIO(parcel.call)).load()
            work(output, *arguments)
        except InputError as error:
            return node, str(error)
        files = (path for path in output.rglob("*") if path.is_file())
        return node, {path.relative_to(output).as_posix(): path.read_bytes() for path in files}


def _require_same(versions: dict[str, str | None]) -> None:
    """Else what another version computed would be stored under this one's key."""
    importlib.invalidate_caches()
    for name, wanted in versions.items():
        try:
            found = plugin_source_digest(resolve_name(name)) if ":" in name else release_of(name)
            fault = "" if found == wanted else f"has another version of {name}"
        except (ImportError, AttributeError) as error:
            fault = f"cannot load {name}: {error}"
        if fault:
            raise InputError(
                f"The Ray node {socket.gethostname()} {fault}. "
                "Install the same packages on every node as on this machine."
            )


@cache
def _node_folder() -> Path:
    """This worker process's own, filled anew for each shard."""
    folder = Path(tempfile.mkdtemp(prefix="corpusmill-")) / "shard"
    sys.path.insert(0, str(folder))
    return folder


def _write(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
