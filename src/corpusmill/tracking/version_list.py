"""`corpusmill versions`: what the registry knows of each version of a model. It writes nothing."""

import re
import textwrap
from datetime import UTC, datetime
from typing import Any

import yaml

from corpusmill.store import Store
from corpusmill.tracking import decisions
from corpusmill.tracking.alias_record import AliasRecord
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.peek import ModelListing, peek_model
from corpusmill.tracking.version import RECORD_TAG, VERDICT, Version

_Cards = dict[int, dict[str, Any]]
# Only these keys of the model card in a description are parsed, as whole cards would take seconds.
_SCORES_AND_ROWS = re.compile(r"^    (?:scores|rows):.*\n(?:      .*\n)*", re.MULTILINE)


def list_versions(name: str) -> list[dict[str, Any]]:
    """A row for each version, oldest first, as `versions --json` prints it."""
    listing = peek_model(name)
    cards = _cards_in_descriptions(listing) if listing else {}
    if listing is None or not all(_is_complete(v, cards[v.number]) for v in listing.versions):
        listing, cards = _from_client(name)
    deciding = _deciding_metrics(listing.versions)
    return [_row(v, cards[v.number], listing, deciding) for v in listing.versions]


def _cards_in_descriptions(listing: ModelListing) -> _Cards:
    cards: _Cards = {}
    for version in listing.versions:
        shown = "".join(_SCORES_AND_ROWS.findall(version.description))
        try:
            cards[version.number] = yaml.safe_load(textwrap.dedent(shown)) or {}
        except yaml.YAMLError:  # Anybody can edit a description.
            cards[version.number] = {}
    return cards


def _is_complete(version: Version, card: dict[str, Any]) -> bool:
    """Whether the database alone describes the version, so that MLflow need not be imported."""
    is_from_first_release = any(tag.startswith("decision.") for tag in version.tags)
    has_no_files = version.erased or not version.digest
    return not is_from_first_release and bool("rows" in card or has_no_files)


def _from_client(name: str) -> tuple[ModelListing, _Cards]:
    from corpusmill.tracking import release_tags
    from corpusmill.tracking.registry import ModelRegistry

    with mlflow_failures():
        registry = ModelRegistry.existing(name, Store.from_environment())
        model, versions = registry.model(), registry.versions()
        assert model is not None
        aliases = {alias: int(number) for alias, number in model.aliases.items()}
        tags = dict(model.tags)
        for alias in aliases:
            if RECORD_TAG + alias not in tags:
                record = release_tags.alias_record(registry, model, alias, registry.holder(alias))
                tags[RECORD_TAG + alias] = record.model_dump_json()
        listing = ModelListing(versions, aliases, tags)
        cards = _cards_in_descriptions(listing)
        for version in versions:
            version.tags[VERDICT] = release_tags.verdict_of(version.verdict)
            if version.digest and "rows" not in cards[version.number]:
                cards[version.number] = yaml.safe_load(registry.card(version) or "{}")
    return listing, cards


def _row(
    version: Version, card: dict[str, Any], listing: ModelListing, deciding: list[str]
) -> dict[str, Any]:
    scores = card.get("scores") or {}
    metric = next((name for name in (*deciding, *scores) if name in scores), None)
    aliases = sorted(alias for alias, number in listing.aliases.items() if number == version.number)
    return {
        "version": version.number,
        "date": datetime.fromtimestamp(version.created // 1000, UTC).isoformat(),
        "rows": card.get("rows") or {},
        "metric": metric,
        "score": scores.get(metric),
        "metrics": scores,
        "formats": [] if version.erased else sorted(version.formats),
        "aliases": aliases,
        "pinned": [alias for alias in aliases if _is_pinned(listing, alias, version)],
        "verdict": version.verdict if version.digest else "Not registered by corpusmill",
        "erased": version.erased,
    }


def _deciding_metrics(versions: list[Version]) -> list[str]:
    """The metrics that the gate has named in its reasons, the latest first."""
    reasons = (line for v in reversed(versions) for line in decisions.lines_of(v.description))
    return list(dict.fromkeys(re.findall(r"\b[Ii]ts (\S+) (?:is|of) ", " ".join(reasons))))


def _is_pinned(listing: ModelListing, alias: str, holder: Version) -> bool:
    """A rollback in MLflow's UI counts too, though only the next run will record it."""
    if not (text := listing.tags.get(RECORD_TAG + alias)):
        return False
    record = AliasRecord.model_validate_json(text)
    move = record.last_move
    by_gate = move is not None and move.to == holder.number and move.by == "by the gate"
    return record.after_move(holder, by_hand=not by_gate).pinned
