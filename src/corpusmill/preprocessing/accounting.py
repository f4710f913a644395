"""Where every row of a corpus went."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.config.class_names import fold
from corpusmill.data.shards import RawShard
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing.holdout import HeldOut
from corpusmill.preprocessing.masks import KEPT, OVERLAP, ShardSplit
from corpusmill.preprocessing.preparing import samples
from corpusmill.preprocessing.relabelling import MOST_LABELS, LabelCount

_SAMPLES = 3


def account_for_split(pieces: Sequence[ShardSplit], transforms: Sequence[str]) -> dict[str, Any]:
    """`arrived` less all that is dropped, merged or overlapping is `rows`."""
    steps = []
    for position, name in enumerate(transforms):
        statistics: Counter[str] = Counter()
        shown: list[dict[str, Any]] = []
        for piece in pieces:
            for own in piece.account["transforms"][position : position + 1]:
                statistics.update(own["statistics"])
                shown += [{**sample, "origin": piece.origin} for sample in own["samples"]]
        duplicates = _dropped_for(pieces, position)
        steps.append(
            {
                "name": name,
                "dropped": statistics.pop("dropped", 0) + duplicates["rows"],
                "statistics": dict(statistics),
                "samples": (shown + duplicates["samples"])[:_SAMPLES],
            }
        )
    return {
        "arrived": sum(piece.account["rows"] for piece in pieces),
        "transforms": steps,
        "overlap": _dropped_for(pieces, OVERLAP),
        "rows": _count(pieces, KEPT),
    }


def account_for_holdout(held_out: Mapping[str, Mapping[str, HeldOut]]) -> dict[str, Any]:
    """By corpus and split. `keys` and `shared` count distinct inputs, or groups."""
    return {
        corpus: {
            split: {
                "fraction": each.fraction,
                "capped": each.capped,
                "keys": len(each.draws),
                "shared": each.shared,
            }
            for split, each in splits.items()
        }
        for corpus, splits in held_out.items()
    }


def account_for_labels(
    scheme: LabelScheme | None, shards: Iterable[tuple[RawShard, Iterable[LabelCount]]]
) -> dict[str, Any]:
    """The rows of each renamed class, and the rows dropped from each split's files."""
    if scheme is None:
        return {"renamed": [], "dropped": {}}
    renamed: dict[str, dict[str, Any]] = {}
    dropped: Counter[str] = Counter()
    for shard, labels in shards:
        for label in labels:
            for old, new in scheme.renamed_in(label.value):
                first = {"old": old, "new": new, "origin": shard.origin, "line": label.line}
                first["cause"] = "spelling" if new and fold(old) == fold(new) else "labels.map"
                renamed.setdefault(old, {**first, "rows": 0})["rows"] += label.rows
            if scheme.rewrite(label.value) is None:
                dropped[shard.origin[0]] += label.rows
    return {"renamed": list(renamed.values()), "dropped": dict(dropped)}


def why_none_is_left(corpus: dict[str, Any]) -> str:
    """The causes and the cure, for a corpus whose training rows have all gone."""
    train = corpus["splits"]["train"]
    read = sum(file["rows"] for file in corpus["files"]["train"])
    unwanted = corpus["labels"]["dropped"].get("train", 0)
    lost = Counter({"were held out": read - unwanted - train["arrived"]})
    lost["were dropped by labels.map"] = unwanted
    for step in train["transforms"]:
        lost[f"were dropped by {step['name']}"] += step["dropped"]
    lost["also stand in valid or test"] = overlap = train["overlap"]["rows"]
    causes = ", ".join(f"{count:,} {cause}" for cause, count in (+lost).items())
    hint = "Loosen the filters."
    if not train["arrived"]:
        hint = "Keep a class." if unwanted == read else "Add rows, or set `holdout: false`."
    if overlap:
        hint = "Give it other files, or set `checks.remove_overlap: false`."
    return f"of {read:,} rows, {causes}. {hint}"


def first_labels(pieces: Sequence[ShardSplit]) -> list[dict[str, Any]]:
    """Each distinct label of each split, and where it first stands."""
    first: dict[tuple[str, str], dict[str, Any]] = {}
    for piece in pieces:
        for value, _, line in piece.account["labels"] if len(first) < MOST_LABELS else ():
            first.setdefault(
                (piece.split, repr(value)),
                {
                    "value": value,
                    "split": piece.split,
                    "corpus": piece.corpus,
                    "origin": piece.origin,
                    "line": line,
                },
            )
    return list(first.values())


def _count(pieces: Sequence[ShardSplit], reason: int) -> int:
    return sum(int((piece.drop_reasons == reason).sum()) for piece in pieces)


def _dropped_for(pieces: Sequence[ShardSplit], reason: int) -> dict[str, Any]:
    shown: list[dict[str, Any]] = []
    for piece in pieces:
        positions = np.flatnonzero(piece.drop_reasons == reason)[: _SAMPLES - len(shown)]
        if len(positions):
            lines = pa.array(piece.marks("_line")[positions])
            rows = piece.rows().take(positions).append_column("_line", lines)
            shown += [{**sample, "origin": piece.origin} for sample in samples(rows)]
    return {"rows": _count(pieces, reason), "samples": shown}
