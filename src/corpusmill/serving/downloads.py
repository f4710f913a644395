"""The files of the served version on this machine, and the record of which version that is.

`forget` on another machine cannot reach a download. So downloads go into a folder that the server
owns, and it keeps only the one that it is serving.
"""

import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import BaseFileLock, FileLock
from pydantic import BaseModel

from corpusmill.models.layout import MODEL
from corpusmill.store import Store
from corpusmill.tracking.connection import database_uri, registry_uri
from corpusmill.tracking.fetching import fetch_version
from corpusmill.tracking.stored_exports import stored_export
from corpusmill.tracking.version import Version
from corpusmill.utils.digests import digest_json
from corpusmill.utils.environment import home


class Target(BaseModel, frozen=True):
    """What to serve. The digest differs when a version's format was converted again."""

    version: int
    runtime: str
    digest: str


class Served(BaseModel, frozen=True):
    """Lets a server start while MLflow is down."""

    format: Literal[1] = 1
    target: Target
    folder: Path


class Downloads:
    def __init__(self, reference: str, runtime: str | None, store: Store) -> None:
        self._name = reference.rpartition("@")[0]
        self._store = store
        registry = database_uri() or registry_uri()  # The same whether or not `up` is running.
        self._folder = home() / "serving" / digest_json([registry, reference, runtime])[:16]
        self._record = self._folder / "served.json"

    @contextmanager
    def switching(self) -> Iterator[None]:
        """For `fetch` and `remember`. Afterwards, only the remembered download is left."""
        with self._lock():
            self._folder.mkdir(exist_ok=True)
            try:
                yield
            finally:
                self._delete_unused()

    def fetch(self, version: Version, target: Target, give_up: Callable[[], bool]) -> Path | None:
        """The folder of the target's export. None if `give_up`, which is asked every second.

        MLflow's client cannot be interrupted, and waits for minutes when a download hangs.
        """
        folder: Future[Path] = Future()
        abandoned = threading.Event()

        def download() -> None:
            try:
                folder.set_result(self._fetch(version, target))
            except BaseException as error:
                folder.set_exception(error)
            if abandoned.is_set():
                with self._lock():
                    self._delete_unused()

        threading.Thread(target=download, name="download", daemon=True).start()
        while not wait([folder], timeout=1).done:
            if give_up():
                abandoned.set()
                return None
        return folder.result()

    def _fetch(self, version: Version, target: Target) -> Path:
        # A store on disk is cleaned by `forget`. This machine's cache of one in S3 may not be.
        on_disk = self._store.backend.cache is None
        if on_disk and (stored := stored_export(version, self._store, target.runtime)):
            return stored.folder / MODEL
        own_store = Store(self._folder / target.digest[:16])
        return fetch_version(self._name, version, own_store, target.runtime)

    def last_served(self) -> Served | None:
        try:
            served = Served.model_validate_json(self._record.read_bytes())
        except (OSError, ValueError):
            return None
        return served if served.folder.is_dir() else None

    def remember(self, served: Served) -> None:
        draft = self._record.with_suffix(".tmp")
        draft.write_text(served.model_dump_json())
        draft.replace(self._record)

    def clear(self) -> None:
        if self._folder.exists():
            with self._lock():
                shutil.rmtree(self._folder)

    def _delete_unused(self) -> None:
        served = self.last_served()
        for download in self._folder.glob("*/"):
            if not (served and served.folder.is_relative_to(download)):
                shutil.rmtree(download)

    def _lock(self) -> BaseFileLock:
        """Several servers of one alias may share a home."""
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder.with_suffix(".lock"))
