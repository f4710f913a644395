"""How many of 100 rows that `suggest` chooses are in scope, beside sorting by lowest score.

python benchmarks/suggest_scope.py MODEL [--data FOLDER] [--clinc] [--in-scope FRACTION ...]

MODEL is a Banking77 classifier. The pool has 2,000 rows: Banking77's test rows, among rows of
CLINC150 that are about neither banking nor credit cards. With --clinc, MODEL is a CLINC150
classifier, and the pool has 1,500 of that corpus's test rows and out-of-scope rows.
"""

import argparse
import gzip
import json
import random
import tempfile
from pathlib import Path

from suggest_gain import read, write

from corpusmill import load_model
from corpusmill.cli.suggestions import write_suggestions
from corpusmill.evaluation.user_file import UserFile

CHOSEN_ROWS = 100


def read_jsonl(path: Path) -> list[dict[str, str]]:
    with gzip.open(path) as file:
        return list(map(json.loads, file))


def other_topics(clinc: Path) -> list[str]:
    domains = json.loads((clinc / "domains.json").read_text())
    rows = read_jsonl(clinc / "train.jsonl.gz")
    about_money = {*domains["banking"], *domains["credit_cards"]}
    return [row["text"] for row in rows if row["label"] not in about_money]


def compare(model: str, in_scope: list[str], others: list[str]) -> list[int]:
    """How many rows are in scope among those with the lowest score, and among those suggested."""
    pool = in_scope + others
    with tempfile.TemporaryDirectory() as folder:
        file = write(Path(folder, "pool.csv"), [[text, ""] for text in pool])
        output = Path(folder, "suggested.csv")
        write_suggestions(model, UserFile(file), CHOSEN_ROWS, output, as_json=False)
        suggested = [text for text, *_ in read(output)]
    scores = [answer["score"] for answer in load_model(model).predict(pool)]
    lowest = [text for _, text in sorted(zip(scores, pool, strict=True))[:CHOSEN_ROWS]]
    return [len(set(texts) & set(in_scope)) for texts in (lowest, suggested)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default, help="has banking77 and clinc150")
    parser.add_argument("--clinc", action="store_true")
    parser.add_argument("--in-scope", type=float, nargs="+", default=[0.3], metavar="FRACTION")
    arguments = parser.parse_args()
    clinc = arguments.data / "clinc150"
    if arguments.clinc:
        size, own = 1500, [row["text"] for row in read_jsonl(clinc / "test.jsonl.gz")]
        foreign = [row["text"] for path in sorted(clinc.glob("oos_*")) for row in read_jsonl(path)]
    else:
        size, own = 2000, [text for text, _ in read(arguments.data / "banking77" / "test.csv")]
        foreign = other_topics(clinc)
    print("| In scope | Lowest score | `suggest` |\n|--:|--:|--:|")
    for fraction in arguments.in_scope:
        draw = random.Random(1)
        in_scope = draw.sample(own, round(fraction * size))
        counts = compare(arguments.model, in_scope, draw.sample(foreign, size - len(in_scope)))
        print("| {:.0%} | {} | {} |".format(fraction, *counts), flush=True)


if __name__ == "__main__":
    main()
