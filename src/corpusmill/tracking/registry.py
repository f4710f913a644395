"""A recipe's registered model: its versions and their files."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, Key, Store
from corpusmill.tracking import card_text
from corpusmill.tracking.connection import connect, mlflow_failures
from corpusmill.tracking.version import (
    DECISION,
    DIGEST,
    KEY,
    ORIGIN,
    TASK,
    VERDICT,
    Version,
    foreign_version_error,
)
from corpusmill.tracking.version_files import VersionFiles
from corpusmill.utils.errors import InputError, suggest

_FORMAT = "corpusmill.format"
_ROWS = "corpusmill.rows"
_MAX_VERDICT_LENGTH = 4900


class ModelRegistry:
    def __init__(self, name: str, store: Store) -> None:
        self.name = name
        self._store = store
        self._client = connect()

    def lock(self) -> AbstractContextManager[None]:
        """A lock to hold from reading an alias until moving it, so that runs cannot race."""
        return self._store.lock(f"register-{self.name}")

    def model(self) -> RegisteredModel | None:
        """MLflow's registered model; None if nothing has been registered under the name."""
        with _ignoring_not_found():
            return self._client.get_registered_model(self.name)
        return None

    def aliases(self) -> dict[str, str] | None:
        """Version numbers by alias; None if nothing has been registered under the name."""
        return dict(model.aliases) if (model := self.model()) else None

    def holder(self, alias: str) -> Version | None:
        """The version that has the alias."""
        number = (self.aliases() or {}).get(alias)
        return Version.of(self._client.get_model_version(self.name, number)) if number else None

    def version(self, number: int) -> Version:
        if self.aliases() is None:
            raise unregistered_error(self.name)
        with _ignoring_not_found():
            return Version.of(self._client.get_model_version(self.name, str(number)))
        newest = [str(version.number) for version in self.versions()[-10:]]
        hint = f"Its newest are {', '.join(newest)}." if newest else "It has none."
        raise InputError(f"The model {self.name} has no version {number}. {hint}")

    def versions(self, tag: str | None = None, value: str = "") -> list[Version]:
        """All versions, or only those whose `tag` has this value, oldest first."""
        # No escaping is needed, because a recipe allows no quote in a name or an alias.
        query = f"name = '{self.name}'" + (f" and tags.`{tag}` = '{value}'" if tag else "")
        found = all_pages(self._client.search_model_versions, query)
        return sorted(map(Version.of, found), key=lambda version: version.number)

    def find(self, export: Artifact) -> Version | None:
        """The newest version with the export's files, so a repaired copy before its original."""
        return next(reversed(self.versions(DIGEST, export.digest(MODEL))), None)

    def add(
        self,
        export: Artifact,
        run_id: str,
        task: str,
        rows: Mapping[str, int],
        card: str | None,
        origin: str | None,
    ) -> Version:
        """Register a new version. Its files get a folder that no other version uses."""
        digest = export.digest(MODEL)
        if self.aliases() is None:
            self._client.create_registered_model(self.name)
        run_folder = self._client.get_run(run_id).info.artifact_uri
        files = VersionFiles(f"{run_folder}/{MODEL}", self._store)
        if not files.is_empty():
            files = files.beside(digest)
        files.upload(export, card)
        tags = {_FORMAT: "1", DIGEST: digest, KEY: export.path.name, TASK: task}
        if origin:
            tags[ORIGIN] = origin
        return self.create(files, run_id, tags | {_ROWS: json.dumps(rows)}, card)

    def create(
        self, files: VersionFiles, run_id: str, tags: dict[str, str], card: str | None
    ) -> Version:
        description = card_text.as_description(card) if card else None
        created = self._client.create_model_version(
            self.name, files.uri, run_id, tags, description=description
        )
        return Version.of(created)

    def files(self, version: Version) -> VersionFiles:
        uri = self._client.get_model_version_download_uri(self.name, str(version.number))
        return VersionFiles(uri, self._store)

    def card(self, version: Version) -> str | None:
        return card_text.own_card(version, self.files(version).read_card())

    def describe(self, export: Artifact, card: str) -> None:
        """Add the model card to the export's version, if that exists and has no card yet."""
        version = self.find(export)
        if version is None or version.description:
            return
        files = self.files(version)
        if not files.read_card():
            files.write_card(card)
        description = card_text.as_description(self.card(version) or card)
        self._client.update_model_version(self.name, str(version.number), description)

    def training_rows(self, version: Version) -> dict[str, int]:
        """The rows in each corpus's train files. Old versions have them only in their card."""
        if _ROWS in version.tags:
            return dict(json.loads(version.tags[_ROWS]))
        files = card_text.train_files(self.card(version))
        return {corpus: sum(rows.values()) for corpus, rows in files.items()}

    def record_verdict(self, version: Version, reason: str) -> None:
        """Tag the version with the reason and its time, unless it repeats the last reason."""
        reason = reason[:_MAX_VERDICT_LENGTH]
        if reason != version.verdict:
            for tag in (f"{DECISION}{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}", VERDICT):
                self._client.set_model_version_tag(self.name, str(version.number), tag, reason)

    def export(self, version: Version) -> Artifact:
        """A version's files: from the store, else downloaded and checked."""
        if stored := self.stored(version):
            return stored
        return self._store.ensure(_copy_key(version), partial(self._download, version))[0]

    def stored(self, version: Version) -> Artifact | None:
        """A version's files, if the store has trained or downloaded them."""
        if version.digest is None:
            raise foreign_version_error(self.name, version.number)
        trained = self._store.find_by_digest("finetune", version.key)
        if trained and trained.digest(MODEL) == version.digest:
            return trained
        return self._store.find(_copy_key(version))

    def files_lost_error(self, version: Version) -> InputError:
        return InputError(
            f"MLflow's files for version {version.number} of {self.name} are not those that were "
            "registered, and the store no longer has them. Restore either from a backup, or give "
            f"the alias to another version with `corpusmill promote {self.name} VERSION`."
        )

    def _download(self, version: Version, folder: Path) -> None:
        self.files(version).download_export(folder)
        if Artifact.of(folder).digest(MODEL) != version.digest:
            raise self.files_lost_error(version)


@mlflow_failures()
def fetch_model(reference: str, store: Store) -> Path:
    """The local folder of the export that NAME@ALIAS refers to, downloaded if necessary."""
    name, _, alias = reference.rpartition("@")
    registry = ModelRegistry(name, store)
    if version := registry.holder(alias):
        return registry.export(version).folder / MODEL
    aliases = registry.aliases()
    if aliases is None:
        raise unregistered_error(name)
    hint = suggest(alias, aliases) if aliases else "No version has been promoted yet."
    raise InputError(f"The model {name} has no alias '{alias}'. {hint}")


def all_pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


def unregistered_error(name: str) -> InputError:
    return InputError(f"No model named '{name}' is registered. `corpusmill run` registers one.")


@contextmanager
def _ignoring_not_found() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise


def _copy_key(version: Version) -> Key:
    return Key("registered", 1, inputs={"the model": str(version.digest)})
