"""OpenNMT-py's side of data_speed.py. Runs under the Python that has OpenNMT-py installed.

Reads a job as JSON from standard input, and prints its seconds and CPU seconds, imports excluded.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import sentencepiece  # noqa: F401 - OpenNMT-py would import it on the clock
import torch
from onmt.bin import build_vocab
from onmt.transforms.bart import BARTNoising


def count(job: dict[str, Any]) -> Callable[[], object]:
    sys.argv = ["onmt_build_vocab", "-config", job["config"]]
    return lambda: build_vocab.main()


def bart(job: dict[str, Any]) -> Callable[[], object]:
    torch.set_num_threads(1)
    noise = BARTNoising(job["words"], mask_tok="<mask>", is_joiner=False, **job["options"])
    examples = [text.split(" ") for text in job["texts"]]
    return lambda: [noise.apply(tokens) for tokens in examples]


if __name__ == "__main__":
    job = json.load(sys.stdin)
    work = {"count": count, "bart": bart}[job["work"]](job)
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    print(json.dumps([time.perf_counter() - wall, sum(os.times()[:4]) - cpu]))
