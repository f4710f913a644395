"""How many of 100 rows that `suggest` chooses are in scope, beside sorting by lowest score.

python benchmarks/suggest_scope.py MODEL [--data FOLDER] [--in-scope FRACTION]

MODEL is a Banking77 classifier. The pool has 2,000 rows: Banking77's test rows, among rows of
CLINC150 that are about neither banking nor credit cards.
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

POOL_ROWS, CHOSEN_ROWS = 2000, 100


def other_topics(clinc: Path) -> list[str]:
    domains = json.loads((clinc / "domains.json").read_text())
    with gzip.open(clinc / "train.jsonl.gz") as file:
        rows = list(map(json.loads, file))
    about_money = {*domains["banking"], *domains["credit_cards"]}
    return [row["text"] for row in rows if row["label"] not in about_money]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default, help="has banking77 and clinc150")
    parser.add_argument("--in-scope", type=float, default=0.3, metavar="FRACTION")
    arguments = parser.parse_args()
    draw = random.Random(1)
    banking = [text for text, _ in read(arguments.data / "banking77" / "test.csv")]
    in_scope = draw.sample(banking, round(arguments.in_scope * POOL_ROWS))
    others = draw.sample(other_topics(arguments.data / "clinc150"), POOL_ROWS - len(in_scope))
    pool = in_scope + others
    with tempfile.TemporaryDirectory() as folder:
        file = write(Path(folder, "pool.csv"), [[text, ""] for text in pool])
        output = Path(folder, "suggested.csv")
        write_suggestions(arguments.model, UserFile(file), CHOSEN_ROWS, output, as_json=False)
        suggested = [text for text, *_ in read(output)]
    scores = [answer["score"] for answer in load_model(arguments.model).predict(pool)]
    lowest = [text for _, text in sorted(zip(scores, pool, strict=True))[:CHOSEN_ROWS]]
    for name, texts in (("Lowest score", lowest), ("suggest", suggested)):
        print(f"{name}: {len(set(texts) & set(in_scope))} of {CHOSEN_ROWS} in scope")


if __name__ == "__main__":
    main()
