"""`demo`: run the built-in recipe, and show what training changed."""

from collections.abc import Sequence

from corpusmill.cli.tables import table
from corpusmill.cli.terminal import print_json, results, running_flow, say
from corpusmill.demo import write_demo
from corpusmill.evaluation.results import read_results
from corpusmill.evaluation.scores import METRICS
from corpusmill.flows.running import run_flow
from corpusmill.recipe import load_recipe
from corpusmill.steps.evaluate import RivalStep
from corpusmill.utils.environment import home

_SAMPLES_PER_CORPUS = 2


def run_demo(overrides: Sequence[str], as_json: bool) -> None:
    recipe_file = write_demo(home() / "demo")
    say(f"Running {recipe_file}, an ordinary recipe that you can copy.")
    say("The translations are by Django's volunteer translators (BSD-3-Clause).")
    recipe = load_recipe(recipe_file, overrides)
    with running_flow():
        finished = run_flow(recipe, origin="from the command line")
    outcome = finished.outcome
    if as_json:
        print_json(finished.for_caller())
        return
    # Imported late because it imports Prefect, which the run does while its server starts.
    from corpusmill.cli import summary

    data, scores = map(finished.artifact, ("transform", "evaluate"))
    assert data and scores
    # From the second run on, the run's rival is the champion; "before" is always the base.
    base, _ = RivalStep(finished.job, None).run({"transform": data})
    summary.show_data_and_steps(finished)
    pairs = list(zip(read_results(base.folder), read_results(scores.folder), strict=True))
    rows = []
    for corpus in recipe.data:
        changed = [
            [after.input["source"], before.prediction, after.prediction, after.reference[0]]
            for before, after in pairs
            if after.corpus == corpus
            and before.prediction != after.prediction
            and 15 <= len(after.input["source"]) <= 40
        ]
        rows += changed[:_SAMPLES_PER_CORPUS]
    results.print(table(["Held-out English", "Base", "New", "Django's translators"], rows), "")
    summary.show_scores(outcome, ("base", base.read_json(METRICS)))
    summary.show_formats(outcome)
    summary.show_next(finished)
