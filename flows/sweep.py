"""The sweep flow: trains each variant of a recipe in a sub-flow, and ranks them."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prefect import flow

from corpusmill.flows.final_state import with_final_message
from corpusmill.flows.mill import mill
from corpusmill.flows.outcome import with_complete_folders
from corpusmill.steps.resolve import same_rows_as
from corpusmill.steps.variants import Variant
from corpusmill.tasks import summary, sweeping
from corpusmill.tasks.endings import ending_by
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.urls import redact, redact_json

logger = logging.getLogger(__name__)


def sweep(variants: Sequence[Variant], run_command: Sequence[str]) -> dict[str, Any]:
    """What `sweep --json` prints. `run_command` would run the recipe with nothing varied."""
    job = variants[0].job

    # The flow takes no parameters: Prefect would store them, and URLs may hold passwords.
    @flow(name="corpusmill-sweep", flow_run_name=f"{job.recipe.name} sweep", persist_result=False)
    @with_final_message(summary.sweep_headline)
    def compare() -> dict[str, Any]:
        """Train a recipe's variants, and rank them on validation data."""
        parent = sweeping.open_sweep(job)
        try:
            tried = []
            for number, variant in enumerate(variants, start=1):
                logger.info("Variant %d of %d: %s", number, len(variants), variant.label)
                with parent.as_parent(redact(variant.label)[:200]):
                    tried.append(_try(variant))
            outcome = {**_ranked(variants, tried, run_command), "mlflow_run_id": parent.run_id}
            sweeping.publish_sweep(parent, outcome)
        except BaseException as error:
            with suppress(Exception):
                status, cause, _ = ending_by(error)
                parent.set_status(status, cause)
            if isinstance(error, Exception):
                summary.show_failure(job.recipe.name, error)
            raise
        summary.show_sweep(job.recipe.name, outcome)
        return outcome

    with job.store.in_use(job.recipe.name), same_rows_as(each.job for each in variants):
        return compare()


def _try(variant: Variant) -> dict[str, Any] | Exception:
    named = mill.started(f"in a sweep: {variant.label[:200]}")
    try:
        # It ends before `evaluate`, so that the test rows cannot influence the choice.
        finished = named(variant.job.recipe, "finetune", [])
        steps = finished.outcome["steps"]
        return finished.outcome | {"steps": [*steps, sweeping.validate(finished.job, steps)]}
    except Exception as error:
        logger.warning("%s failed: %s", variant.label, redact(str(error)))
        return error


def _ranked(
    variants: Sequence[Variant],
    tried: Sequence[dict[str, Any] | Exception],
    run_command: Sequence[str],
) -> dict[str, Any]:
    pairs = list(zip(variants, tried, strict=True))
    done = [(variant, run) for variant, run in pairs if isinstance(run, dict)]
    if not done:
        kind = InputError if all(isinstance(error, InputError) for error in tried) else RunError
        raise kind(f"Every variant failed. With {variants[0].label}: {tried[0]}")
    metric, ranking = sweeping.rank_variants(done[0][0].job, [run["steps"] for _, run in done])
    blank = dict.fromkeys(["rank", "score", "interval", "model", "mlflow_run_id", "error"])
    rows = []
    for place, ranked_model in enumerate(ranking, start=1):
        variant, run = done[ranked_model.position]
        row = {"rank": place, "score": ranked_model.score, "interval": ranked_model.interval}
        run = with_complete_folders(run)
        row |= {key: run[key] for key in ("model", "mlflow_run_id", "steps")}
        rows.append({"values": variant.values, **blank, **row})
    rows += [
        {"values": variant.values, **blank, "steps": [], "error": str(error) or repr(error)}
        for variant, error in pairs
        if isinstance(error, Exception)
    ]
    winner = done[ranking[0].position][0]
    words = [*run_command, *(word for each in winner.overrides for word in ("--set", each))]
    return {
        "metric": metric,
        "inputs": ranking[0].inputs,
        "variants": redact_json(rows),
        "command": shlex.join(map(redact, words)),
    }
