"""Warnings and tables about the rows that are longer than the model's token limit."""

from collections.abc import Iterator, Mapping
from typing import Any

from corpusmill.config.sections import SPLITS
from corpusmill.data.prepared import COLLECTION
from corpusmill.report.content import Section, Table, percent, shortened, visible

_CUT_WARNING_FRACTION = 0.05

Report = Mapping[str, Any]
"""The tokenizer step's `report.json`. One that release 0.1.0 wrote has no "lengths".

"lengths" has an entry for each corpus and split. An entry with a "unit" counts chat responses.
"""


def truncation(report: Report) -> Iterator[str]:
    for entry in _entries(report):
        corpus, split, rows = entry["corpus"], entry["split"], entry["rows"]
        limit, cut = report["lengths"]["max_length"], entry.get("cut_inputs", 0)
        if cut / rows > _CUT_WARNING_FRACTION:
            texts = entry.get("inputs", "source texts" if "long_targets" in entry else "inputs")
            if split == COLLECTION:
                texts, split = "documents", "the collection"
            # A question shares its window with the context.
            room = limit // 2 if texts == "questions" else limit
            most = entry.get("limit", f"{room:,} tokens")
            yield (
                f"{percent(cut / rows)} of the {texts} of '{corpus}' are longer than {most} "
                f"in {split} ({cut:,} of {rows:,}), and are cut. {_hint(report)}."
            )
        if entry.get("long_targets") and split != "test":
            yield f"{_dropped(report, entry)} {_hint(report)}."
        elif entry.get("long_targets") and "unit" in entry:
            yield (
                f"{entry['long_targets']:,} of the {rows:,} test responses of '{corpus}' are "
                f"scored without the start of their prompt, which does not fit with them in "
                f"{limit:,} tokens. {_hint(report)}."
            )


def dropped_rows(report: Report, corpus: str, split: str) -> int:
    """The rows dropped because the target does not fit. Test rows and chats are never dropped."""
    own = (e for e in _entries(report) if (e["corpus"], e["split"]) == (corpus, split))
    return 0 if split == "test" else sum(e.get("long_targets", 0) for e in own if "unit" not in e)


def too_many_dropped(report: Report, max_dropped: float | None) -> Iterator[str]:
    for entry in _entries(report):
        fraction = entry.get("long_targets", 0) / entry["rows"]
        if entry["split"] != "train":
            continue
        if fraction == 1:
            yield f"{_dropped(report, entry)}\n{_hint(report)}."
        elif max_dropped is not None and fraction > max_dropped:
            allow = f"To train on the rest, raise `checks.max_dropped` from {max_dropped}"
            yield f"{_dropped(report, entry)}\n{_hint(report)}. {allow}."


def long_rows(report: Report) -> Section:
    note = "Counted on all rows, as the model gets them. A test row is never dropped."
    return Section("Long rows", note, long_rows_tables(report))


def long_rows_tables(report: Report) -> list[Table]:
    """One table, or none for a task that cuts no rows."""
    if not (entries := _entries(report)):
        return []
    columns = {"cut_inputs": "Rows cut", "long_targets": "Target too long"}
    if "unit" in entries[0]:
        columns = {"long_targets": "Responses too long"}
    counted = {entry["split"] for entry in entries}
    splits = [split for split in (*SPLITS, COLLECTION) if split in counted]
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for entry in entries:
        for name, title in columns.items():
            if name in entry and (name == "cut_inputs" or any(e[name] for e in entries)):
                text = f"{entry[name]:,} ({percent(entry[name] / entry['rows'])})"
                cells.setdefault((entry["corpus"], title), {})[entry["split"]] = text
    rows = [[*names, *(shown.get(split, "") for split in splits)] for names, shown in cells.items()]
    limits = [entry["limit"] for entry in entries if "limit" in entry]
    title = "Longer than " + (
        limits[0] if limits else f"{report['lengths']['max_length']:,} tokens"
    )
    header = ["Corpus", "", *map(str.title, splits)]
    return [Table(title, header, rows, range(2, len(header)))] if rows else []


def _entries(report: Report) -> list[dict[str, Any]]:
    return list(report.get("lengths", {}).get("splits", ()))


def _dropped(report: Report, entry: Mapping[str, Any]) -> str:
    count, rows = entry["long_targets"], entry["rows"]
    kind = "training" if entry["split"] == "train" else "validation"
    unit = entry.get("unit", "rows")
    what = "their target" if unit == "rows" else "each with its prompt"
    if entry.get("inputs") == "questions":
        what = "their answer with its question"
    return visible(
        f"{count:,} of the {rows:,} {kind} {unit} of '{entry['corpus']}' ({percent(count / rows)}) "
        f"are dropped because {what} is longer than {report['lengths']['max_length']:,} "
        f'tokens, such as "{shortened(entry["example"], 60)}".'
    )


def _hint(report: Report) -> str:
    max_length, limit = (report["lengths"][name] for name in ("max_length", "input_limit"))
    if limit is None:
        return "Raise `model.max_length`, or split the texts"
    if max_length < limit:
        return f"Raise `model.max_length`, to {limit:,} at most, or split the texts"
    return "Split the texts, or choose a model that takes more"
