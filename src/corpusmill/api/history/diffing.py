"""`corpusmill diff`: what changed between two versions, and what that did to their answers."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from corpusmill.api.history import unseen
from corpusmill.api.history.changes import data_changes, setting_changes
from corpusmill.api.history.models import NamedModel, open_version
from corpusmill.api.history.tested_rows import tested_rows
from corpusmill.evaluation.answer_changes import class_changes, paired_scores, row_changes
from corpusmill.evaluation.labelled_rows import LabelledRows
from corpusmill.evaluation.results import comparable, count_twins, count_units
from corpusmill.evaluation.searching import in_words
from corpusmill.evaluation.user_file import UserFile
from corpusmill.objectives.common.retrieval import SEARCHED
from corpusmill.store import Store
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import without_secrets


def diff_versions(name: str, first: str, second: str, file: UserFile | None) -> dict[str, Any]:
    """What `diff --json` prints. Every change goes from `first`, or "a", to `second`, or "b"."""
    store = Store.from_environment()
    command = shlex.join(["corpusmill", "diff", name, first, second])
    hint = f"Give labelled rows that neither trained on, with `{command} --on FILE`."
    with store.in_use(f"diff {name}"), TemporaryDirectory() as scratch:
        with mlflow_failures():
            registry = ModelRegistry.existing(name, store)
            versions = [registry.named(each.removeprefix(f"{name}@")) for each in (first, second)]
            if versions[0] == versions[1]:
                raise InputError(
                    f"{first} and {second} are both version {versions[0].number} of {name}. "
                    f"`corpusmill versions {name}` lists the others."
                )
            a, b = (open_version(registry, version) for version in versions)
            newest = max(versions, key=lambda version: (version.original, version.number))
            older, newer = (a, b) if newest == versions[1] else (b, a)
            _check_comparable(older, newer)
            if file:
                rows: LabelledRows | None = unseen.read_file(file, newer, Path(scratch))
            else:
                rows = tested_rows(newest, store)
        if rows is None:
            raise InputError(
                f"The test rows of {newer.name} are gone: `corpusmill gc` keeps the data of a "
                f"recipe's last two runs, and `corpusmill forget` removes older data. {hint}"
            )
        return {
            "name": name,
            "a": versions[0].number,
            "b": versions[1].number,
            "newer": newest.number,
            "data": data_changes(a, b, newer),
            "settings": setting_changes(a, b),
            "on": without_secrets(file.location) if file else None,
            **_compare(a, b, newer, rows, hint),
        }


def _check_comparable(older: NamedModel, newer: NamedModel) -> None:
    old, new = older.predictor, newer.predictor
    if old.config.task != new.config.task:
        raise InputError(
            f"These cannot be compared: {older.name} is a model for {old.config.task}, and "
            f"{newer.name} for {new.config.task}."
        )
    if not new.objective.is_comparable(new.objective.as_rival(old.objective)):
        raise InputError(
            f"These cannot be compared: {older.name} and {newer.name} answer with different kinds "
            "of label. Score each with `corpusmill evaluate`."
        )


def _compare(
    a: NamedModel, b: NamedModel, newer: NamedModel, all_rows: LabelledRows, hint: str
) -> dict[str, Any]:
    rows, trained_on = unseen.without_training_rows(all_rows, [a, b])
    answers_a = unseen.answer(a, newer, rows)
    a.predictor.close()  # The two may not fit into memory together.
    answers_b = unseen.answer(b, newer, rows)
    results_a, results_b = comparable(answers_a, answers_b)
    if not results_a:
        raise InputError(f"No row is new to both {a.name} and {b.name}. {hint}")
    objective = newer.predictor.config.objective()
    changed = row_changes(objective, results_a, results_b)
    shown_a, shown_b = (in_words(each, rows.collections) for each in (results_a, results_b))

    def described(position: int) -> dict[str, Any]:
        answers = {"a": shown_a[position].prediction, "b": shown_b[position].prediction}
        return unseen.describe_row(shown_a[position], rows) | answers

    return {
        "test_rows": {
            "scored": len(results_a),
            "inputs": count_units(results_a),
            "near_twins": count_twins(results_a),
            "trained_on": trained_on,
            "copies": min(len(answers_a), len(answers_b)) - len(results_a),
            **({SEARCHED: sum(map(len, rows.collections.values()))} if rows.collections else {}),
        },
        "skipped": dict(rows.skipped),
        "metric": newer.deciding_metric(results_a),
        "scores": paired_scores(objective, results_a, results_b, newer.custom_metrics),
        "classes": class_changes(objective, results_a, results_b),
        **{change: list(map(described, positions)) for change, positions in changed.items()},
    }
