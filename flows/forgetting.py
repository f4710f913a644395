"""An erasure from start to end: in the store, Prefect, MLflow and the home's own files."""

from collections.abc import Sequence

from corpusmill.flows import erased_runs
from corpusmill.flows.embedded import has_other_server
from corpusmill.flows.erased_runs import FlowRun
from corpusmill.recipe import Recipe
from corpusmill.steps.erasure import removing
from corpusmill.steps.erasure.plan import Plan, make_plan, out_of_reach, warnings_of
from corpusmill.steps.erasure.refusal import refusal
from corpusmill.steps.erasure.survey import Survey
from corpusmill.steps.resolve import resolve_job
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.utils.errors import InputError, RunError


class Erasure:
    """Creating it works out the `plan`, and removes nothing."""

    @mlflow_failures()
    def __init__(self, recipe: Recipe, arguments: Sequence[str] = ()) -> None:
        """`arguments` are the recipe's file and overrides, for the commands in a refusal."""
        self._survey = survey = Survey(resolve_job(recipe, with_base=False, with_passes=False))
        self.is_resumed = Plan.unfinished(survey.store, recipe.name) is not None
        self.plan = make_plan(survey)
        on_server = erased_runs.runs_on_server() if has_other_server() else []
        self.plan.flow_runs |= self._affected([*erased_runs.runs_in_home(), *on_server])
        self.refusal = refusal(self.plan, survey.versions, recipe, arguments)
        self.warnings = list(warnings_of(survey))
        self.out_of_reach = list(out_of_reach(survey.store))
        if has_other_server():
            self.out_of_reach.append(
                "the events on your Prefect server, until they expire, the dead rows of its "
                "database, and the logs of its workers"
            )

    @property
    def has_work(self) -> bool:
        return self.is_resumed or not self.plan.is_empty

    @mlflow_failures()
    def carry_out(self) -> None:
        """The plan is stored first and deleted last, so that a repetition finishes the rest."""
        if self.refusal:
            raise InputError(self.refusal)
        plan, store = self.plan, self._survey.store
        running = removing.erase_in_store(self._survey, plan)
        # Prefect comes first, because a run copies the failures that it finds there to MLflow.
        erased_runs.erase_in_home(sorted(plan.flow_runs))
        if has_other_server():
            erased_runs.erase_on_server(sorted(plan.flow_runs))
        removing.erase_in_mlflow(plan, store)
        removing.erase_in_home(plan)
        if running:
            raise RunError(
                "All is removed but some unfinished work in the store, which may belong to a run "
                f"that is going on ({', '.join(running)}). Run this again when that has ended."
            )
        plan.finish(store)

    def _affected(self, runs: Sequence[FlowRun]) -> set[str]:
        """Those of the affected MLflow runs, and those that no MLflow run shows to be clean."""
        plan, tracked = self.plan, self._survey.runs
        affected = {run.flow_run for run in tracked if run.id in plan.runs}
        known = {run.flow_run for run in tracked}
        for run in runs:
            # An MLflow run shows only the last attempt that wrote to it.
            unknown = run.id not in known or run.attempts > 1
            if run.recipe in plan.recipes and unknown and (plan.rows or run.has_failed):
                affected.add(run.id)
        # A flow run that somebody has deleted is not listed, but has left its artifacts and events.
        return affected | {run.id for run in runs if run.owner in affected}
