"""An alias's state, kept in a tag of the registered model so that it outlasts any version."""

import re
from datetime import datetime
from typing import Self

from mlflow.entities import Run
from mlflow.entities.model_registry import RegisteredModel
from pydantic import BaseModel

from corpusmill.tracking.connection import connect
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import DECISION, ORIGIN, Version

# Some MLflow servers take only 5,000 characters in a tag.
_MAX_WITHDRAWN = 150
_DIGEST_CHARACTERS = 16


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
    promoting: int | None = None
    """The version that the gate is promoting, so that a crash midway is not seen as a rollback."""

    def after_move(self, to: Version | None, *, by_hand: bool) -> Self:
        """The record once version `to` has the alias. None means that the alias was deleted."""
        withdrawn = self.withdrawn
        if by_hand:
            withdrawn = withdrawn | dict.fromkeys(self.digests, self.version)
        withdrawn = dict(list(withdrawn.items())[-_MAX_WITHDRAWN:])
        if to is None:
            changes = {"withdrawn": withdrawn, "checked": None, "promoting": None}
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


def from_history(
    registry: ModelRegistry, model: RegisteredModel, alias: str, holder: Version | None
) -> AliasRecord:
    """Rebuild the record from the tags that release 0.1.0 left on versions and runs."""
    live = f"corpusmill.live.{alias}"
    former = [version for version in registry.versions(live, "true") if version != holder]
    withdrawn = {d: v.number for v in former for d in short_digests(v.digest, v.key)}
    number = holder.number if holder else 0
    # Pairs of a time and the version that had the alias then, which may be deleted by now.
    seen = _replaced_by_hand(holder, alias) if holder else []
    if run := _last_promotion(model, alias):
        promoted = int(run.data.tags["version"])
        seen.append((_end_of(run), promoted))
        if promoted != number:
            digests = short_digests(run.data.tags.get("digest.finetune"))
            withdrawn |= dict.fromkeys(digests, promoted)
    before = max(seen, default=(0, 0))[1]
    if holder is None:
        return AliasRecord(version=max([before, *withdrawn.values()]), withdrawn=withdrawn)
    # `corpusmill promote` left a note on the version that lost the alias; MLflow's UI did not.
    note = f"Lost {alias} to "
    in_ui = [v.number for v in former if not any(t.startswith(note) for t in v.tags.values())]
    pinned = holder.tags.get(live) == "beaten" or max([before, *in_ui]) > number
    return AliasRecord(version=holder.original, pinned=pinned, withdrawn=withdrawn)


def _replaced_by_hand(holder: Version, alias: str) -> list[tuple[float, int]]:
    return [
        (datetime.fromisoformat(tag.removeprefix(DECISION)).timestamp(), int(found[1]))
        for tag, text in holder.tags.items()
        if tag.startswith(DECISION)
        and (found := re.match(rf"Made {alias} by hand, in place of version (\d+)", text))
    ]


def _last_promotion(model: RegisteredModel, alias: str) -> Run | None:
    experiment = connect().get_experiment_by_name(model.name)
    query = f"tags.promoted = 'true' and params.`promote.alias` = '{alias}'"
    runs = connect().search_runs([experiment.experiment_id], query) if experiment else []
    # Earlier runs belong to a model of the same name that has been deleted.
    created = model.creation_timestamp / 1000
    return max((run for run in runs if _end_of(run) >= created), key=_end_of, default=None)


def _end_of(run: Run) -> float:
    return float(run.info.end_time or run.info.start_time) / 1000
