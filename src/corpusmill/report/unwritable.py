"""Finds targets that do not round-trip through the tokenizer, so no model can write them."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from corpusmill.recipe import Recipe
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_NAMES = {"\n": "line breaks", "\r": "carriage returns", "\t": "tabs", " ": "repeated spaces"}


def check_targets(report: Mapping[str, Any], recipe: Recipe) -> None:
    """Stop if the fraction of such targets exceeds `checks.max_unknown`; otherwise warn."""
    settings, limit = recipe.tokenizer, recipe.checks.max_unknown
    if not recipe.train or recipe.objective.architecture == "encoder":
        return
    # A user who chose such a tokenizer has accepted that it loses text.
    lossy = settings.type == "word" or settings.normalization != "identity" or settings.model
    hint = {
        "keep": "Set `tokenizer.mode: extend` to keep them",
        "extend": "Set `tokenizer.mode: replace` to keep them",
        "replace": "Use the default `tokenizer.type` and `normalization` to keep them",
    }[settings.mode]
    errors = []
    for fit in _written_sides(report):
        if not (changed := fit.get("rows_changed")):
            continue
        problem = (
            f"The model could never write {changed:,} of the {fit['rows']:,} sampled targets of "
            f"'{fit['corpus']}', because its tokenizer loses: "
            f"{', '.join(map(_character_name, fit['lost_characters']))}."
        )
        # Rows in which only the kind or number of spaces changes do not count towards the limit.
        fraction = (changed - fit["rows_respaced"]) / fit["rows"]
        if limit is None or fraction <= limit or (settings.mode == "replace" and lossy):
            logger.warning("%s %s.", problem, hint)
        else:
            errors.append(problem)
    if errors:
        errors.append(f"{hint}, or raise `checks.max_unknown` from {limit}.")
        raise InputError("\n".join(errors))


def _written_sides(report: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The measurements of each corpus's target side, or of its source side if it has no other."""
    fits = {(f["corpus"], f["side"]): f for f in report["fit"] if f["tokenizer"] == "model"}
    for (corpus, side), fit in fits.items():
        if side == "target" or (corpus, "target") not in fits:
            yield fit


def _character_name(character: str) -> str:
    if character in _NAMES:
        return _NAMES[character]
    hidden = unicodedata.category(character)[0] in "CMZ"
    return f"U+{ord(character):04X}" if hidden else character
