"""Writes the pairs that intents.yaml reads: a request's own intent, preferred to a random other.

python examples/preferences/make_data.py [FOLDER]

FOLDER has snips/. By default it is ../shared/data, beside the repository. The recipe does not read
valid.jsonl: score that in place of test.jsonl while you choose settings.
"""

import gzip
import json
import random
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
TRAIN_PAIRS, VALID_PAIRS, TEST_PAIRS = 128, 100, 200
ANSWERS = {
    "AddToPlaylist": "Add to a playlist",
    "BookRestaurant": "Book a restaurant",
    "GetWeather": "Get the weather",
    "PlayMusic": "Play music",
    "RateBook": "Rate a book",
    "SearchCreativeWork": "Find a work",
    "SearchScreeningEvent": "Find a screening",
}


def pairs_of(file: Path) -> list[dict[str, str]]:
    draw = random.Random(0)
    rows = [json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines()]
    draw.shuffle(rows)
    pairs = []
    for row in rows:
        chosen = ANSWERS[row["intent"]]
        rejected = draw.choice([answer for answer in ANSWERS.values() if answer != chosen])
        prompt = {"system": "Name the intent.", "prompt": row["text"]}
        pairs.append({**prompt, "chosen": chosen, "rejected": rejected})
    return pairs


if __name__ == "__main__":
    corpora = Path(sys.argv[1]) if sys.argv[1:] else HERE.parents[2] / "shared" / "data"
    train, test = (pairs_of(corpora / "snips" / f"{name}.jsonl.gz") for name in ("train", "test"))
    splits = {
        "train": train[:TRAIN_PAIRS],
        "valid": train[-VALID_PAIRS:],
        "test": test[:TEST_PAIRS],
    }
    (HERE / "data").mkdir(exist_ok=True)
    for split, pairs in splits.items():
        lines = "".join(f"{json.dumps(pair)}\n" for pair in pairs)
        (HERE / "data" / f"{split}.jsonl").write_text(lines, encoding="utf-8")
