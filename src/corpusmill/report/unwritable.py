"""Targets that the model's tokenizer changes, so that the model can never write them."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from corpusmill.recipe import Recipe
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_NAMES = {"\n": "line breaks", "\r": "carriage returns", "\t": "tabs", " ": "repeated spaces"}


def check_targets(report: Mapping[str, Any], recipe: Recipe) -> None:
    """Stop if the fraction of such targets passes `checks.max_unknown`, and else warn of them."""
    settings, limit = recipe.tokenizer, recipe.checks.max_unknown
    if not recipe.train or recipe.objective.architecture == "encoder":
        return
    # These choices ask for the loss.
    chosen = settings.type == "word" or settings.normalization != "identity" or settings.model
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
            f"{', '.join(map(_named, fit['lost_characters']))}."
        )
        # A plain space in place of a double or a no-break one leaves the text as it reads.
        fraction = (changed - fit["rows_respaced"]) / fit["rows"]
        if limit is None or fraction <= limit or (settings.mode == "replace" and chosen):
            logger.warning("%s %s.", problem, hint)
        else:
            errors.append(problem)
    if errors:
        raise InputError(
            "\n".join(errors) + f"\n{hint}, or raise `checks.max_unknown` from {limit}."
        )


def _written_sides(report: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each corpus's targets. A language model writes the source side of a corpus without any."""
    fits = {(f["corpus"], f["side"]): f for f in report["fit"] if f["tokenizer"] == "model"}
    for (corpus, side), fit in fits.items():
        if side == "target" or (corpus, "target") not in fits:
            yield fit


def _named(character: str) -> str:
    if character in _NAMES:
        return _NAMES[character]
    hidden = unicodedata.category(character)[0] in "CMZ"
    return f"U+{ord(character):04X}" if hidden else character
