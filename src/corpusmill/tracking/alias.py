"""Moves an alias of a registered model, and detects moves that were made in MLflow's UI."""

import logging

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact
from corpusmill.tracking import decisions, release_tags
from corpusmill.tracking.alias_history import with_history
from corpusmill.tracking.alias_record import (
    MAX_REASON_LENGTH,
    AliasRecord,
    Move,
    Mover,
    short_digests,
)
from corpusmill.tracking.connection import connect
from corpusmill.tracking.log_lines import one_line
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.repair import ensure_intact, repair_overwritten
from corpusmill.tracking.version import RECORD_TAG, Version
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)


class Alias:
    """Create and use it only within `ModelRegistry.lock`. Creating it records any outside move."""

    def __init__(self, registry: ModelRegistry, name: str) -> None:
        self.name = name
        self.holder = registry.holder(name)
        self._registry = registry
        self._record = AliasRecord()
        model = registry.model()
        if model is None:
            return
        if text := model.tags.get(RECORD_TAG + name):
            known = self._record = AliasRecord.model_validate_json(text)
            if known.format != AliasRecord().format:
                raise InputError(f"A newer release wrote {RECORD_TAG}{name}. Upgrade corpusmill.")
            self._finish(known, self._last_move(known))
        else:
            known = release_tags.alias_record(registry, model, name, self.holder)
            first_seen = Move(before=None, to=self._number, by=None) if self.holder else None
            self._finish(known, first_seen)

    @property
    def pinned(self) -> bool:
        return self._record.pinned

    def promotion_by(self, run_id: str) -> Move | None:
        """The move that gave the holder the alias, if this MLflow run made it."""
        move = self._record.last_move
        return move if move and move.run_id == run_id else None

    def withdrawn_as(self, export: Artifact, origin: str | None) -> int | None:
        """The version that lost the alias by hand and has these files, or data and settings."""
        # On a GPU, or with other libraries, the same data and settings can give other bytes.
        digests = short_digests(export.digest(MODEL), export.path.name, export.digest(), origin)
        return next(filter(None, map(self._record.withdrawn.get, digests)), None)

    def check_files(self) -> None:
        """Check the holder's files if it got the alias in MLflow's UI or from release 0.1.0."""
        if self.holder and self.holder.number != self._record.checked:
            reason = f"Version {self.holder.number} was damaged, and a restored copy replaces it."
            self.move(ensure_intact(self._registry, self.holder), "by a repair", reason)

    def move(
        self, version: Version, by: Mover, reason: str, *, score: str = "", run_id: str = ""
    ) -> None:
        """Give the alias to a version that `ensure_intact` has returned."""
        if version != self.holder:
            reason = one_line(reason)[:MAX_REASON_LENGTH]
            move = Move(
                before=self._number,
                to=version.number,
                by=by,
                reason=reason,
                score=score,
                run_id=run_id,
            )
            self._save(self._record, last_move=move)
            model = self._registry.name
            connect().set_registered_model_alias(model, self.name, str(version.number))
            self.holder = version
            self._finish(self._record, move)
        self._save(self._record, checked=version.number)

    def unpin(self, reason: str) -> None:
        move = Move(
            before=self._number,
            to=self._number,
            by="by hand",
            reason=one_line(reason),
            finished=True,
        )
        self._save(self._record, pinned=False, last_move=move)
        self._write_history()

    @property
    def _number(self) -> int | None:
        return self.holder.number if self.holder else None

    def _last_move(self, known: AliasRecord) -> Move | None:
        """The move that led to the holder: ours, which a crash may have cut short, or another."""
        move = known.last_move
        if move and move.to == self._number:
            return move
        before = None if known.removed else known.version or None
        if before != (self.holder.original if self.holder else None):
            return Move(before=known.checked or before, to=self._number, by="by hand in MLflow")
        return None

    def _finish(self, known: AliasRecord, move: Move | None) -> None:
        """Bring the record, the verdicts and the history up to date. It can be repeated."""
        by_gate = move is not None and move.by == "by the gate"
        self._save(known.after_move(self.holder, by_hand=not by_gate), last_move=move)
        self._write_history()
        if move and not move.finished:
            self._record_verdicts(move)
            self._save(self._record, last_move=move.model_copy(update={"finished": True}))

    def _record_verdicts(self, move: Move) -> None:
        def record(number: int, outcome: str, detail: str, reason: str) -> None:
            verdict = decisions.verdict(outcome, self.name, detail)
            self._registry.record_verdict(number, verdict, reason, move.at)

        if move.to and move.by == "by the gate":
            without_change = move.score.partition(",")[0]  # MLflow's list would cut it off.
            record(move.to, "Promoted", f": {without_change}", move.reason)
            return
        present = release_tags.verdict_of(self.holder.verdict) if self.holder else ""
        if move.by is None and present.startswith("Promoted"):
            return
        how = f" {move.by or 'by hand in MLflow'}"
        if move.to:
            replaced = f"It replaced version {move.before}. " if move.before else ""
            record(move.to, "Promoted", how, replaced + move.reason)
        if move.before:
            lost = f"Version {move.to} replaced it. " if move.to else "The alias was removed. "
            record(move.before, "Withdrawn", how, lost + move.reason)

    def _write_history(self) -> None:
        model, move = self._registry.model(), self._record.last_move
        before = (model and model.description) or ""
        after = with_history(
            before,
            self._registry.name,
            self.name,
            line=move.line() if move else None,
            pinned_at=self._record.version if self.pinned else None,
        )
        if after != before:
            connect().update_registered_model(self._registry.name, after)

    def _save(self, record: AliasRecord, **changes: object) -> None:
        record = record.model_copy(update=changes)
        if record != self._record:
            text = record.model_dump_json()
            connect().set_registered_model_tag(self._registry.name, RECORD_TAG + self.name, text)
        self._record = record


def open_aliases(registry: ModelRegistry, name: str) -> dict[str, Alias]:
    """Alias `name` and all others on our versions, with their records brought up to date."""
    model, versions = registry.model(), registry.versions()
    others = release_tags.aliases_in_tags(versions)
    if model:
        ours = {version.number for version in versions if version.digest}
        others |= {alias for alias, number in model.aliases.items() if int(number) in ours}
        others |= {tag.removeprefix(RECORD_TAG) for tag in model.tags if tag.startswith(RECORD_TAG)}
    aliases = {name: Alias(registry, name)}
    for other in sorted(others - {name}):
        try:
            aliases[other] = Alias(registry, other)
        except InputError as error:
            logger.warning("%s@%s: %s", registry.name, other, error)
    release_tags.remove_tags(registry, versions)
    return aliases


def sync_alias(registry: ModelRegistry, name: str) -> Alias:
    """Repair damaged versions, record outside moves of every alias, and return alias `name`."""
    repair_overwritten(registry)
    others = open_aliases(registry, name)
    alias = others.pop(name)
    for other in others.values():
        try:
            if other.holder and other.holder.digest:
                other.check_files()
        except InputError as error:
            logger.warning("%s@%s: %s", registry.name, other.name, error)
    alias.check_files()
    return alias
