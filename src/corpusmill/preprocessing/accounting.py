"""Counts the rows that were kept, dropped, held out or relabelled, for the data report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.prepared import IDS, shard_name
from corpusmill.data.roles import ID
from corpusmill.data.shards import RawShard, write_shard
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing.holdout import HeldOut
from corpusmill.preprocessing.masks import (
    HAS_LABEL,
    IN_MUST_PASS,
    KEPT,
    NEAR_DUPLICATE,
    NEAR_MUST_PASS,
    NEAR_OVERLAP,
    OVERLAP,
    ShardSplit,
)
from corpusmill.preprocessing.preparing import samples
from corpusmill.preprocessing.relabelling import MAX_LABELS, LabelCount
from corpusmill.transforms.similarity import MANY_DROPPED_HINT

SAMPLES = 3
_TEST_LINES = pa.schema(
    {"corpus": pa.string(), "split": pa.string(), "file": pa.int64(), "line": pa.int64()}
)


def account_for_split(shards: Sequence[ShardSplit], transforms: Sequence[str]) -> dict[str, Any]:
    """`rows` is what remains of `arrived` after dropping, merging and overlap removal."""
    steps = []
    for position, name in enumerate(transforms):
        statistics: Counter[str] = Counter()
        examples: list[dict[str, Any]] = []
        for shard in shards:
            if shard.split != "test":  # Test rows are stored untransformed.
                own = shard.stats["transforms"][position]
                statistics.update(own["statistics"])
                examples += [{**sample, "origin": shard.origin} for sample in own["samples"]]
        duplicates = _dropped_for(shards, position)
        step = {"name": name, "dropped": statistics.pop("dropped", 0) + duplicates["rows"]}
        examples += duplicates["samples"]
        step |= _if_any(shards, near=NEAR_DUPLICATE + position)
        steps.append({**step, "statistics": dict(statistics), "samples": examples[:SAMPLES]})
    return {
        "arrived": sum(shard.stats["rows"] for shard in shards),
        "transforms": steps,
        "overlap": _dropped_for(shards, OVERLAP),
        **_if_any(
            shards,
            must_pass=IN_MUST_PASS,
            near_overlap=NEAR_OVERLAP,
            near_must_pass=NEAR_MUST_PASS,
            has_label=HAS_LABEL,
        ),
        "rows": _count(shards, KEPT),
    }


def account_for_holdout(held_out: Mapping[str, Mapping[str, HeldOut]]) -> dict[str, Any]:
    """By corpus and split. `keys` and `shared` count distinct inputs, or groups."""
    report: dict[str, dict[str, Any]] = {corpus: {} for corpus in held_out}
    for corpus, splits in held_out.items():
        for split, each in splits.items():
            counts = {"keys": len(each.hashes), "shared": each.shared}
            report[corpus][split] = {"fraction": each.fraction, "capped": each.capped, **counts}
            if each.dates:
                report[corpus][split]["dates"] = each.dates
    return report


def account_for_labels(
    scheme: LabelScheme | None, shards: Iterable[tuple[RawShard, Iterable[LabelCount]]]
) -> dict[str, Any]:
    """The rows of each renamed class, and the rows dropped from each split's files."""
    if scheme is None:
        return {"renamed": [], "dropped": {}, "missing": {}}
    renamed: dict[str, dict[str, Any]] = {}
    dropped: Counter[str] = Counter()
    missing: dict[str, dict[str, Any]] = {}
    for shard, labels in shards:
        for label in labels:
            if scheme.is_missing(label.value):
                seen = {"value": label.value, **_first_row(label, shard.origin)}
                missing.setdefault(shard.origin[0], {**seen, "rows": 0})["rows"] += label.rows
                continue
            for old, new in scheme.renamed_in(label.value):
                first = {"old": old, "new": new, **_first_row(label, shard.origin)}
                first["cause"] = "spelling" if scheme.is_respelling(old, new) else "labels.map"
                renamed.setdefault(old, {**first, "rows": 0})["rows"] += label.rows
            if scheme.rewrite(label.value) is None:
                dropped[shard.origin[0]] += label.rows
    return {"renamed": list(renamed.values()), "dropped": dict(dropped), "missing": missing}


