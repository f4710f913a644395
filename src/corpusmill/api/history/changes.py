"""How the data and the settings of two versions differ, going by their cards and exports."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import yaml

from corpusmill.api.history.models import NamedModel
from corpusmill.models.layout import read_trained_on
from corpusmill.steps.data_changes import changed_files
from corpusmill.tracking.card_text import train_files


def data_changes(a: NamedModel, b: NamedModel, newer: NamedModel) -> dict[str, Any]:
    """From `a` to `b`. What only a model card can tell is left empty if either lacks its card."""
    inputs_a, inputs_b = read_trained_on(a.folder), read_trained_on(b.folder)
    shared = len(np.intersect1d(inputs_a, inputs_b, assume_unique=True))
    changes: dict[str, Any] = {
        "inputs": {"added": len(inputs_b) - shared, "removed": len(inputs_a) - shared},
        "classes": _class_changes(a, b, newer),
        "splits": {},
        "corpora": {},
        "files": [],
    }
    if a.card.get("data") and b.card.get("data"):
        changes["splits"] = _side_by_side(a.card["rows"], b.card["rows"])
        changes["corpora"] = _side_by_side(_corpus_rows(a), _corpus_rows(b))
        changes["files"] = [
            {"corpus": corpus, "split": split, "file": file, "a": rows_a, "b": rows_b}
            for corpus, split, file, rows_a, rows_b in changed_files(a.card["data"], b.card["data"])
        ]
    return changes


def setting_changes(a: NamedModel, b: NamedModel) -> list[dict[str, Any]] | None:
    """The recipe's keys, the models and the libraries that differ. None without both cards."""
    if not (a.recipe and b.recipe):
        return None
    values = _side_by_side(_settings(a), _settings(b))
    return [{"key": key, **pair} for key, pair in values.items() if pair["a"] != pair["b"]]


def _side_by_side(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {key: {"a": a.get(key), "b": b.get(key)} for key in {**a, **b}}


def _corpus_rows(model: NamedModel) -> dict[str, int]:
    files = train_files(yaml.safe_dump(model.card, sort_keys=False))
    return {corpus: sum(rows.values()) for corpus, rows in files.items()}


def _class_changes(a: NamedModel, b: NamedModel, newer: NamedModel) -> dict[str, Any]:
    """`renamed` goes from the older version's names to the newer's, whichever of them is `a`."""
    older = b if newer is a else a
    objective = newer.predictor.config.objective()
    old, new = older.predictor.config.objective().classes(), objective.classes()
    names = {name: objective.rename_class(name) for name in old}
    only_new = [name for name in new if name not in names.values()]
    only_old = [name for name in old if names[name] not in new]
    return {
        "added": only_new if newer is b else only_old,
        "removed": only_old if newer is b else only_new,
        "renamed": {name: now for name, now in names.items() if now != name and now in new},
    }


def _settings(model: NamedModel) -> dict[str, Any]:
    # A name such as NAME@champion may have stood for other weights.
    beside_recipe = {
        key: model.card[key]
        for key in ("base", "teacher", "generated", "warm_start", "code")
        if key in model.card
    }
    settings = dict(_flattened(model.recipe | beside_recipe))
    settings.pop("warm_start.digest", None)  # The version's number says the same.
    return settings


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        # A class that the map drops has the value null, which must not look like a missing key.
        if isinstance(value, dict) and key != "labels.map":
            yield from _flattened(value, f"{key}.")
        else:
            yield key, value
