"""An alias of a registered model: moving it, and noticing that somebody else has."""

import logging

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact
from corpusmill.tracking.alias_record import AliasRecord, from_history, short
from corpusmill.tracking.connection import connect
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.repair import intact, repair_overwritten
from corpusmill.tracking.version import Version
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)


class Alias:
    """Make and use it within `ModelRegistry.turn`."""

    def __init__(self, registry: ModelRegistry, name: str) -> None:
        self.name = name
        self.holder = registry.holder(name)
        self._registry = registry
        self._tag = f"corpusmill.alias.{name}"
        self._record = AliasRecord()
        if not (model := registry.model()):
            return
        if text := model.tags.get(self._tag):
            known = self._record = AliasRecord.model_validate_json(text)
        else:
            known = from_history(registry, name, self.holder)
        by_gate = self.holder is not None and self.holder.number == known.promoting
        self._save(known.after_move(self.holder, by_hand=not by_gate))

    @property
    def pinned(self) -> bool:
        return self._record.pinned

    def withdrawn_as(self, export: Artifact) -> int | None:
        """The version that lost the alias by hand with this export, or with this training."""
        # By its key too: on a GPU, the same data and settings need not give the same bytes.
        digests = short(export.digest(MODEL), export.path.name, export.digest())
        return next(filter(None, map(self._record.withdrawn.get, digests)), None)

    def check_files(self) -> None:
        """Those of a version that got the alias in MLflow's pages, or from an earlier release."""
        if self.holder and self.holder.number != self._record.checked:
            self.move(intact(self._registry, self.holder), by_hand=True)

    def move(self, version: Version, *, by_hand: bool) -> None:
        """Give the alias to a version that `intact` has returned."""
        if version != self.holder:
            if not by_hand:
                self._save(self._record.model_copy(update={"promoting": version.number}))
            connect().set_registered_model_alias(
                self._registry.name, self.name, str(version.number)
            )
        self.holder = version
        moved = self._record.after_move(version, by_hand=by_hand)
        self._save(moved.model_copy(update={"checked": version.number}))

    def unpin(self) -> None:
        self._save(self._record.model_copy(update={"pinned": False}))

    def _save(self, record: AliasRecord) -> None:
        if record != self._record:
            connect().set_registered_model_tag(
                self._registry.name, self._tag, record.model_dump_json()
            )
        self._record = record


def catch_up(registry: ModelRegistry, name: str) -> Alias:
    """The alias `name`, after recording and checking all that was done outside corpusmill."""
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
