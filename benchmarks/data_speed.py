"""Encode, filter and count pairs beside OpenNMT-py and bare SentencePiece; then BART noise.

python benchmarks/data_speed.py --data DATA --opennmt-python VENV/bin/python
"""

import argparse
import json
import subprocess
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pairs
import pyarrow.parquet as pq
import sentencepiece
from pairs import SIDES, Timing, timed

from corpusmill.data.prepared import PreparedData
from corpusmill.store import Artifact
from corpusmill.transforms.base import parse_transform
from corpusmill.transforms.pipe import Pipe
from corpusmill.vocab.stored import load_vocab

BART = {
    "permute_sent_ratio": 1.0,
    "mask_ratio": 0.3,
    "mask_length": "span-poisson",
    "poisson_lambda": 3.0,
    "replace_length": 1,
    "random_ratio": 0.1,
    "insert_ratio": 0.05,
    "rotate_ratio": 0.1,
}


def opennmt(python: Path, **job: Any) -> Timing:
    command = [python, Path(__file__).with_name("opennmt_peer.py")]
    done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"OpenNMT-py failed:\n{done.stderr}")
    return Timing(*json.loads(done.stdout.splitlines()[-1]))


def opennmt_count(python: Path, folder: Path, model: Path) -> Timing:
    files = {"path_src": str(folder / "source.txt"), "path_tgt": str(folder / "target.txt")}
    config = {
        "data": {"pairs": {**files, "transforms": ["sentencepiece", "filtertoolong"]}},
        "save_data": str(folder / "opennmt"),
        "src_vocab": str(folder / "source.vocab"),
        "tgt_vocab": str(folder / "target.vocab"),
        "src_subword_model": str(model),
        "tgt_subword_model": str(model),
        "src_seq_length": pairs.MOST_PIECES,
        # OpenNMT-py 3.5 counts a target's start and end tokens against the limit.
        "tgt_seq_length": pairs.MOST_PIECES + 2,
        "n_sample": -1,
        "num_threads": 2,
    }
    (folder / "opennmt.yaml").write_text(json.dumps(config))
    return opennmt(python, work="count", config=str(folder / "opennmt.yaml"))


def bare_sentencepiece(folder: Path, model: Path) -> None:
    processor = sentencepiece.SentencePieceProcessor(str(model))
    for side in SIDES:
        with (folder / f"{side}.txt").open(encoding="utf-8") as file:
            while lines := list(islice(file, 20_000)):
                processor.encode(lines, return_type="numpy", num_threads=2)


def check_counts(ours: Path, theirs: Path) -> None:
    for name in (f"{side}.vocab" for side in SIDES):
        own, other = (set((place / name).read_bytes().splitlines()) for place in (ours, theirs))
        if own != other:
            raise SystemExit(f"{name} differs from OpenNMT-py's: {sorted(own ^ other)[:10]}")
    print("The counts equal OpenNMT-py's on both sides.")


def compare_noise(python: Path, artifacts: dict[str, Artifact], size: int) -> None:
    vocab = load_vocab(artifacts["vocab"])
    pipe = Pipe([parse_transform({"bart": BART}, Path())], "pairs", vocab)
    shard = PreparedData(artifacts["transform"]).shards("train")[0]
    rows = pipe.prepare(pq.read_table(shard.path).slice(0, size)).rows
    seeds = np.arange(len(rows), dtype=np.uint64)

    def noise(batch: int) -> None:
        for start in range(0, len(rows), batch):
            pipe.noise(rows.slice(start, batch), seeds[start : start + batch])

    texts, words = rows["source"].to_pylist(), vocab.sides["source"].tokens
    timings = {"OpenNMT-py": opennmt(python, work="bart", options=BART, texts=texts, words=words)}
    for batch in (64, 1024):
        timings[f"corpusmill, batches of {batch}"] = timed(lambda: noise(batch))[0]  # noqa: B023
    show("BART noise, one thread", len(rows), timings)


def show(title: str, size: int, timings: dict[str, Timing]) -> None:
    peer = timings["OpenNMT-py"]
    print(f"\n| {title}: {size:,} rows | Seconds | Rows a second | Speed-up | By CPU time |")
    print("|---|--:|--:|--:|--:|")
    for name, (seconds, cpu) in timings.items():
        print(
            f"| {name} | {seconds:.2f} | {size / seconds:,.0f} "
            f"| {peer.seconds / seconds:.1f} | {peer.cpu_seconds / cpu:.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has opennmt-ende and multi30k")
    parser.add_argument("--opennmt-python", type=Path, required=True)
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--noised", type=int, default=10_000)
    options = parser.parse_args()
    pairs.use_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = pairs.train_pieces(options.data, folder)
        transforms = pairs.encode_and_filter(model)
        pairs.append_pairs(options.data, folder, range(options.pairs))
        pairs.warm_up(options.data, folder, transforms)

        ours, artifacts = timed(lambda: pairs.prepare(folder, transforms, holdout=False))
        timings = {
            "OpenNMT-py": opennmt_count(options.opennmt_python, folder, model),
            "corpusmill, Parquet written": ours,
            "SentencePiece alone, to ids": timed(lambda: bare_sentencepiece(folder, model))[0],
        }
        check_counts(artifacts["vocab"].folder, folder)
        show("Encode, filter and count, two threads", options.pairs, timings)
        compare_noise(options.opennmt_python, artifacts, options.noised)


if __name__ == "__main__":
    main()
