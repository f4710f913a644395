"""Samples of corpora that are small enough to sweep a generative task's defaults on a CPU."""

import gzip
import json
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

Rows = list[dict[str, str]]
Reader = Callable[[Path], Rows]


def few_rows(
    read: Reader, *, train: int, scored: int, **sections: Any
) -> Callable[[Path, Path, bool], dict[str, Any]]:
    """A `Case.recipe` of random rows. A third as many as are scored give the validation curve."""

    def recipe(data: Path, folder: Path, on_test: bool) -> dict[str, Any]:
        rows = read(data)
        random.Random(0).shuffle(rows)
        test, validation, curve, rest = (rows[n * scored :] for n in range(4))
        parts = {
            "train": rest[:train],
            "valid": curve[: scored // 3],
            "test": (test if on_test else validation)[:scored],
        }
        splits = {split: str(folder / f"{read.__name__}-{split}.jsonl") for split in parts}
        for split, chosen in parts.items():
            Path(splits[split]).write_text("".join(f"{json.dumps(row)}\n" for row in chosen))
        return {"data": {"rows": splits}, **sections}

    return recipe


def lines(file: Path) -> list[str]:
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    return [line.decode() for line in content.splitlines()]


def alice(data: Path) -> Rows:
    book = "\n".join(lines(data / "alice/11-0.txt")).partition("THE END")[0]
    paragraphs = (" ".join(text.split()) for text in re.split(r"\n\n+", book))
    return [{"text": text} for text in paragraphs if len(text) > 50]


def wikitext(data: Path) -> Rows:
    paragraphs = map(str.strip, lines(data / "wikitext2/valid.txt"))
    return [{"text": text} for text in paragraphs if 200 < len(text) < 700]


def gsm8k(data: Path) -> Rows:
    rows = map(json.loads, lines(data / "gsm8k/train.jsonl"))
    pairs = ({"source": row["question"], "target": row["answer"]} for row in rows)
    return [pair for pair in pairs if len(pair["source"] + pair["target"]) < 350]


def multi30k(data: Path) -> Rows:
    english, german = (lines(data / f"multi30k/train.{code}.gz") for code in ("en", "de"))
    pairs = zip(english, german, strict=True)
    return [{"source": f"translate English to German: {en}", "target": de} for en, de in pairs]


def scitldr(data: Path) -> Rows:
    """From the sentence of an abstract that is closest to the authors' summary, to that summary."""
    papers = map(json.loads, lines(data / "scitldr/train.jsonl.gz"))
    pairs = (
        {"source": paper["source"][paper["source_labels"].index(1)], "target": paper["target"][0]}
        for paper in papers
    )
    return [pair for pair in pairs if len(pair["source"] + pair["target"]) < 260]
