"""Time and peak memory of the transform step with `dedupe.near`, as a corpus grows.

python benchmarks/near_scaling.py --data DATA [--rows N ...] [--lines spliced|words|template]

Every tenth line is an earlier one with one more word. The others are:

spliced   the halves of two English sentences. More lines share a half as the corpus grows.
words     such lines with their words redrawn at random, so that they are as varied at any size.
template  so alike that each is almost a near-duplicate of all others, which is the worst case.
"""

import argparse
import multiprocessing
import os
import random
import resource
import string
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pairs

from corpusmill.recipe import parse_recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job

TEMPLATE = "Dear customer, we have received your ticket and will answer it within two days:"


class Measured(NamedTuple):
    timing: pairs.Timing
    peak_gb: float
    dropped: int


def write_lines(data: Path, path: Path, rows: int, kind: str = "spliced") -> None:
    draw = random.Random(0)
    sentences = [source for source, _ in pairs.real_pairs(data)]
    lines = pairs.spliced(sentences, range(rows))
    if kind == "words":
        words = [word for sentence in sentences for word in sentence]
        lines = (" ".join(draw.choices(words, k=line.count(" ") + 1)) + "\n" for line in lines)
    if kind == "template":
        codes = ("".join(draw.choices(string.ascii_lowercase, k=16)) for _ in range(rows))
        lines = (f"{TEMPLATE} {code}\n" for code in codes)
    earlier: list[str] = []
    with path.open("w", encoding="utf-8") as file:
        for number, line in enumerate(lines):
            if number % 10 == 0:
                earlier.append(line)
            file.write(draw.choice(earlier)[:-1] + " too\n" if number % 10 == 9 else line)


def measure(folder: Path, until: str = "transform") -> Measured:
    """Run the steps on `lines.txt`, with a store of their own in `folder`."""
    os.environ["CORPUSMILL_HOME"] = str(folder / "home")
    os.environ["CORPUSMILL_STORE"] = str(folder / "store")
    recipe = {
        "name": "benchmark",
        "task": "masked-lm",
        "data": {"lines": {"train": "lines.txt"}},
        "holdout": False,
        "transforms": [{"dedupe": {"near": 0.8}}],
    }
    job = resolve_job(parse_recipe(recipe, folder))
    timing, done = pairs.timed(lambda: run_until(job, until))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_gb = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    if until != "transform":
        return Measured(timing, peak_gb, 0)
    train = done["transform"].read_json("report.json")["corpora"]["lines"]["splits"]["train"]
    return Measured(timing, peak_gb, train["arrived"] - train["rows"])


def after_ingest(folder: Path) -> Measured:
    measure(folder, "ingest")
    return measure(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has opennmt-ende and multi30k")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--lines", choices=["spliced", "words", "template"], default="spliced")
    options = parser.parse_args()
    pairs.use_two_cores()
    print("| Rows | Dropped | Seconds | CPU seconds | CPU µs a row | Peak GB |")
    print("|--:|--:|--:|--:|--:|--:|")
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_lines(options.data, folder / "lines.txt", rows, options.lines)
            # A new process, so that one size's peak memory does not hide in another's.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                (seconds, cpu), peak_gb, dropped = process.submit(after_ingest, folder).result()
        print(
            f"| {rows:,} | {dropped:,} | {seconds:.1f} | {cpu:.1f} | {cpu / rows * 1e6:.1f} "
            f"| {peak_gb:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
