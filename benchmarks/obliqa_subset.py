"""Write the part of ObliQA on which the search figures are measured, as a BEIR folder.

python benchmarks/obliqa_subset.py DATA/obliqa FOLDER
"""

import argparse
import gzip
import json
from pathlib import Path
from typing import Any

DOCUMENTS = ("1", "19", "34")
"""The rulebooks whose passages are kept. A passage's id starts with its rulebook's number."""


def read_records(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def write_records(path: Path, records: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def write_subset(source: Path, folder: Path) -> None:
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    passages = read_records(source / "corpus.jsonl.gz")
    passages = [each for each in passages if each["_id"].split("-")[0] in DOCUMENTS]
    write_records(folder / "corpus.jsonl", passages)
    print(f"{len(passages)} passages")
    passage_ids = {each["_id"] for each in passages}
    query_ids = set()
    for split in ("train", "test"):
        header, *lines = (source / "qrels" / f"{split}.tsv").read_text().splitlines()
        # A query that also needs a passage of another rulebook is left out.
        judgements = [line.split("\t") for line in lines]
        left_out = {query for query, passage, _ in judgements if passage not in passage_ids}
        lines = [line for line in lines if line.split("\t")[0] not in left_out]
        (folder / "qrels" / f"{split}.tsv").write_text("\n".join([header, *lines, ""]))
        own = {line.split("\t")[0] for line in lines}
        print(f"{split}: {len(lines)} pairs, {len(own)} queries")
        query_ids |= own
    queries = read_records(source / "queries.jsonl.gz")
    write_records(folder / "queries.jsonl", [each for each in queries if each["_id"] in query_ids])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    write_subset(arguments.source, arguments.folder)
