"""Time and peak memory of the data steps as a corpus grows, and what appending 1% costs.

It fails unless the run after the append writes the same files as a run with an empty store.

python benchmarks/data_scaling.py --data DATA
"""

import argparse
import json
import multiprocessing
import resource
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pairs
from pairs import Timing, timed

STEPS = ("ingest", "transform", "vocab")
# The store's artifacts that each hold the work on one shard of rows.
ROW_WISE = (
    *("ingest-shard", "survey-shard", "transform-shard", "holdout-shard"),
    *("masked-shard", "profile-shard", "count"),
)


class Measured(NamedTuple):
    timing: Timing
    peak_gb: float
    """Of the process so far."""
    digest: str
    """Of all the files of the step's result."""


def measure(data: Path, folder: Path, transforms: list[Any]) -> dict[str, Measured]:
    """Each step in turn, with the steps before it cached."""
    with tempfile.TemporaryDirectory() as scratch:
        pairs.warm_up(data, Path(scratch), transforms)
    measured = {}
    for step in STEPS:
        timing, done = timed(partial(pairs.prepare, folder, transforms, holdout=True, until=step))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_gb = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
        measured[step] = Measured(timing, peak_gb, list(done.values())[-1].digest())
    return measured


def in_new_process(data: Path, folder: Path, transforms: list[Any]) -> dict[str, Measured]:
    """So that one size's peak memory does not hide in another's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, data, folder, transforms).result()


def in_all(measured: dict[str, Measured]) -> Timing:
    return Timing(*map(sum, zip(*(step.timing for step in measured.values()), strict=True)))


def described(measured: dict[str, Measured]) -> list[str]:
    return [
        f"  {step}: {timing.seconds:.1f} s, {timing.cpu_seconds:.1f} CPU s, "
        f"peak by then {peak_gb:.2f} GB"
        for step, (timing, peak_gb, _) in measured.items()
    ]


def sizes(folder: Path) -> str:
    text = sum(file.stat().st_size for file in folder.glob("*.txt"))
    stored = {(s := file.stat()).st_ino: s.st_size for file in (folder / "store").rglob("*.*")}
    [report] = folder.glob("store/artifacts/vocab/*/report.json")
    words = json.loads(report.read_bytes())["shared"]["distinct_words"]
    return f"text {text / 1e9:.2f} GB, store {sum(stored.values()) / 1e9:.2f} GB, {words:,} words"


def bytes_built(folder: Path) -> Counter[str]:
    """Bytes rather than shards, since shards of held-out rows are small."""
    artifacts = folder / "store" / "artifacts"
    sizes = {kind: (f.stat().st_size for f in artifacts.glob(f"{kind}/*/*")) for kind in ROW_WISE}
    return Counter({kind: sum(each) for kind, each in sizes.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has opennmt-ende and multi30k")
    parser.add_argument("--pairs", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--subwords", action="store_true", help="also split with SentencePiece")
    options = parser.parse_args()
    pairs.use_two_cores()
    print(
        "| Pairs | Seconds | CPU seconds | Peak GB | After appending 1% | Of the first run "
        "| Row-wise output redone |"
    )
    print("|--:|--:|--:|--:|--:|--:|---|")
    details = []
    with tempfile.TemporaryDirectory() as models:
        transforms: list[Any] = ["normalize", "dedupe"]
        if options.subwords:
            transforms += pairs.encode_and_filter(pairs.train_pieces(options.data, Path(models)))
        else:
            transforms.append("filtertoolong")
        for size in options.pairs:
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                pairs.append_pairs(options.data, folder, range(size))
                steps = in_new_process(options.data, folder, transforms)
                first, peak = in_all(steps), steps["vocab"].peak_gb
                details.append(f"{size:,} pairs: {sizes(folder)}")
                details += described(steps)
                before = bytes_built(folder)
                pairs.append_pairs(options.data, folder, range(size, size + size // 100))
                appended = in_new_process(options.data, folder, transforms)
                second, redone = in_all(appended), bytes_built(folder) - before
                details += ["After appending 1%:", *described(appended)]
                shutil.rmtree(folder / "store")
                fresh = in_new_process(options.data, folder, transforms)
                if unequal := [s for s in STEPS if appended[s].digest != fresh[s].digest]:
                    sys.exit(f"{size:,} pairs: a fresh run differs in {', '.join(unequal)}.")
                details.append("  A fresh run on the longer files gives the same bytes.")
            detail = ", ".join(f"{kind} {redone[kind] / before[kind]:.1%}" for kind in +before)
            print(
                f"| {size:,} | {first.seconds:.1f} | {first.cpu_seconds:.1f} | {peak:.2f} "
                f"| {second.seconds:.1f} s | {second.seconds / first.seconds:.1%} "
                f"| {redone.total() / before.total():.1%} ({detail}) |"
            )
    print("", *details, sep="\n")


if __name__ == "__main__":
    main()
