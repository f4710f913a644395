"""How often `drift` raises an alarm on samples of CLINC150's test rows, for docs/figures.md.

python benchmarks/drift_alarms.py MODEL [--data FOLDER] [--samples N] [--rows N]

MODEL is the export of examples/clinc150.yaml. It runs once over the test rows, and each sample then
goes through the command's own checks.
"""

import argparse
import gzip
import json
from collections import Counter
from pathlib import Path

import numpy as np

from corpusmill.api.drift import checks
from corpusmill.api.trained_model import find_export
from corpusmill.evaluation.input_summary import measuring
from corpusmill.evaluation.input_summary.stored import InputSummary
from corpusmill.inference.predictor import Predictor

OUT_OF_SCOPE_FRACTIONS = (0, 0.05, 0.1, 0.2)
HEADER = """\
| Out of scope | Alarms | `novelty` | `confidence` | `classes` | `length` | Novel inputs |
|--:|--:|--:|--:|--:|--:|--:|"""


def read_inputs(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        texts = dict.fromkeys(json.loads(line)["text"] for line in file)
    return [{"text": text} for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/clinc150"))
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--rows", type=int, default=500)
    options = parser.parse_args()

    predictor = Predictor(find_export(options.model))
    summary = InputSummary.read(predictor.export)
    assert summary and summary.centres
    [reference] = summary.references.values()
    in_scope = read_inputs(options.data / "test.jsonl.gz")
    others = read_inputs(options.data / "oos_test.jsonl.gz")
    records = measuring.transformed(predictor, in_scope + others, predictor.corpus_for(None))
    outputs = measuring.run_model(predictor, records, "Predicting")
    lengths, distances = measuring.lengths(records), summary.centres.distances(outputs.vectors)

    print(HEADER)
    random = np.random.default_rng(0)
    for fraction in OUT_OF_SCOPE_FRACTIONS:
        alarms: Counter[str] = Counter()
        novel, strangers = [], round(fraction * options.rows)
        for _ in range(options.samples):
            rows = [
                *random.choice(len(in_scope), options.rows - strangers, replace=False),
                *len(in_scope) + random.choice(len(others), strangers, replace=False),
            ]
            answers = [outputs.answers[row] for row in rows]
            log = checks.Measured(lengths[rows], distances[rows], answers)
            results = checks.run_checks(reference, log)
            alarms.update(name for name, result in results.items() if result["drifted"])
            alarms["any"] += bool(checks.verdict(results))
            novel.append(results["novelty"]["observed"])
        counts = [str(alarms[name]) for name in ("novelty", "confidence", "classes", "length")]
        total = f"{alarms['any']} of {options.samples}"
        print(f"| {fraction:.0%} | {total} | {' | '.join(counts)} | {np.mean(novel):.1%} |")


if __name__ == "__main__":
    main()
