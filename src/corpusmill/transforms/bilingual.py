"""What the transforms with a termbase, a dictionary or a translation memory have in common."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator

from corpusmill.transforms.base import Context, Transform, name_of
from corpusmill.transforms.columns import count_changed, each_text, rewrite_role, with_column
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError
from corpusmill.vocab.vocab import numbered_lines

FUZZY_TOKEN = "｟fuzzy｠"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def _one_token(text: str) -> str:
    if text.split() != [text]:
        raise ValueError("Write one token, without spaces.")
    return text


Token = Annotated[str, AfterValidator(_one_token)]


class PairFile(NamedTuple):
    """A file with a text and its translation on each line. As a cache key, it detects edits."""

    path: Path
    delimiter: str
    digest: str

    @classmethod
    def at(cls, path: Path, delimiter: str = "\t") -> "PairFile":
        return cls(path, delimiter, digest_file(path))


@lru_cache(8)
def read_pairs(file: PairFile) -> list[tuple[str, str]]:
    separator = "a tab" if file.delimiter == "\t" else f"'{file.delimiter}'"
    hint = f"Write each line as the source, {separator}, and the target."
    pairs = []
    lines = list(numbered_lines(file.path))
    cells = (cell for _, line in lines for cell in line.split(file.delimiter) if cell.strip())
    all_quoted = all(map(_QUOTED.fullmatch, cells))
    for number, line in lines:
        fields = [tidy(_unquoted(field, all_quoted)) for field in line.split(file.delimiter)]
        # A spreadsheet saves its empty columns and rows too.
        while fields and not fields[-1]:
            fields.pop()
        if len(fields) == 2 and fields[0]:
            pairs.append((fields[0], fields[1]))
        elif fields:
            if file.delimiter not in line:
                problem = f"this line lacks {separator}"
            elif len(fields) > 2:
                problem = f"this line has {len(fields)} columns"
            else:
                problem = "one side of this line is empty"
            raise InputError.at(file.path, number, f"{problem}. {hint}")
    if not pairs:
        raise InputError.at(file.path, None, f"this file is empty. {hint}")
    return pairs


def _unquoted(field: str, all_quoted: bool) -> str:
    """Remove the quotes that a spreadsheet puts around all cells, or one with a comma or quote."""
    quoted = _QUOTED.fullmatch(field)
    if quoted and (all_quoted or "," in quoted[1] or '"' in quoted[1]):
        return quoted[1].replace('""', '"')
    return field


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


class BilingualTransform(Transform):
    """Writes special tokens into some training rows, which are drawn anew every epoch.

    It runs at inference even if it adds nothing there, so that later transforms leave its tokens
    intact where a user has written them.
    """

    needs_roles = ("source",)
    is_random = True

    def usage_errors(self, roles: Sequence[str], earlier: Sequence[Transform]) -> list[str]:
        return super().usage_errors(roles, earlier) + [
            f"works on whole words, so it must come before '{name_of(other)}'. Move it up."
            for other in earlier
            if other.splits_words
        ]

    def _refuse_features(self, rows: pa.Table, context: Context) -> None:
        """A task allows features without every corpus having them, so the rows are checked."""
        if "features" in rows.column_names:
            raise InputError(
                f"data.{context.corpus}: The transform '{name_of(self)}' adds tokens, so the word "
                "features would no longer fit the source. Remove it, or the features."
            )

    def _separate_tokens(self, rows: pa.Table, role: str) -> pa.Table:
        """Put spaces around its tokens in the given text. Only then are they special tokens."""
        token = "|".join(map(re.escape, sorted(self.specials(role), key=len, reverse=True)))
        pattern = re.compile(f"({token})")

        def separate(text: str) -> str:
            parts = pattern.split(text)
            return text if len(parts) == 1 else " ".join(filter(None, map(str.strip, parts)))

        return rewrite_role(rows, role, each_text(separate))


def drawn_rows(rows: pa.Table, context: Context, ratio: float) -> list[int]:
    """In training, each row's index with the probability `ratio`. Otherwise all of them."""
    if context.random is None:
        return list(range(len(rows)))
    return list(map(int, np.flatnonzero(context.random.uniform() < ratio)))


def texts_of(rows: pa.Table, role: str) -> list[str]:
    if role not in rows.column_names:
        return [""] * len(rows)
    return [text or "" for text in rows[role].to_pylist()]


def with_texts(rows: pa.Table, context: Context, **texts: list[str]) -> pa.Table:
    """Replace these roles, and count the rows that change."""
    changed = rows
    for role, values in texts.items():
        changed = with_column(changed, role, pa.array(values, pa.string()))
    context.statistics["changed"] += count_changed(rows, changed)
    return changed
