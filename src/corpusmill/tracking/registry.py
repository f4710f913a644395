"""A recipe's registered model: its versions and their files."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, Key, Store
from corpusmill.tracking import card_text
from corpusmill.tracking.connection import connect, mlflow_failures
from corpusmill.tracking.version import (
    DECISION,
    DIGEST,
    FORMAT,
    KEY,
    ROWS,
    TASK,
    VERDICT,
    Version,
    not_ours,
)
from corpusmill.tracking.version_files import VersionFiles
from corpusmill.utils.errors import InputError, suggest

_MOST_CHARACTERS = 4900


class ModelRegistry:
    def __init__(self, name: str, store: Store) -> None:
        self.name = name
        self._store = store
        self._client = connect()

    def turn(self) -> AbstractContextManager[None]:
        """Hold it from reading an alias to moving it, so that two at once leave the better."""
        return self._store.lock(f"register-{self.name}")

    def model(self) -> Any:
        """MLflow's record; None if nothing has been registered under the name."""
        try:
            return self._client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def aliases(self) -> dict[str, str] | None:
        """Version numbers by alias; None if nothing has been registered under the name."""
        return dict(model.aliases) if (model := self.model()) else None

    def holder(self, alias: str) -> Version | None:
        number = (self.aliases() or {}).get(alias)
        return Version.of(self._client.get_model_version(self.name, number)) if number else None

    def version(self, number: int) -> Version:
        if self.aliases() is None:
            raise unregistered(self.name)
        try:
            return Version.of(self._client.get_model_version(self.name, str(number)))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        newest = [str(version.number) for version in self.versions()[-10:]]
        hint = f"Its newest are {', '.join(newest)}." if newest else "It has none."
        raise InputError(f"The model {self.name} has no version {number}. {hint}")

    def versions(self, tag: str | None = None, value: str = "") -> list[Version]:
        """All, or those with this tag, oldest first."""
        # The recipe allows no quote in a name or an alias.
        query = f"name = '{self.name}'" + (f" and tags.`{tag}` = '{value}'" if tag else "")
        found = all_pages(self._client.search_model_versions, query)
        return sorted(map(Version.of, found), key=lambda version: version.number)

    def find(self, export: Artifact) -> Version | None:
        """The version with the export's files; of a version and its repaired copy, the copy."""
        return next(reversed(self.versions(DIGEST, export.digest(MODEL))), None)

    def add(
        self, export: Artifact, run_id: str, task: str, rows: Mapping[str, int], card: str | None
    ) -> Version:
        """A new version, whose files go where no other version's are."""
        digest = export.digest(MODEL)
        if self.aliases() is None:
            self._client.create_registered_model(self.name)
        files = VersionFiles(
            f"{self._client.get_run(run_id).info.artifact_uri}/{MODEL}", self._store
        )
        files = files if files.is_empty() else files.beside(digest)
        files.upload(export, card)
        tags = {FORMAT: "1", DIGEST: digest, KEY: export.path.name, TASK: task}
        return self.create(files, run_id, tags | {ROWS: json.dumps(rows)}, card)

    def create(
        self, files: VersionFiles, run_id: str, tags: dict[str, str], card: str | None
    ) -> Version:
        description = card_text.as_description(card) if card else None
        return Version.of(
            self._client.create_model_version(
                self.name, files.uri, run_id, tags, description=description
            )
        )

    def files(self, version: Version) -> VersionFiles:
        uri = self._client.get_model_version_download_uri(self.name, str(version.number))
        return VersionFiles(uri, self._store)

    def card(self, version: Version) -> str | None:
        return card_text.own_card(version, self.files(version).read_card())

    def describe(self, export: Artifact, card: str) -> None:
        """Give the export's version, if there is one, its model card. The first card stays."""
        version = self.find(export)
        if version is None or version.description:
            return
        files = self.files(version)
        if not files.read_card():
            files.write_export_config(card)
        description = card_text.as_description(self.card(version) or card)
        self._client.update_model_version(self.name, str(version.number), description)

    def training_rows(self, version: Version) -> dict[str, int]:
        """The rows read from each corpus's train files, which is 0 for one that is only scored.

        An older version that never got its model card gives no corpus.
        """
        if version.rows is not None:
            return version.rows
        files = card_text.train_files(self.card(version))
        return {corpus: sum(rows.values()) for corpus, rows in files.items()}

    def record_verdict(self, version: Version, reason: str) -> None:
        """Every decision is kept under its time, but not one that repeats the last."""
        reason = reason[:_MOST_CHARACTERS]
        if reason != version.verdict:
            self._tag(version, f"{DECISION}{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}", reason)
            self._tag(version, VERDICT, reason)

    def export(self, version: Version) -> Artifact:
        """A version's files: from the store, else downloaded and checked."""
        return (
            self.stored(version)
            or self._store.ensure(_copy_key(version), lambda into: self._download(version, into))[0]
        )

    def stored(self, version: Version) -> Artifact | None:
        """A version's files, if the store has trained or downloaded them."""
        if version.digest is None:
            raise not_ours(self.name, version.number)
        trained = self._store.find_by_digest("finetune", version.key)
        if trained and trained.digest(MODEL) == version.digest:
            return trained
        return self._store.find(_copy_key(version))

    def beyond_repair(self, version: Version) -> InputError:
        return InputError(
            f"MLflow's files for version {version.number} of {self.name} are not those that were "
            "registered, and the store no longer has them. Restore either from a backup, or give "
            f"the alias to another version with `corpusmill promote {self.name} VERSION`."
        )

    def _tag(self, version: Version, name: str, value: str) -> None:
        self._client.set_model_version_tag(self.name, str(version.number), name, value)

    def _download(self, version: Version, folder: Path) -> None:
        self.files(version).download_export(folder)
        if Artifact.of(folder).digest(MODEL) != version.digest:
            raise self.beyond_repair(version)


@mlflow_failures()
def fetch_model(reference: str, store: Store) -> Path:
    """The export that NAME@ALIAS stands for, on this machine."""
    name, _, alias = reference.rpartition("@")
    registry = ModelRegistry(name, store)
    if version := registry.holder(alias):
        return registry.export(version).folder / MODEL
    aliases = registry.aliases()
    if aliases is None:
        raise unregistered(name)
    hint = suggest(alias, aliases) if aliases else "No version has been promoted yet."
    raise InputError(f"The model {name} has no alias '{alias}'. {hint}")


def all_pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    yield from (page := search(*arguments))
    while page.token:
        yield from (page := search(*arguments, page_token=page.token))


def unregistered(name: str) -> InputError:
    return InputError(f"No model named '{name}' is registered. `corpusmill run` registers one.")


def _copy_key(version: Version) -> Key:
    return Key("registered", 1, inputs={"the model": str(version.digest)})
