"""The `redact` transform: which columns it changes, and how it keeps their annotations right."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import field_validator

from corpusmill.data.roles import TURN_ROLES
from corpusmill.transforms import columns
from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.redact.calls import redact_conversation, redact_tools
from corpusmill.transforms.redact.items import Item, Kind, span_in_redacted, with_markers
from corpusmill.vocab.words import plain_text

# Arrow skips the rows that cannot have an item much faster than Python could.
_MAY_HAVE_ITEM = r"[@＠\p{Nd}]"
_STATISTICS = {
    "email": "e-mail addresses",
    "phone": "phone numbers",
    "card": "card numbers",
    "iban": "IBANs",
    "ip": "IP addresses",
}


class Redact(Transform):
    """Replaces e-mail addresses, phone and card numbers, IBANs and IP addresses by markers.

    Wherever it is listed, it runs before all other transforms, and on test rows too.
    """

    breaks = ()

    regions: tuple[str, ...] = ("US", "GB", "DE", "FR", "AU")
    """The countries whose phone numbers are found without a country code, as ISO 3166 codes."""

    @field_validator("regions", mode="before")
    @classmethod
    def _known_regions(cls, value: Any) -> Any:
        from phonenumbers import SUPPORTED_REGIONS

        given = value if isinstance(value, list | tuple) else [value]
        for region in given:
            if str(region).upper() not in SUPPORTED_REGIONS:
                raise ValueError(f"{region!r} is no country's code. Write one such as GB or DE.")
        return tuple(region.upper() for region in given)

    def libraries(self) -> tuple[str, ...]:
        return ("phonenumbers", "python-stdnum", "regex")

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        rows, kinds = self.redact_rows(rows)
        context.statistics.update(count_items(kinds.values()))
        return rows

    def find(self, text: str) -> list[Item]:
        # Every pipe imports this module, and only those that redact need the libraries.
        from corpusmill.transforms.redact.finding import find_items

        return find_items(text, self.regions)

    def redact_text(self, text: str) -> str:
        return with_markers(text, self.find(text))

    def redact_words(self, words: Sequence[str]) -> tuple[list[str], list[Kind]]:
        from corpusmill.transforms.redact.finding import redact_words

        return redact_words(words, self.regions)

    def redact_rows(self, rows: pa.Table) -> tuple[pa.Table, dict[int, list[Kind]]]:
        """The new rows and, by the position of each that changed, the kinds of its items."""
        kinds: dict[int, list[Kind]] = {}
        if "chosen" in rows.column_names:
            rows = self._redact_pairs_with_calls(rows, kinds)
        negatives = ["negative"] if "negative" in rows.column_names else []
        for role in (*columns.roles_with_words(rows), *negatives):
            suspects = pc.match_substring_regex(plain_text(rows, role), _MAY_HAVE_ITEM)
            positions = np.flatnonzero(columns.to_mask(suspects) | columns.have_calls(rows, role))
            annotation = {"context": "answers", "source": "features"}.get(role)
            names = [name for name in (role, annotation) if name in rows.column_names]
            cells = rows.select(names).take(positions).to_pylist()
            changed = {}
            for position, row in zip(positions.tolist(), cells, strict=True):
                if found := self._redact_role(row, role):
                    changed[position] = row
                    kinds.setdefault(position, []).extend(found)
            rows = _with_cells(rows, changed)
        if "tools" in rows.column_names:
            rows = self._redact_tools(rows, kinds)
        return rows, kinds

    def _redact_pairs_with_calls(self, rows: pa.Table, kinds: dict[int, list[Kind]]) -> pa.Table:
        """A prompt and its two answers are one conversation, in which a number may recur."""
        roles = [role for role in TURN_ROLES if role in rows.column_names]
        positions = np.flatnonzero(np.any([columns.have_calls(rows, r) for r in roles], axis=0))
        cells, changed = rows.select(roles).take(positions).to_pylist(), {}
        for position, row in zip(positions.tolist(), cells, strict=True):
            if found := redact_conversation(list(chain(*row.values())), self.find):
                changed[position], kinds[position] = row, found
        return _with_cells(rows, changed)

    def _redact_tools(self, rows: pa.Table, kinds: dict[int, list[Kind]]) -> pa.Table:
        """Rows mostly share their tools, so each distinct text is searched once."""
        changed = {}
        for tools in filter(None, pc.unique(rows["tools"]).to_pylist()):
            redacted, found = redact_tools(tools, self.find)
            if found:
                changed[tools] = redacted, found
        cells = {}
        for position, tools in enumerate(rows["tools"].to_pylist() if changed else ()):
            if tools in changed:
                cells[position] = {"tools": changed[tools][0]}
                kinds.setdefault(position, []).extend(changed[tools][1])
        return _with_cells(rows, cells)

    def _redact_role(self, row: dict[str, Any], role: str) -> list[Kind]:
        """Change `row` in place, and return the kinds of the items."""
        if role == "tokens":
            row[role], kinds = self.redact_words(row[role])
            return kinds
        if role in TURN_ROLES and any(turn.get("tool_calls") for turn in row[role]):
            return redact_conversation(row[role], self.find)
        if role in TURN_ROLES:
            return [kind for turn in row[role] for kind in self._redact_role(turn, "content")]
        if role == "negative":
            found = [(text, self.find(text)) for text in row[role]]
            row[role] = [with_markers(text, items) for text, items in found]
            return [item.kind for _, items in found for item in items]
        if row.get("features"):
            # Each word has features, and one such as its lemma may repeat the item.
            row["features"] = [self._redact_by_word(each)[0] for each in row["features"]]
            row[role], kinds = self._redact_by_word(row[role])
            return kinds
        if not (items := self.find(row[role] or "")):
            return []
        row[role] = with_markers(row[role], items)
        for answer in row.get("answers") or ():
            span = answer["start"], answer["start"] + len(answer["text"])
            start, end = span_in_redacted(span, items)
            answer.update(start=start, text=row[role][start:end])
        return [item.kind for item in items]

    def _redact_by_word(self, text: str) -> tuple[str, list[Kind]]:
        words, kinds = self.redact_words(text.split())
        remaining = iter(words)
        return re.sub(r"\S+", lambda _: next(remaining), text), kinds


def count_items(by_row: Iterable[Sequence[Kind]]) -> Counter[str]:
    """For the data report: the rows that changed, and the items of each kind."""
    changed = [kinds for kinds in by_row if kinds]
    items = Counter(_STATISTICS[kind] for kind in chain.from_iterable(changed))
    return Counter(changed=len(changed)) + items


def _with_cells(rows: pa.Table, changed: dict[int, dict[str, Any]]) -> pa.Table:
    """`changed` has the new cells of some rows by position, all for the same columns."""
    if not changed:
        return rows
    order = np.arange(len(rows))
    order[list(changed)] = len(rows) + np.arange(len(changed))
    for name in next(iter(changed.values())):
        new = pa.array([row[name] for row in changed.values()], rows[name].type)
        column = pa.chunked_array([*rows[name].chunks, new]).take(order)
        rows = columns.with_column(rows, name, column)
    return rows
