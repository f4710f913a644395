"""The flow that runs on the GPU pool."""

import sys

from prefect import flow

from corpusmill.flows.final_state import with_final_message
from corpusmill.flows.mill import train_and_score
from corpusmill.flows.recipe_flow import recipe_folder
from corpusmill.store import Store
from corpusmill.tasks.execution import Ref, downloading_on_demand
from corpusmill.tasks.links import Owner
from corpusmill.tasks.progress_bars import progress_bar
from corpusmill.tasks.routing import gpu_run_name, load_job, write_results
from corpusmill.tasks.steps import run_passes, run_reference
from corpusmill.utils import progress


@flow(name="corpusmill-gpu", persist_result=False)
@with_final_message(str)
def gpu_work(
    job: str,
    inputs: list[Ref],
    score: bool,
    owner_id: str,
    owner_name: str,
    last_pass: str | None = None,
) -> str:
    """Trains and scores for a run of the recipe's own deployment, which starts it.

    With `last_pass`, such as generate, it runs the corpus passes up to that one instead.
    """
    sys.path.append(str(recipe_folder()))  # For plug-ins beside the recipe.
    progress.show_with(progress_bar)
    owner = Owner(owner_id, owner_name)
    # This run protects its inputs from gc itself, because it may outlive its parent run.
    with (
        Store.from_environment().in_use(gpu_run_name(owner_name)),
        owner.active(),
        downloading_on_demand(),
    ):
        if last_pass:
            if last_pass == "reference":
                write_results(run_reference(load_job(job), *inputs))
            else:
                write_results(run_passes(load_job(job), inputs, last_pass))
            return f"The {last_pass} step has finished. See the parent run."
        write_results(train_and_score(load_job(job), *inputs, score=score))
    return f"The model is {'trained and scored' if score else 'trained'}. See the parent run."
