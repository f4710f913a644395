"""Writes the small labelled sets, and the unlabelled lines, that the recipes beside it read.

python examples/few-labels/make_data.py [FOLDER]

FOLDER has banking77/ and multi30k/. By default it is ../shared/data, beside the repository.
"""

import csv
import gzip
import random
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
LABELLED_ROWS, PAIRS, MONOLINGUAL_LINES = 500, 2_000, 5_000


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{' '.join(line.split())}\n" for line in lines), encoding="utf-8")


def make_banking77(source: Path, output: Path) -> None:
    with (source / "train.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    random.Random(0).shuffle(rows)
    with (output / "labelled.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows[:LABELLED_ROWS]])
    write_lines(output / "unlabelled.txt", [text for text, _ in rows[LABELLED_ROWS:]])
    shutil.copyfile(source / "test.csv", output / "test.csv")


def make_multi30k(source: Path, output: Path) -> None:
    def read(name: str) -> list[str]:
        return gzip.decompress((source / f"{name}.gz").read_bytes()).decode().split("\n")[:-1]

    for language in ("de", "en"):
        write_lines(output / f"train.{language}", read(f"train.{language}")[:PAIRS])
        write_lines(output / f"valid.{language}", read(f"val.{language}")[:200])
        write_lines(output / f"test.{language}", read(f"test_2016_flickr.{language}"))
    write_lines(output / "monolingual.en", read("train.en")[PAIRS:][:MONOLINGUAL_LINES])


if __name__ == "__main__":
    corpora = Path(sys.argv[1]) if sys.argv[1:] else HERE.parents[2] / "shared" / "data"
    (HERE / "data").mkdir(exist_ok=True)
    make_banking77(corpora / "banking77", HERE / "data")
    make_multi30k(corpora / "multi30k", HERE / "data")
