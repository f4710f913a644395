"""A recipe's registered model: its versions and aliases."""

import textwrap
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from mlflow.exceptions import MlflowException

from corpusmill.card import MODEL
from corpusmill.errors import InputError, suggest
from corpusmill.store import Artifact, Key, Store
from corpusmill.tracking.connection import connect, mlflow_failures, tracking_uri
from corpusmill.tracking.model_card import MODEL_CARD
from corpusmill.tracking.packaging import save_pyfunc

_DIGEST = "corpusmill.digest"
_KEY = "corpusmill.key"
_FORMAT = "corpusmill.format"
_VERDICT = "verdict"
_MOST_CHARACTERS = 4900
_EXPORT_IN_VERSION = f"artifacts/{MODEL}"


@dataclass(frozen=True)
class Version:
    number: int
    digest: str | None
    """Of the export's files; None for a version that corpusmill did not register."""
    key: str
    """Where the store that trained it keeps the export."""
    run_id: str = field(compare=False)
    verdict: str = field(compare=False)
    """The reason for the last decision about it."""

    @classmethod
    def of(cls, found: Any) -> Self:
        """From MLflow's record of a version."""
        tag = found.tags.get
        return cls(int(found.version), tag(_DIGEST), tag(_KEY, ""), found.run_id, tag(_VERDICT, ""))


class ModelRegistry:
    def __init__(self, name: str, store: Store) -> None:
        self._name = name
        self._store = store
        self._client = connect()

    def turn(self) -> AbstractContextManager[None]:
        """Hold it from reading an alias to moving it, so that two at once leave the better."""
        return self._store.lock(f"register-{self._name}")

    def aliases(self) -> dict[str, str] | None:
        """Version numbers by alias; None if nothing has been registered under the name."""
        try:
            return dict(self._client.get_registered_model(self._name).aliases)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def holder(self, alias: str) -> Version | None:
        number = (self.aliases() or {}).get(alias)
        return Version.of(self._client.get_model_version(self._name, number)) if number else None

    def version(self, number: int) -> Version:
        if self.aliases() is None:
            raise _unregistered(self._name)
        try:
            return Version.of(self._client.get_model_version(self._name, str(number)))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        found = self._client.search_model_versions(f"name = '{self._name}'")
        newest = sorted(int(version.version) for version in found)[-10:]
        cure = f"Its newest are {', '.join(map(str, newest))}." if newest else "It has none."
        raise InputError(f"The model {self._name} has no version {number}. {cure}")

    def find_or_add(self, export: Artifact, run_id: str) -> Version:
        """The version with the export's files. An unchanged model adds none."""
        digest = export.digest(MODEL)
        if self.aliases() is None:
            self._client.create_registered_model(self._name)
        for found in self._tagged(_DIGEST, digest):
            return Version.of(found)
        with self._store.attempt("pyfunc") as folder:
            save_pyfunc(export.folder / MODEL, folder)
            self._client.log_artifacts(run_id, str(folder), MODEL)
        source = f"{self._client.get_run(run_id).info.artifact_uri}/{MODEL}"
        tags = {_FORMAT: "1", _DIGEST: digest, _KEY: export.path.name}
        return Version.of(self._client.create_model_version(self._name, source, run_id, tags))

    def describe(self, export: Artifact, card: str) -> None:
        """Give the export's version, if there is one, its model card. The first card stays."""
        for found in self._tagged(_DIGEST, export.digest(MODEL)):
            if found.description:
                continue
            self._client.log_text(found.run_id, card, f"{MODEL}/{MODEL_CARD}")
            # A description is Markdown, where an indented block shows every character as it is.
            shown = textwrap.indent(card, "    ")
            if len(shown) > _MOST_CHARACTERS:
                shown = shown[:_MOST_CHARACTERS].rpartition("\n")[0]
                shown += f"\n\nThe rest is in `{MODEL_CARD}`, among the version's files."
            self._client.update_model_version(self._name, found.version, f"Model card:\n\n{shown}")

    def record_verdict(self, version: Version, reason: str) -> None:
        """Every decision is kept under its time, but not one that repeats the last."""
        reason = reason[:_MOST_CHARACTERS]
        if reason != version.verdict:
            self._tag(version, f"decision.{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}", reason)
            self._tag(version, _VERDICT, reason)

    def move_alias(self, alias: str, version: Version) -> None:
        self._client.set_registered_model_alias(self._name, alias, str(version.number))
        self.mark_live(alias, version)

    def mark_live(self, alias: str, version: Version) -> None:
        self._tag(version, _live(alias), "true")

    def mark_beaten(self, alias: str, version: Version) -> None:
        self._tag(version, _live(alias), "beaten")

    def withdrawn(self, alias: str) -> list[Version]:
        """The versions that have lost the alias, but not to the gate: someone took it away."""
        holder = self.holder(alias)
        return [v for v in map(Version.of, self._tagged(_live(alias), "true")) if v != holder]

    def export(self, version: Version) -> Artifact:
        """A version's files: from the store that trained it, else downloaded and checked."""
        if version.digest is None:
            raise InputError(
                f"Version {version.number} of {self._name} was not registered by corpusmill. "
                "Use another `name` or `promote.alias`."
            )
        trained = self._store.find_by_digest("finetune", version.key)
        if trained and trained.digest(MODEL) == version.digest:
            return trained
        key = Key("registered", 1, inputs={"the model": version.digest})
        return self._store.ensure(key, lambda folder: self._download(version, folder))[0]

    def _tag(self, version: Version, name: str, value: str) -> None:
        self._client.set_model_version_tag(self._name, str(version.number), name, value)

    def _tagged(self, tag: str, value: str) -> list[Any]:
        # The recipe allows no quote in a name or an alias.
        query = f"name = '{self._name}' and tags.`{tag}` = '{value}'"
        return list(self._client.search_model_versions(query))

    def _download(self, version: Version, folder: Path) -> None:
        from mlflow.artifacts import download_artifacts

        source = self._client.get_model_version_download_uri(self._name, str(version.number))
        download_artifacts(
            f"{source}/{_EXPORT_IN_VERSION}", dst_path=str(folder), tracking_uri=tracking_uri()
        )
        if Artifact.of(folder).digest(MODEL) != version.digest:
            raise OSError(
                f"MLflow's files for version {version.number} of {self._name} are not those that "
                "were registered. Restore them, or move the alias to another version."
            )


@mlflow_failures()
def fetch_model(reference: str, store: Store) -> Path:
    """The export that NAME@ALIAS stands for, on this machine."""
    name, _, alias = reference.rpartition("@")
    registry = ModelRegistry(name, store)
    if version := registry.holder(alias):
        return registry.export(version).folder / MODEL
    aliases = registry.aliases()
    if aliases is None:
        raise _unregistered(name)
    cure = suggest(alias, aliases) if aliases else "No version has been promoted yet."
    raise InputError(f"The model {name} has no alias '{alias}'. {cure}")


def _unregistered(name: str) -> InputError:
    return InputError(f"No model named '{name}' is registered. `corpusmill run` registers one.")


def _live(alias: str) -> str:
    return f"corpusmill.live.{alias}"
