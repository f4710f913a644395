"""The flow that runs on the GPU pool."""

import sys

from prefect import flow

from corpusmill.flows.mill import train_and_score
from corpusmill.flows.recipe_flow import recipe_folder
from corpusmill.store import Store
from corpusmill.tasks.execution import Ref
from corpusmill.tasks.links import Owner
from corpusmill.tasks.progress_bars import progress_bar
from corpusmill.tasks.routing import load_job, write_results
from corpusmill.utils import progress


@flow(name="corpusmill-gpu", persist_result=False)
def gpu_work(job: str, inputs: list[Ref], score: bool, owner_id: str, owner_name: str) -> None:
    """Trains and scores for a run of the recipe's own deployment, which starts it."""
    sys.path.append(str(recipe_folder()))  # For plug-ins beside the recipe.
    progress.show_with(progress_bar)
    # This run protects its inputs from gc itself, because it may outlive its parent run.
    with Store.from_environment().in_use(f"{owner_name}-gpu"), Owner(owner_id, owner_name).active():
        write_results(train_and_score(load_job(job), *inputs, score=score))
