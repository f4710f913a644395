"""How well a bare `similarity` finds misaligned pairs and bad translations, and its speed.

python benchmarks/similarity_filter.py --data DATA [--pairs N] [--choose-min]

With --choose-min, it prints what each `min` would drop of Multi30k's validation pairs instead.
"""

import argparse
import csv
import gzip
import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.metrics import roc_auc_score

from corpusmill import load_recipe
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.transforms.similarity import SCORE

MISALIGNED_FRACTION = 0.2
# Of 100. Below 50, MLQE's guidelines speak of major mistakes, and above 70, of the right meaning.
BAD_RATING, GOOD_RATING = 50, 70


class Filtered(NamedTuple):
    scores: np.ndarray
    dropped: np.ndarray
    speed: str


def run_filter(sources: list[str], targets: list[str]) -> Filtered:
    """Prepare the pairs as a run does, in an empty store."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [
            {"id": str(number), "source": source, "target": target}
            for number, (source, target) in enumerate(zip(sources, targets, strict=True))
        ]
        (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
        data = {"pairs": {"train": "pairs.jsonl", "columns": {"id": "id"}}}
        recipe = {"name": "pairs", "task": "seq2seq", "data": data, "holdout": False}
        (folder / "recipe.yaml").write_text(json.dumps(recipe | {"transforms": ["similarity"]}))
        job = resolve_job(load_recipe(folder / "recipe.yaml"))
        job = job.model_copy(update={"store_folder": folder / "store"})
        start = time.process_time()
        done = run_until(job, "transform")
        speed = f"{len(rows) / (time.process_time() - start):.0f} pairs a CPU-second"
        scored = done["similarity pairs"]
        scores = pa.concat_tables(read_shard(scored.fetch(file)) for file in scored.under("train"))
        shards = PreparedData(done["transform"]).shards("train")
        kept = [int(row_id) for shard in shards for row_id in shard.ids()]
        return Filtered(np.asarray(scores[SCORE]), ~np.isin(range(len(rows)), kept), speed)


def misalign_and_filter(stem: Path, language: str, count: int) -> tuple[np.ndarray, Filtered]:
    """Each of some random pairs gets the target of the next such pair."""
    sources, targets = (
        gzip.decompress(stem.with_suffix(f".{each}.gz").read_bytes()).decode().splitlines()[:count]
        for each in ("en", language)
    )
    misaligned = np.random.default_rng(0).random(len(sources)) < MISALIGNED_FRACTION
    order = np.arange(len(sources))
    order[misaligned] = np.roll(order[misaligned], -1)
    return misaligned, run_filter(sources, [targets[position] for position in order])


def describe(dropped: np.ndarray, bad: np.ndarray, good: np.ndarray) -> str:
    return ", ".join(
        f"{dropped[rows].sum():,} of {rows.sum():,} {name} ({dropped[rows].mean():.1%})"
        for name, rows in (("bad", bad), ("good", good))
    )


def report_translations(path: Path) -> None:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    ratings = np.array([float(row["mean"]) for row in rows])
    result = run_filter([row["original"] for row in rows], [row["translation"] for row in rows])
    bad, good = ratings < BAD_RATING, ratings > GOOD_RATING
    print(f"MLQE ro-en: dropped {describe(result.dropped, bad, good)}; {result.speed}")
    print(f"  AUROC for a rating under {BAD_RATING}: {roc_auc_score(bad, -result.scores):.3f}")
    for minimum in (0.6, 0.7, 0.8):
        print(f"  min {minimum}: {describe(result.scores < minimum, bad, good)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--pairs", type=int, default=3000)
    parser.add_argument("--choose-min", action="store_true")
    options = parser.parse_args()
    run_filter(["Hello"], ["Hallo"])  # Keeps the download and the imports out of the timings.
    stem = options.data / "multi30k" / ("val" if options.choose_min else "train")
    for language in ("de", "cs"):
        bad, result = misalign_and_filter(stem, language, options.pairs)
        print(f"en-{language}: dropped {describe(result.dropped, bad, ~bad)}; {result.speed}")
        if options.choose_min:
            for minimum in (0.35, 0.4, 0.45, 0.5, 0.55, 0.6):
                print(f"  min {minimum}: {describe(result.scores < minimum, bad, ~bad)}")
    if not options.choose_min:
        report_translations(options.data / "mlqe-quality" / "ro-en.test.tsv")


if __name__ == "__main__":
    main()
