"""What pseudo-labels and back-translation gain on a small labelled set, for docs/figures.md.

python examples/few-labels/make_data.py
python benchmarks/generate_gain.py pseudo-labels|back-translation [--set KEY=VALUE ...]

It runs a recipe of examples/few-labels without generated rows and with them, and compares the two
models by a paired bootstrap over the test rows. `--set` applies to both recipes.
"""

import argparse
from pathlib import Path

import numpy as np

from corpusmill.evaluation.comparison import Comparison
from corpusmill.evaluation.results import read_results
from corpusmill.evaluation.scores import resamples
from corpusmill.models.layout import MODEL
from corpusmill.recipe import load_recipe
from corpusmill.steps.evaluate import export_config
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.store import Artifact

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "few-labels"
WITHOUT = {"pseudo-labels": "labelled-only", "back-translation": "pairs-only"}
METRICS = {"pseudo-labels": ["accuracy"], "back-translation": ["chrf", "bleu"]}


def run(name: str, overrides: list[str]) -> dict[str, Artifact]:
    job = resolve_job(load_recipe(EXAMPLES / f"{name}.yaml", overrides))
    artifacts = run_until(job, "evaluate", check=True)
    corpora = artifacts["transform"].read_json("report.json")["corpora"]
    rows = {corpus: counts["splits"]["train"]["rows"] for corpus, counts in corpora.items()}
    print(f"{name}: training rows {rows}", flush=True)
    return artifacts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("example", choices=list(WITHOUT))
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    example, overrides = arguments.example, arguments.overrides
    without = run(WITHOUT[example], overrides)
    if example == "pseudo-labels":
        # The first model's folder stands for its alias, so that nothing has to be registered.
        overrides.append(f"data.unlabelled.generate.model={without['finetune'].fetch(MODEL)}")
    generated = run(example, overrides)
    objective = export_config(generated["finetune"]).objective()
    results = [read_results(each["evaluate"].folder) for each in (generated, without)]
    print(
        "| Metric | Test rows | Without | With | Gain | 95% interval |\n|---|--:|--:|--:|--:|--:|"
    )
    for metric in METRICS[example]:
        comparison = Comparison(objective, metric, *results)
        rows = comparison.everything
        gains = [comparison.gain(sample) for sample in resamples(comparison.units)]
        low, high = np.percentile(gains, [2.5, 97.5])
        scores = f"{comparison.old(rows):.3f} | {comparison.new(rows):.3f}"
        gain = f"{comparison.gain(rows):+.3f} | {low:+.3f} to {high:+.3f}"
        print(f"| {metric} | {len(rows):,} | {scores} | {gain} |")


if __name__ == "__main__":
    main()
