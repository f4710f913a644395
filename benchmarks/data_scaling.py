"""Time and peak memory of the data steps as a corpus grows, and what appending 1% costs.

python benchmarks/data_scaling.py --data DATA
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pairs
from pairs import Timing, timed

# The store's artifacts that each hold the work on one shard of rows.
ROW_WISE = ("ingest-shard", "transform-shard", "masked-shard", "profile-shard", "count")


def measure(data: Path, folder: Path, transforms: list[Any]) -> tuple[Timing, float]:
    with tempfile.TemporaryDirectory() as scratch:
        pairs.warm_up(data, Path(scratch), transforms)
    timing, _ = timed(lambda: pairs.prepare(folder, transforms, holdout=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return timing, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_new_process(data: Path, folder: Path, transforms: list[Any]) -> tuple[Timing, float]:
    """So that one size's peak memory does not hide in another's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, data, folder, transforms).result()


def bytes_built(folder: Path) -> Counter[str]:
    """Bytes rather than shards, since a held-out shard has a twentieth of the rows."""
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
        "| Pairs | Seconds | CPU seconds | Peak GB | After appending 1% | Row-wise output redone |"
    )
    print("|--:|--:|--:|--:|--:|---|")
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
                first, peak = in_new_process(options.data, folder, transforms)
                before = bytes_built(folder)
                pairs.append_pairs(options.data, folder, range(size, size + size // 100))
                second, _ = in_new_process(options.data, folder, transforms)
                redone = bytes_built(folder) - before
            detail = ", ".join(f"{kind} {redone[kind] / before[kind]:.1%}" for kind in +before)
            print(
                f"| {size:,} | {first.seconds:.1f} | {first.cpu_seconds:.1f} | {peak:.2f} "
                f"| {second.seconds:.1f} s | {redone.total() / before.total():.1%} ({detail}) |"
            )


if __name__ == "__main__":
    main()
