"""What the registered model remembers of an alias. It outlasts the deletion of any version."""

import re
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel

from corpusmill.tracking.connection import connect
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import DECISION, Version

# Some MLflow servers take only 5,000 characters in a tag.
_MOST_WITHDRAWN = 150
_DIGEST_CHARACTERS = 16


class AliasRecord(BaseModel, frozen=True):
    format: int = 1
    version: int = 0
    """The version last seen with the alias."""
    pinned: bool = False
    digests: list[str] = []
    """That version's digest and key."""
    withdrawn: dict[str, int] = {}
    """The versions that lost the alias by hand, by digest and by key."""
    checked: int | None = None
    """The version whose files were last checked for the alias."""
    promoting: int | None = None
    """The gate's choice, so that a crash in mid-move is not taken for a rollback."""

    def after_move(self, to: Version | None, *, by_hand: bool) -> Self:
        lost = dict.fromkeys(self.digests if by_hand else (), self.version)
        withdrawn = dict(list((self.withdrawn | lost).items())[-_MOST_WITHDRAWN:])
        if to is None:
            return self.model_copy(
                update={"withdrawn": withdrawn, "checked": None, "promoting": None}
            )
        digests = short(to.digest, to.key)
        rolled_back = by_hand and to.original < self.version
        return type(self)(
            version=to.original,
            pinned=rolled_back or (self.pinned and to.original == self.version),
            digests=digests,
            withdrawn={d: n for d, n in withdrawn.items() if d not in digests and n != to.original},
            checked=self.checked if self.checked == to.number else None,
        )


def short(*digests: str | None) -> list[str]:
    return [digest[:_DIGEST_CHARACTERS] for digest in digests if digest]


def from_history(registry: ModelRegistry, alias: str, holder: Version | None) -> AliasRecord:
    """For a registry of an earlier release, which kept only tags on versions and runs."""
    live = f"corpusmill.live.{alias}"
    taken = [version for version in registry.versions(live, "true") if version != holder]
    withdrawn = {d: version.number for version in taken for d in short(version.digest, version.key)}
    number = holder.number if holder else 0
    # Who had the alias at which time, from records that outlast a deleted version.
    seen = _replaced_by_hand(holder, alias) if holder else []
    if run := _last_promotion(registry, alias):
        promoted = int(run.data.tags["version"])
        seen.append((_end_of(run), promoted))
        if promoted != number:
            withdrawn |= dict.fromkeys(short(run.data.tags.get("digest.finetune")), promoted)
    before = max(seen, default=(0, 0))[1]
    if holder is None:
        return AliasRecord(version=max([before, *withdrawn.values()]), withdrawn=withdrawn)
    taken_in_mlflow = [
        version.number
        for version in taken
        if not any(text.startswith(f"Lost {alias} to ") for text in version.tags.values())
    ]
    pinned = holder.tags.get(live) == "beaten" or max([before, *taken_in_mlflow]) > number
    return AliasRecord(version=holder.original, pinned=pinned, withdrawn=withdrawn)


def _replaced_by_hand(holder: Version, alias: str) -> list[tuple[float, int]]:
    return [
        (datetime.fromisoformat(tag.removeprefix(DECISION)).timestamp(), int(found[1]))
        for tag, text in holder.tags.items()
        if tag.startswith(DECISION)
        and (found := re.match(rf"Made {alias} by hand, in place of version (\d+)", text))
    ]


def _last_promotion(registry: ModelRegistry, alias: str) -> Any:
    experiment = connect().get_experiment_by_name(registry.name)
    query = f"tags.promoted = 'true' and params.`promote.alias` = '{alias}'"
    runs = connect().search_runs([experiment.experiment_id], query) if experiment else []
    # Earlier runs belong to a model of the same name that has been deleted.
    created = registry.model().creation_timestamp / 1000
    return max((run for run in runs if _end_of(run) >= created), key=_end_of, default=None)


def _end_of(run: Any) -> float:
    return float(run.info.end_time or run.info.start_time) / 1000
