"""What `redact` finds in presidio-synth, its false alarms in clean corpora, and its speed.

python benchmarks/redaction.py --data DATA
"""

import argparse
import csv
import gzip
import json
import time
from collections import Counter
from pathlib import Path

import pyarrow as pa

from corpusmill.transforms.redact.transform import Redact

KINDS = {
    "EMAIL_ADDRESS": "email",
    "IBAN_CODE": "iban",
    "IP_ADDRESS": "ip",
    "CREDIT_CARD": "card",
    "PHONE_NUMBER": "phone",
}


def report_recall(records: list[dict]) -> None:
    """An item counts as found if one marker of its kind covers all of it."""
    total, found, others = Counter(), Counter(), Counter()
    for record in records:
        items = Redact().find(record["full_text"])
        spans = [
            (s["start_position"], s["end_position"], s["entity_type"]) for s in record["spans"]
        ]
        for start, end, name in spans:
            if kind := KINDS.get(name):
                total[kind] += 1
                found[kind] += any(
                    i.kind == kind and i.start <= start < end <= i.end for i in items
                )
        for item in items:
            touched = [name for start, end, name in spans if start < item.end and item.start < end]
            if KINDS.keys().isdisjoint(touched):
                others[touched[0] if touched else "unlabelled"] += 1
    for kind in KINDS.values():
        print(f"{kind}: {found[kind]} of {total[kind]}")
    print(f"Markers on other text: {dict(others)}")


def report_changes(name: str, texts: list[str]) -> None:
    rows = pa.table({"text": texts})
    start = time.process_time()
    _, changed = Redact().redact_rows(rows)
    speed = len(texts) / (time.process_time() - start)
    print(f"{name}: {len(changed):,} of {len(texts):,} rows changed, {speed:,.0f} a CPU-second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    synth = data / "presidio-synth" / "synth_dataset_v2.json.gz"
    records = json.loads(gzip.decompress(synth.read_bytes()))
    report_recall(records)
    report_changes("presidio-synth", [record["full_text"] for record in records])
    files = sorted((data / "multi30k").glob("*.gz"))
    lines = [line for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
    report_changes("Multi30k", [line.decode() for line in lines])
    questions = []
    for name in ("train.csv", "test.csv"):
        with (data / "banking77" / name).open(encoding="utf-8", newline="") as file:
            questions += [row["text"] for row in csv.DictReader(file)]
    report_changes("Banking77", questions)


if __name__ == "__main__":
    main()
