"""Each runtime's size and speed on one export, and how many of its answers equal torch's.

python benchmarks/runtime_speed.py EXPORT FILE [--corpus NAME]

EXPORT is a folder that `corpusmill export` wrote, with its converted sub-folders. FILE has one
input a line: a text, or a JSON object if its name ends in .jsonl. All runtimes use the CPU, with
OMP_NUM_THREADS threads if that is set.
"""

import argparse
import json
import os
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

from corpusmill.inference.predictor import Predictor
from corpusmill.models.formats import FORMATS, TORCH, FormatConfig, folders_by_runtime

WARM_UP_INPUTS = 4


class Measurement(NamedTuple):
    latency: float
    """The median seconds for one input alone."""
    throughput: float
    """Inputs a second, when all are given at once."""
    predictions: list[Any]


def measure(folder: Path, inputs: list[Any], corpus: str | None, singles: int) -> Measurement:
    predictor = Predictor(folder)
    predictor.predict(inputs[:WARM_UP_INPUTS], corpus)
    latencies = []
    for given in inputs[:singles]:
        start = time.perf_counter()
        predictor.predict([given], corpus)
        latencies.append(time.perf_counter() - start)
    start = time.perf_counter()
    answers = predictor.predict(inputs, corpus)
    throughput = len(inputs) / (time.perf_counter() - start)
    predictor.close()
    predictions = [answer["prediction"] for answer in answers]
    return Measurement(statistics.median(latencies), throughput, predictions)


def megabytes(folder: Path) -> float:
    """Without the converted exports in its sub-folders."""
    files = [file for file in folder.rglob("*") if file.is_file()]
    own = [file for file in files if file.relative_to(folder).parts[0] not in FORMATS]
    return sum(file.stat().st_size for file in own) / 1e6


def is_equal(one: Any, other: Any) -> bool:
    """A predicted number counts as equal within 0.01."""
    if isinstance(one, float) and isinstance(other, float):
        return abs(one - other) <= 0.01
    return bool(one == other)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--corpus")
    parser.add_argument("--singles", type=int, default=50, help="how many inputs to time alone")
    arguments = parser.parse_args()
    os.environ["CORPUSMILL_DEVICE"] = "cpu"
    lines = [line for line in arguments.file.read_text("utf-8").splitlines() if line.strip()]
    inputs = [json.loads(line) for line in lines] if arguments.file.suffix == ".jsonl" else lines
    folders = folders_by_runtime(arguments.export)
    if TORCH not in folders:
        raise SystemExit(f"{arguments.export} is a converted export. Give the folder above it.")

    print("| Runtime | MB | Median ms alone | Speed-up | Inputs a second | Speed-up | Equal |")
    print("|---|---|---|---|---|---|---|")
    measured = {}
    for name, folder in folders.items():  # torch comes first.
        this = measured[name] = measure(folder, inputs, arguments.corpus, arguments.singles)
        torch, config = measured[TORCH], FormatConfig.read(folder)
        equal = statistics.mean(map(is_equal, this.predictions, torch.predictions))
        print(
            f"| {name}{' int8' if config and config.int8 else ''} | {megabytes(folder):.0f} "
            f"| {this.latency * 1000:.1f} | {torch.latency / this.latency:.1f} "
            f"| {this.throughput:.1f} | {this.throughput / torch.throughput:.1f} | {equal:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
