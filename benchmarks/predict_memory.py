"""The peak memory of `corpusmill predict` on tables of several sizes, in each output format.

python benchmarks/predict_memory.py MODEL [--rows 100000 1000000] [--formats csv parquet]

MODEL takes one `text`. With `--every N`, only each Nth row has a text, to save the model's time.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORDS = ["my", "old", "red", "big", "dog", "plum", "saw", "was", "here", "the"]


def write_table(path: Path, rows: int, every: int) -> None:
    draw = random.Random(0)
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["id", "text", "note"])
        for number in range(rows):
            text = "" if number % every else " ".join(draw.choices(WORDS, k=5))
            writer.writerow([f"{number:09}", text, draw.randbytes(40).hex()])


def peak_megabytes(command: list[str]) -> float:
    _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", default=["csv", "jsonl", "parquet", "xlsx"])
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "in.csv")
        for rows in arguments.rows:
            write_table(table, rows, arguments.every)
            for extension in arguments.formats:
                command = [sys.executable, "-m", "corpusmill.cli", "predict", arguments.model]
                start = time.monotonic()
                peak = peak_megabytes([*command, str(table), f"--output={folder}/out.{extension}"])
                seconds = time.monotonic() - start
                print(f"{rows:>9,} rows  {extension:8}{peak:6.0f} MB{seconds:6.0f} s", flush=True)


if __name__ == "__main__":
    main()
