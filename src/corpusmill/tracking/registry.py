"""A recipe's registered model: its versions and their files."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from corpusmill.models.formats import TORCH
from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, Store
from corpusmill.tracking import card_text, decisions, log_lines, logged_models
from corpusmill.tracking.connection import connect
from corpusmill.tracking.format_files import FormatFiles
from corpusmill.tracking.peek import has_no_registry
from corpusmill.tracking.stored_exports import check_has_files, copy_key, stored_export
from corpusmill.tracking.version import (
    DIGEST,
    KEY,
    NUMBERED,
    ORIGIN,
    TASK,
    VERDICT,
    Version,
    unregistered_error,
)
from corpusmill.tracking.version_files import VersionFiles
from corpusmill.utils.errors import InputError, suggest

logger = logging.getLogger(__name__)

_FORMAT = "corpusmill.format"
_ROWS = "corpusmill.rows"


class ModelRegistry:
    def __init__(self, name: str, store: Store) -> None:
        self.name = name
        self.store = store
        self._client = connect()

    @classmethod
    def existing(cls, name: str, store: Store) -> "ModelRegistry":
        """The registry of a model that a user has named. A wrong name creates no database."""
        if has_no_registry():
            raise unregistered_error(name)
        registry = cls(name, store)
        # MLflow refuses to look up a name with one of these characters.
        if not name or set(name) & set("/:") or registry.model() is None:
            models = all_pages(connect().search_registered_models)
            raise unregistered_error(name, [model.name for model in models])
        return registry

    def lock(self) -> AbstractContextManager[None]:
        """A lock to hold from reading an alias until moving it, so that runs cannot race."""
        return self.store.lock(f"register-{self.name}")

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

    def named(self, reference: str) -> Version:
        """The version that follows the @ of NAME@ALIAS, NAME@3 or NAME@v3."""
        aliases = self.aliases() or {}
        numbered = NUMBERED.fullmatch(reference)
        if reference in aliases:
            holder = self.version(int(aliases[reference]))
            # An alias may be all digits, and it keeps its meaning. MLflow reserves v3 for versions.
            if numbered and holder.number != int(numbered[1]):
                logger.warning(
                    "%s is the alias of that name, which version %d has. For a version by its "
                    "number, write %s.",
                    f"{self.name}@{reference}",
                    holder.number,
                    f"{self.name}@v{numbered[1]}",
                )
            return holder
        if numbered:
            return self.version(int(numbered[1]))
        hint = suggest(reference, aliases) if aliases else "No version has been promoted yet."
        raise InputError(
            f"The model {self.name} has no alias '{reference}'. {hint} A version's number works "
            f"too: `corpusmill versions {self.name}` lists them."
        )

    def versions(self, tag: str | None = None, value: str = "") -> list[Version]:
        """All versions, or only those whose `tag` has this value, oldest first."""
        # No escaping is needed, because a recipe allows no quote in a name or an alias.
        query = f"name = '{self.name}'" + (f" and tags.`{tag}` = '{value}'" if tag else "")
        found = all_pages(self._client.search_model_versions, query)
        return sorted(map(Version.of, found), key=lambda version: version.number)

    def find(self, export: Artifact) -> Version | None:
        """The newest version with the export's files, so a repaired copy before its original."""
        same_files = reversed(self.versions(DIGEST, export.digest(MODEL)))
        return next((version for version in same_files if not version.erased), None)

    def add(
        self,
        export: Artifact,
        run_id: str,
        task: str,
        rows: Mapping[str, int],
        card: str | None,
        origin: str | None,
        scores: Mapping[str, float],
    ) -> Version:
        """Register a new version. Its files are those of a new logged model, and of no other."""
        digest = export.digest(MODEL)
        if self.aliases() is None:
            self._client.create_registered_model(self.name)
        model = logged_models.begin(run_id, task, scores, self.store)
        VersionFiles(model.artifact_location, self.store).upload(export, card)
        tags = {_FORMAT: "1", DIGEST: digest, KEY: export.path.name, TASK: task}
        if origin:
            tags[ORIGIN] = origin
        description = card_text.as_description(card) if card else None
        tags[_ROWS] = json.dumps(rows)
        return logged_models.register(self.name, model, tags, description)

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
        return VersionFiles(uri, self.store)

    def format_files(self, version: Version) -> FormatFiles:
        return FormatFiles(self.files(version).uri, str(version.digest), self.store)

    def card(self, version: Version) -> str | None:
        return card_text.own_card(version, self.files(version).read_card())

    def describe(self, export: Artifact, card: str) -> None:
        """Add the model card to the export's version, if that exists and has no card yet."""
        if self._without_card(export):
            with self.lock():  # Another run may be adding a decision to the description.
                if version := self._without_card(export):
                    self._add_card(version, card)

    def _without_card(self, export: Artifact) -> Version | None:
        version = self.find(export)
        return None if version and decisions.without_decisions(version.description) else version

    def _add_card(self, version: Version, card: str) -> None:
        files = self.files(version)
        if not files.read_card():
            files.write_card(card)
        text = card_text.as_description(self.card(version) or card)
        lines = decisions.lines_of(version.description)
        text = card_text.shortened(text, decisions.room_for_the_rest(version.verdict, lines))
        description = decisions.with_decisions(text, version.verdict, lines)
        self._client.update_model_version(self.name, str(version.number), description)

    def training_rows(self, version: Version) -> dict[str, int]:
        """The rows in each corpus's train files. Old versions have them only in their card."""
        if _ROWS in version.tags:
            return dict(json.loads(version.tags[_ROWS]))
        files = card_text.train_files(self.card(version))
        return {corpus: sum(rows.values()) for corpus, rows in files.items()}

    def record_verdict(self, number: int, verdict: str, reason: str, at: str | None = None) -> bool:
        """Add a decision to the version, and return False if it only repeats the last one."""
        version = None
        with _ignoring_not_found():
            version = Version.of(self._client.get_model_version(self.name, str(number)))
        if version is None or version.digest is None:
            return False  # It was deleted, or is not ours to change.
        lines = decisions.lines_of(version.description)
        line = decisions.line(at or log_lines.timestamp(), verdict, reason)
        if lines:
            repeats = log_lines.without_time(lines[0]) == log_lines.without_time(line)
        else:
            repeats = verdict == version.verdict  # The description had no room for a decision.
        self.write_decisions(version, verdict, lines if repeats else [line, *lines])
        return not repeats

    def write_decisions(self, version: Version, verdict: str, lines: list[str]) -> list[str]:
        """Set the verdict, and return those of the `lines` that fit into the description."""
        rest = decisions.without_decisions(version.description)
        room = decisions.room_for_the_rest(verdict, lines)
        # Until an overwritten version is repaired, its description is the only copy of its card.
        if len(rest) > room and card_text.is_own(version, self.files(version).read_card()):
            rest = card_text.shortened(rest, room)
        description = decisions.with_decisions(rest, verdict, lines)
        if description != version.description:
            self._client.update_model_version(self.name, str(version.number), description)
        if verdict != version.verdict:
            self._client.set_model_version_tag(self.name, str(version.number), VERDICT, verdict)
        return decisions.lines_of(description)

    def export(self, version: Version, runtime: str = TORCH) -> Artifact:
        """A version's export for this runtime: from the store, else downloaded and checked."""
        if stored := self.stored(version, runtime):
            return stored
        download = partial(self._download, version, runtime)
        return self.store.ensure(copy_key(version, runtime), download)[0]

    def stored(self, version: Version, runtime: str = TORCH) -> Artifact | None:
        check_has_files(self.name, version)
        return stored_export(version, self.store, runtime)

    def files_lost_error(self, version: Version, runtime: str = TORCH) -> InputError:
        if runtime != TORCH:
            return InputError(
                f"MLflow's {runtime} files for version {version.number} of {self.name} are not "
                "those that were registered, and this store does not have them. A promotion of the "
                "version, or a run that gives the same model, repairs or withdraws the format."
            )
        return InputError(
            f"MLflow's files for version {version.number} of {self.name} are not those that were "
            "registered, and the store no longer has them. Restore either from a backup, or give "
            f"the alias to another version with `corpusmill promote {self.name} VERSION`."
        )

    def _download(self, version: Version, runtime: str, folder: Path) -> None:
        if runtime == TORCH:
            digest = version.digest
            self.files(version).download_export(folder)
        else:
            digest = version.formats[runtime]
            self.format_files(version).download(runtime, digest, folder)
        if Artifact.of(folder).digest(MODEL) != digest:
            raise self.files_lost_error(version, runtime)


def all_pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


@contextmanager
def _ignoring_not_found() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
