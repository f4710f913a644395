"""An alias's state, kept in a tag of the registered model so that it outlasts any version."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from corpusmill.tracking import log_lines
from corpusmill.tracking.version import ORIGIN, Version

# Some MLflow servers take only 5,000 characters in a tag.
_MAX_WITHDRAWN = 150
MAX_REASON_LENGTH = 400
_DIGEST_CHARACTERS = 16

Mover = Literal["by the gate", "by hand", "by hand in MLflow", "by a repair"]


class Move(BaseModel, frozen=True):
    """A change of an alias. It is stored before it is made, so that a crash loses none of it."""

    before: int | None
    to: int | None
    """None if the alias was removed, and equal to `before` if it was unpinned."""
    by: Mover | None
    """None if the alias was there before its record."""
    reason: str = ""
    at: str = Field(default_factory=log_lines.timestamp)
    score: str = ""
    """For the gate, such as "accuracy 0.91, up 0.02"."""
    run_id: str = ""
    """For the gate, the MLflow run that made the move."""
    finished: bool = False
    """Whether the alias has moved, and both versions have their verdict."""

    def line(self) -> str:
        """Its line in the alias's history."""
        before, to = (
            f"version {number}" if number else "none" for number in (self.before, self.to)
        )
        if self.by is None:
            opening = f"first seen on {to}."
        elif self.before == self.to:
            opening = f"unpinned {self.by}."
        elif self.by == "by hand in MLflow":
            opening = f"{before} → {to}, {self.by}, some time before this."
        else:
            opening = f"{before} → {to}, {self.by}."
        return log_lines.line(self.at, opening, self.reason)


class AliasRecord(BaseModel, frozen=True):
    format: int = 1
    version: int = 0
    """The version last seen with the alias."""
    pinned: bool = False
    digests: list[str] = []
    """That version's export digest, training key and `origin_digest`, shortened."""
    withdrawn: dict[str, int] = {}
    """The versions that lost the alias by hand, by each of those digests."""
    checked: int | None = None
    """The version whose files were last checked for the alias."""
    removed: bool = False
    """Whether the alias has been deleted since `version` had it."""
    last_move: Move | None = None

    def after_move(self, to: Version | None, *, by_hand: bool) -> Self:
        """The record once version `to` has the alias. None means that the alias was deleted."""
        withdrawn = self.withdrawn
        if by_hand:
            withdrawn = withdrawn | dict.fromkeys(self.digests, self.version)
        withdrawn = dict(list(withdrawn.items())[-_MAX_WITHDRAWN:])
        if to is None:
            changes = {"withdrawn": withdrawn, "checked": None, "removed": self.version > 0}
            return self.model_copy(update=changes)
        digests = short_digests(to.digest, to.key, to.tags.get(ORIGIN))
        rolled_back = by_hand and to.original < self.version
        return type(self)(
            version=to.original,
            pinned=rolled_back or (self.pinned and to.original == self.version),
            digests=digests,
            withdrawn={d: n for d, n in withdrawn.items() if d not in digests and n != to.original},
            checked=self.checked if self.checked == to.number else None,
        )


def short_digests(*digests: str | None) -> list[str]:
    return [digest[:_DIGEST_CHARACTERS] for digest in digests if digest]
