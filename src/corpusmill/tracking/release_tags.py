"""Reads and then removes the version tags of release 0.1.0.

`corpusmill.live.ALIAS` went stale when an alias was moved in MLflow's UI, and the `decision.TIME`
tags crowd the list of versions.
"""

import re
from collections.abc import Iterable
from datetime import datetime

from mlflow.entities import Run
from mlflow.entities.model_registry import RegisteredModel

from corpusmill.tracking import decisions, log_lines
from corpusmill.tracking.alias_record import AliasRecord, short_digests
from corpusmill.tracking.connection import connect
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import Version

_LIVE = "corpusmill.live."
_DECISION = r"decision\.\d{8}T\d{6}\.\d+Z"
_VERDICT_BY_OPENING = {
    "Made ": "Promoted by hand",
    "Lost ": "Withdrawn by hand",
    "Unpinned ": "Promoted by hand",
    "A rollback has pinned ": "Held back: alias was pinned",
    "The alias was taken ": "Held back: withdrawn before",
}


def aliases_in_tags(versions: Iterable[Version]) -> set[str]:
    tags = {tag for version in versions for tag in version.tags}
    return {tag.removeprefix(_LIVE) for tag in tags if tag.startswith(_LIVE)}


def verdict_of(text: str) -> str:
    """The verdict for a reason, which was all that the release stored. A verdict stays as it is."""
    if not text or text.startswith(("Promoted", "Rejected", "Held back", "Withdrawn")):
        return text
    for opening, verdict in _VERDICT_BY_OPENING.items():
        if text.startswith(opening):
            return verdict
    if found := re.search(r"([\d.]+)% of resamples, where (\d+)% are needed\.$", text):
        return "Promoted" if float(found[1]) >= float(found[2]) else "Rejected"
    return "Promoted" if text.endswith("it has no rival.") else "Rejected"


def remove_tags(registry: ModelRegistry, versions: Iterable[Version]) -> None:
    """Call it only once every alias has its record, which is rebuilt from these tags."""
    for version in versions:
        obsolete = [tag for tag in version.tags if tag.startswith(_LIVE)]
        if any(re.fullmatch(_DECISION, tag) for tag in version.tags):
            obsolete += _move_decisions(registry, registry.version(version.number))
        for tag in obsolete:
            connect().delete_model_version_tag(registry.name, str(version.number), tag)


def _move_decisions(registry: ModelRegistry, version: Version) -> list[str]:
    """Copy the decisions into the description, and return the tags of those that it now holds."""
    by_tag = {
        tag: decisions.line(log_lines.timestamp(_time_of(tag)), verdict_of(text), text)
        for tag, text in sorted(version.tags.items(), reverse=True)
        if re.fullmatch(_DECISION, tag)
    }
    lines = list(dict.fromkeys([*decisions.lines_of(version.description), *by_tag.values()]))
    verdict = verdict_of(version.verdict or version.tags[max(by_tag)])
    kept = registry.write_decisions(version, verdict, lines)
    return [tag for tag, line in by_tag.items() if line in kept]


def alias_record(
    registry: ModelRegistry, model: RegisteredModel, alias: str, holder: Version | None
) -> AliasRecord:
    """Build the record of an alias that has none, from the tags of versions and runs."""
    live = _LIVE + alias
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
        last = max([before, *withdrawn.values()])
        return AliasRecord(version=last, withdrawn=withdrawn, removed=last > 0)
    # `corpusmill promote` left a note on the version that lost the alias; MLflow's UI did not.
    note = f"Lost {alias} to "
    in_ui = [v.number for v in former if not any(t.startswith(note) for t in v.tags.values())]
    pinned = holder.tags.get(live) == "beaten" or max([before, *in_ui]) > number
    return AliasRecord(version=holder.original, pinned=pinned, withdrawn=withdrawn)


def _replaced_by_hand(holder: Version, alias: str) -> list[tuple[float, int]]:
    return [
        (_time_of(tag).timestamp(), int(found[1]))
        for tag, text in holder.tags.items()
        if re.fullmatch(_DECISION, tag)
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


def _time_of(decision_tag: str) -> datetime:
    return datetime.fromisoformat(decision_tag.removeprefix("decision."))
