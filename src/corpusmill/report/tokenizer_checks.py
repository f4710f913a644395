"""The checks on the tokenizer step's report, which stop a run before it trains."""

import logging
from typing import Any

from corpusmill.inference.export_config import ExportConfig
from corpusmill.recipe import Recipe
from corpusmill.report.lengths import too_many_dropped, truncation
from corpusmill.report.unwritable import check_targets
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)


def check_tokenizer(report: dict[str, Any], recipe: Recipe, base: ExportConfig | None) -> None:
    """Log the report's warnings, and raise InputError if it exceeds one of the recipe's limits."""
    for note in (*report["notes"], *truncation(report)):
        logger.warning("%s", note)
    _check_unknown_tokens(report, recipe)
    check_targets(report, recipe)
    _check_max_new_tokens(report["lengths"].get("output_limit"), recipe, base)
    if dropped := list(too_many_dropped(report, recipe.checks.max_dropped)):
        raise InputError("\n".join(dropped))


def _check_unknown_tokens(report: dict[str, Any], recipe: Recipe) -> None:
    limit, errors = recipe.checks.max_unknown, []
    for fit in report["fit"]:
        if fit["tokenizer"] == "model" and limit is not None and fit["unknown_rate"] > limit:
            missing = " ".join(fit["unknown_characters"])
            errors.append(
                f"{fit['unknown_rate']:.1%} of the {fit['side']} tokens of '{fit['corpus']}' are "
                f"unknown to the model's tokenizer{f', which lacks {missing}' if missing else ''}."
            )
    if errors:
        hint = f"{_hint(recipe)}, or raise `checks.max_unknown` from {limit}."
        raise InputError("\n".join([*errors, hint]))


def _hint(recipe: Recipe) -> str:
    settings = recipe.tokenizer
    if settings.mode == "keep":
        return "Set `tokenizer.mode: extend` to add what is missing"
    if settings.mode == "extend" or settings.model:
        return "Set `tokenizer.mode: replace`, without a `model` of your own"
    if settings.type == "word":
        return "Keep more words with `vocab.min_freq` and `vocab.top_k`"
    return "Set `tokenizer.byte_fallback: true`"


def _check_max_new_tokens(positions: int | None, recipe: Recipe, base: ExportConfig | None) -> None:
    wanted = recipe.evaluate.max_new_tokens
    if not (wanted and positions):
        return
    # A decoder's prompt takes at least one of its positions.
    limit = positions - 1 if recipe.objective.architecture == "decoder" else positions
    inherited = base.task_config.get("answering", {}).get("max_new_tokens") if base else None
    if wanted > limit and wanted != inherited:
        raise InputError(
            f"evaluate.max_new_tokens: {wanted} is more than the {limit} tokens that this "
            "model can write. Lower it, or leave it out."
        )