def why_none_is_left(corpus: dict[str, Any]) -> str:
    """Explain why a corpus has no training rows left, and what to do about it."""
    train = corpus["splits"]["train"]
    read = sum(file["rows"] for file in corpus["files"]["train"])
    unwanted = corpus["labels"]["dropped"].get("train", 0)
    missing = corpus["labels"]["missing"].get("train", {}).get("rows", 0)
    generated = corpus.get("generated", {}).get("dropped", {})
    lost = Counter({f"generations were {cause}": rows for cause, rows in generated.items()})
    lost["were held out"] = read - lost.total() - unwanted - missing - train["arrived"]
    lost["have no label"] = missing
    lost["were dropped by labels.map"] = unwanted
    for step in train["transforms"]:
        lost[f"were dropped by {step['name']}"] += step["dropped"]
    lost["are also in valid or test"] = overlap = train["overlap"]["rows"]
    lost["are also in promote.must_pass"] = train.get("must_pass", {}).get("rows", 0)
    lost["have a label in another corpus"] = train.get("has_label", {}).get("rows", 0)
    near = sum(train[name]["rows"] for name in ("near_overlap", "near_must_pass") if name in train)
    lost["are near a row that the model is scored on"] = near
    causes = ", ".join(f"{count:,} {cause}" for cause, count in (+lost).items())
    hint = "Loosen the filters."
    if lost["were dropped by similarity"]:
        hint = f"{MANY_DROPPED_HINT}."
    if not train["arrived"]:
        hint = (
            "Keep a class." if unwanted + missing == read else "Add rows, or set `holdout: false`."
        )
    if generated and not train["arrived"]:
        hint = "Check `generate.model`, and lower any `generate.min_score`."
    if lost["have a label in another corpus"]:
        hint = "Give it other files."
    if overlap:
        hint = "Give it other files, or set `checks.remove_overlap: false`."
    if near:
        hint = "If the rows share a template, remove it or set `checks.remove_overlap: true`."
    return f"of {read:,} rows, {causes}. {hint}"


def first_labels(shards: Sequence[ShardSplit]) -> list[dict[str, Any]]:
    """Each distinct label of each split, with the file and line of its first row."""
    first: dict[tuple[str, str], dict[str, Any]] = {}
    for shard in shards:
        if len(first) >= MAX_LABELS:
            break
        for label in starmap(LabelCount, shard.stats["labels"]):
            seen = {"value": label.value, "split": shard.split, "corpus": shard.corpus}
            first.setdefault(
                (shard.split, repr(label.value)), seen | _first_row(label, shard.origin)
            )
    return list(first.values())


def _first_row(label: LabelCount, origin: tuple[str, int]) -> dict[str, Any]:
    return {"origin": origin, "line": label.line} | ({"id": label.id} if label.id else {})


def lines_of_test_rows(shards: Sequence[ShardSplit]) -> pa.Table:
    """For each test row, in order: its corpus, its file's `origin`, its line and any id."""
    tables = [_TEST_LINES.empty_table()]
    for shard in shards:
        if shard.split == "test":
            lines = shard.metadata("_line")[shard.drop_reasons == KEPT]
            place = [pa.repeat(value, len(lines)) for value in (shard.corpus, *shard.origin)]
            table = pa.table([*place, lines], schema=_TEST_LINES)
            if (ids := shard.ids()) is not None:
                table = table.append_column("id", ids.filter(shard.drop_reasons == KEPT))
            tables.append(table)
    return pa.concat_tables(tables, promote_options="default")


def write_ids(shards: Sequence[ShardSplit], corpora: Sequence[str], folder: Path) -> None:
    """Beside each prepared shard whose file has `columns.id`, store the ids of its rows."""
    numbers: Counter[tuple[str, str]] = Counter()
    for shard in shards:
        kept = shard.drop_reasons == KEPT
        if not kept.any():
            continue
        if (ids := shard.ids()) is not None:
            number = numbers[shard.corpus, shard.split]
            name = shard_name(shard.split, corpora.index(shard.corpus), number)
            write_shard(pa.table({ID: ids.filter(kept)}), folder / IDS / name)
        numbers[shard.corpus, shard.split] += 1


def _count(shards: Sequence[ShardSplit], reason: int) -> int:
    return sum(int((shard.drop_reasons == reason).sum()) for shard in shards)


def _if_any(shards: Sequence[ShardSplit], **reasons: int) -> dict[str, Any]:
    """The dropped rows under each reason's name, without the reasons that dropped none."""
    dropped = {name: _dropped_for(shards, reason) for name, reason in reasons.items()}
    return {name: each for name, each in dropped.items() if each["rows"]}


def _dropped_for(shards: Sequence[ShardSplit], reason: int) -> dict[str, Any]:
    examples: list[dict[str, Any]] = []
    for shard in shards:
        positions = np.flatnonzero(shard.drop_reasons == reason)[: SAMPLES - len(examples)]
        for row, sample in zip(positions.tolist(), samples_at(shard, positions), strict=True):
            twin = {"resembles": shard.resembles[row]} if row in shard.resembles else {}
            examples.append(sample | twin)
    return {"rows": _count(shards, reason), "samples": examples}


def samples_at(shard: ShardSplit, positions: np.ndarray) -> list[dict[str, Any]]:
    """Some of a shard's rows, each with its place in the user's files."""
    if not len(positions):
        return []
    lines = pa.array(shard.metadata("_line")[positions])
    rows = shard.rows().take(positions).append_column("_line", lines)
    if (ids := shard.ids()) is not None:
        rows = rows.append_column(ID, ids.take(positions))
    return [{**sample, "origin": shard.origin} for sample in samples(rows)]
