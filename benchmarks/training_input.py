"""Rate and peak memory of training's input: streaming, shuffling, encoding and collating.

python benchmarks/training_input.py --data DATA [--pairs 10000000] [--windows 8]

It feeds whole windows from evenly spaced places in an epoch, with t5-small's tokenizer. No model is
loaded; the peak includes importing torch and transformers.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pairs

from corpusmill.data.prepared import PreparedData

_BATCH_PAIRS = 32


def prepare(data: Path, folder: Path, count: int) -> list[Path]:
    pairs.append_pairs(data, folder, range(count))
    prepared = PreparedData(pairs.prepare(folder, [], holdout=False)["transform"])
    return [shard.path for shard in prepared.shards("train")]


def feed(shards: list[Path], windows: int) -> str:
    from transformers import AutoTokenizer

    from corpusmill.objectives.seq2seq import Seq2Seq
    from corpusmill.training.batches import Batches, CorpusRows, Encoder
    from corpusmill.training.feeding import Feeder
    from corpusmill.training.ranks import Ranks
    from corpusmill.transforms.pipe import Pipe

    encoder = Encoder(Seq2Seq({}), AutoTokenizer.from_pretrained("google-t5/t5-small"), 256)
    corpus = CorpusRows(shards, Pipe([], "pairs"), None)
    batches = Batches([corpus], None, encoder, batch_size=_BATCH_PAIRS, seed=0)
    feeder, fed, started = Feeder(batches, encoder, Ranks()), 0, time.process_time()
    for place in range(windows):
        first = place * batches.steps_per_epoch // windows // batches.steps_per_window
        steps = range(first * batches.steps_per_window, (first + 1) * batches.steps_per_window)
        fed += sum(len(batch.examples) for batch in feeder.local_batches(steps))
    rate = fed / (time.process_time() - started)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    return f"Fed {fed:,} of {len(corpus):,} pairs at {rate:,.0f} a CPU-second; peak {peak:.2f} GB"


def in_new_process(work: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has opennmt-ende and multi30k")
    parser.add_argument("--pairs", type=int, default=10_000_000)
    parser.add_argument("--windows", type=int, default=8)
    options = parser.parse_args()
    pairs.use_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        found = in_new_process(prepare, options.data, Path(scratch), options.pairs)
        print(in_new_process(feed, found, options.windows))
