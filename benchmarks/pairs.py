"""Any number of different English-German pairs, and a timed run of the data steps on them."""

import gzip
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece

from corpusmill.recipe import parse_recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.store import Artifact

SIDES = ("source", "target")
MOST_PIECES = 50
_CORES = 2
_SEED_FILES = (
    ("opennmt-ende/src-train.txt", "multi30k/train.en.gz"),
    ("opennmt-ende/tgt-train.txt", "multi30k/train.de.gz"),
)


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float


def timed(work: Callable[[], Any]) -> tuple[Timing, Any]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return Timing(time.perf_counter() - wall, time.process_time() - cpu), result


def use_two_cores() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CORES])


def real_pairs(data: Path) -> list[tuple[list[str], ...]]:
    def lines(name: str) -> list[list[str]]:
        content = (data / name).read_bytes()
        text = (gzip.decompress(content) if name.endswith(".gz") else content).decode()
        return [line.split() for line in text.split("\n")]

    sides = ([words for name in names for words in lines(name)] for names in _SEED_FILES)
    return [pair for pair in zip(*sides, strict=True) if min(map(len, pair)) > 3]


def spliced(sentences: list[list[str]], numbers: range) -> Iterator[str]:
    """The first half of one sentence and the second of another, never the same two again.

    Every tenth line also gets a new compound, so that the vocabulary grows as a real one does.
    """
    heads = [" ".join(words[: len(words) // 2]) for words in sentences]
    tails = [" ".join(words[len(words) // 2 :]) for words in sentences]
    words = list(dict.fromkeys(word for sentence in sentences for word in sentence))
    for number in numbers:
        lap, head = divmod(number, len(sentences))
        middle = " "
        if number % 10 == 0:
            second, first = divmod(number // 10, len(words))
            middle = f" {words[first]}{words[(first + second + 1) % len(words)]} "
        yield f"{heads[head]}{middle}{tails[(head + (lap + 1) * 101) % len(sentences)]}\n"


def append_pairs(data: Path, folder: Path, numbers: range) -> None:
    for side, sentences in zip(SIDES, zip(*real_pairs(data), strict=True), strict=True):
        with (folder / f"{side}.txt").open("a", encoding="utf-8") as file:
            file.writelines(spliced(list(sentences), numbers))


def train_pieces(data: Path, folder: Path) -> Path:
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(side) for pair in real_pairs(data) for side in pair),
        model_prefix=str(folder / "pieces"),
        vocab_size=8000,
        minloglevel=2,
    )
    return folder / "pieces.model"


def encode_and_filter(model: Path) -> list[Any]:
    limits = {"src_seq_length": MOST_PIECES, "tgt_seq_length": MOST_PIECES}
    return [{"sentencepiece": {"subword_model": str(model)}}, {"filtertoolong": limits}]


def prepare(
    folder: Path, transforms: list[Any], *, holdout: bool, until: str = "vocab"
) -> dict[str, Artifact]:
    """Ingest, transform and count the pairs in `folder`, with a store of their own there."""
    os.environ["CORPUSMILL_HOME"] = str(folder / "home")
    os.environ["CORPUSMILL_STORE"] = str(folder / "store")
    recipe = {
        "name": "benchmark",
        "task": "seq2seq",
        "data": {"pairs": {"train": {side: f"{side}.txt" for side in SIDES}}},
        "holdout": holdout,
        "transforms": transforms,
    }
    return run_until(resolve_job(parse_recipe(recipe, folder)), until)


def warm_up(data: Path, folder: Path, transforms: list[Any]) -> None:
    """A tiny run, so that imports are not timed."""
    (folder / "warm-up").mkdir()
    append_pairs(data, folder / "warm-up", range(100))
    prepare(folder / "warm-up", transforms, holdout=False)
