"""The flow that runs on the GPU pool."""

import sys

from prefect import flow

from corpusmill import tasks
from corpusmill.flows.recipe_flow import recipe_folder
from corpusmill.store import Store
from corpusmill.tasks.execution import Ref
from corpusmill.tasks.links import Owner
from corpusmill.tasks.progress_bars import progress_bar
from corpusmill.tasks.routing import hand_back, load_job
from corpusmill.utils import progress


@flow(name="corpusmill-gpu", persist_result=False)
def gpu_work(job: str, inputs: list[Ref], score: bool, owner_id: str, owner_name: str) -> None:
    """Trains and scores for a run of the recipe's own deployment, which starts it."""
    sys.path.append(str(recipe_folder()))  # For plug-ins beside the recipe.
    progress.show_with(progress_bar)
    # Its own claim on the store, because it may outlive the run that started it.
    with Store.from_environment().in_use(f"{owner_name}-gpu"):
        pinned, (data, words, pieces) = load_job(job), inputs
        with Owner(owner_id, owner_name).served():
            model = tasks.finetune(pinned, data, words, pieces)
        results = {"finetune": model}
        if score:
            results["evaluate"] = tasks.evaluate(pinned, data, model)
            if rival := tasks.evaluate_rival(pinned, data):
                results["evaluate_rival"] = rival
    hand_back(results)
