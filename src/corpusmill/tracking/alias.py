"""Moves an alias of a registered model, and detects moves that were made in MLflow's UI."""

import logging

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact
from corpusmill.tracking.alias_record import AliasRecord, from_history, short_digests
from corpusmill.tracking.connection import connect
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.repair import ensure_intact, repair_overwritten
from corpusmill.tracking.version import Version
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)


class Alias:
    """Create and use it only within `ModelRegistry.lock`. Creating it records any outside move."""

    def __init__(self, registry: ModelRegistry, name: str) -> None:
        self.name = name
        self.holder = registry.holder(name)
        self._registry, self._model_name = registry, registry.name
        self._tag = f"corpusmill.alias.{name}"
        self._record = AliasRecord()
        model = registry.model()
        if model is None:
            return
        if text := model.tags.get(self._tag):
            known = self._record = AliasRecord.model_validate_json(text)
            if known.format != AliasRecord().format:
                raise InputError(f"A newer release wrote {self._tag}. Upgrade corpusmill.")
        else:
            known = from_history(registry, model, name, self.holder)
        by_gate = self.holder is not None and self.holder.number == known.promoting
        self._save(known.after_move(self.holder, by_hand=not by_gate))

    @property
    def pinned(self) -> bool:
        return self._record.pinned

    def withdrawn_as(self, export: Artifact, origin: str | None) -> int | None:
        """The version that lost the alias by hand and has these files, or data and settings."""
        # On a GPU, or with other libraries, the same data and settings can give other bytes.
        digests = short_digests(export.digest(MODEL), export.path.name, export.digest(), origin)
        return next(filter(None, map(self._record.withdrawn.get, digests)), None)

    def check_files(self) -> None:
        """Check the holder's files if it got the alias in MLflow's UI or from release 0.1.0."""
        if self.holder and self.holder.number != self._record.checked:
            self.move(ensure_intact(self._registry, self.holder), by_hand=True)

    def move(self, version: Version, *, by_hand: bool) -> None:
        """Give the alias to a version that `ensure_intact` has returned."""
        if version != self.holder:
            if not by_hand:
                self._save(self._record, promoting=version.number)
            connect().set_registered_model_alias(self._model_name, self.name, str(version.number))
        self.holder = version
        self._save(self._record.after_move(version, by_hand=by_hand), checked=version.number)

    def unpin(self) -> None:
        self._save(self._record, pinned=False)

    def _save(self, record: AliasRecord, **changes: object) -> None:
        record = record.model_copy(update=changes)
        if record != self._record:
            text = record.model_dump_json()
            connect().set_registered_model_tag(self._model_name, self._tag, text)
        self._record = record


def sync_alias(registry: ModelRegistry, name: str) -> Alias:
    """Repair damaged versions, record outside moves of every alias, and return alias `name`."""
    repair_overwritten(registry)
    for other in (registry.aliases() or {}).keys() - {name}:
        if (holder := registry.holder(other)) and holder.digest:
            try:
                Alias(registry, other).check_files()
            except InputError as error:
                logger.warning("%s@%s: %s", registry.name, other, error)
    alias = Alias(registry, name)
    alias.check_files()
    return alias
