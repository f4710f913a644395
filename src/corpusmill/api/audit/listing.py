"""The table of suspect rows, as a person reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from corpusmill.api.audit.doubts import SUSPECT_SCORE, Doubts
from corpusmill.api.audit.examples import Examples
from corpusmill.api.audit.rows import TrainingRows
from corpusmill.api.audit.similar_classes import SimilarClasses
from corpusmill.data.roles import place

MAX_LISTED = 10_000
"""The most rows that are listed for their score, and again for a conflict."""


def column_names(examples: Examples, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    texts = ["text", "text_pair"] if any("text_pair" in row for row in rows) else ["text"]
    word = ["word", "word_number"] if examples.scheme.tags else []
    return ["id", "file", "line", *texts, *word, "label", "suggestion", "score", "note"]


class Listing:
    def __init__(
        self,
        examples: Examples,
        doubts: Doubts,
        conflicts: Mapping[int, int],
        similar: Sequence[SimilarClasses],
    ) -> None:
        """`conflicts` gives, for a row, another that has its input and a different label."""
        self._examples, self._doubts, self._conflicts = examples, doubts, conflicts
        self._scheme = examples.scheme
        self._class_names = examples.class_names()
        self._similar = [{pair.first, pair.second} for pair in similar]
        self._scores = np.zeros(len(examples.label_ids))
        np.maximum.at(self._scores, examples.spread(np.arange(len(self._scores))), doubts.scores)
        self.suspect_count = int((self._scores > SUSPECT_SCORE).sum())

    def rows(self, training: TrainingRows) -> list[dict[str, Any]]:
        """The suspect rows and those in conflict, the highest score first."""
        order = np.argsort(-self._scores, kind="stable")
        in_conflict = order[np.isin(order, list(self._conflicts))][:MAX_LISTED]
        chosen = np.union1d(order[: min(self.suspect_count, MAX_LISTED)], in_conflict)
        listed = order[np.isin(order, chosen)].tolist()
        others = [self._conflicts[row] for row in listed if row in self._conflicts]
        records = training.records([*listed, *others])
        return [self._row(row, records) for row in listed]

    def _row(self, row: int, records: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
        record, position = records[row], self._word_to_show(row)
        example = self._examples.of_row(row)[position]
        shown = {name: record[name] for name in ("id", "file", "line")}
        if self._scheme.tags:
            words = record["tokens"]
            shown |= {"text": " ".join(words), "word": words[position], "word_number": position + 1}
        else:
            shown |= {role: record[role] for role in ("text", "text_pair") if role in record}
        has = set(np.flatnonzero(self._examples.gold[example]).tolist())
        suggestion, notes = None, []
        if self._scores[row] > SUSPECT_SCORE:
            suggested = int(self._doubts.suggestions[example])
            is_multi = self._scheme.kind == "multi"
            suggestion = self._label(has ^ {suggested} if is_multi else {suggested})
            if is_multi:
                change = "Remove" if suggested in has else "Add"
                notes.append(f"{change} '{self._scheme.names[suggested]}'.")
            elif {self._class_names[number] for number in (*has, suggested)} in self._similar:
                notes.append("These two classes seem to be one.")
        if (other := self._conflicts.get(row)) is not None:
            notes.append(self._conflict_note(other, position, records[other]))
        return shown | {
            "label": self._label(has),
            "suggestion": suggestion,
            "score": round(float(self._scores[row]), 4),
            "note": " ".join(notes),
        }

    def _word_to_show(self, row: int) -> int:
        """The most doubtful word, or in a row that only conflicts, the first whose tags differ."""
        own, gold = self._examples.of_row(row), self._examples.gold
        if self._scores[row] > SUSPECT_SCORE:
            return int(self._doubts.scores[own].argmax())
        other = self._examples.of_row(self._conflicts[row])
        return int((gold[own] != gold[other]).any(1).argmax())

    def _conflict_note(self, other: int, position: int, record: Mapping[str, Any]) -> str:
        where = f"{record['file']}, {place(record['unit'], record['line'], record['id'])}"
        if self._scheme.tags:
            return f"The same words have other tags at {where}."
        classes = np.flatnonzero(self._examples.gold[self._examples.of_row(other)[position]])
        label = self._scheme.separator.join(self._scheme.names[number] for number in classes)
        return f"The same input has the label '{label}' at {where}."

    def _label(self, classes: set[int]) -> str | list[str]:
        names = [self._scheme.names[number] for number in sorted(classes)]
        return names if self._scheme.kind == "multi" else names[0]
