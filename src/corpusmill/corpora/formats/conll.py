"""CoNLL: a token on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from corpusmill.corpora.lines import MAX_ROW_CHARACTERS, ROW_TOO_LONG
from corpusmill.corpora.reader import RecordReader

_COMMENT = re.compile(r"# [^\t]*=.*|# (id|newdoc|newpar)\b.+|# newdoc|# newpar")


class ConllReader(RecordReader):
    """The first column holds the tokens and the last the tags; all can be chosen by position."""

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        self._width = 0
        for filled, run in groupby(self.lines(), key=lambda line: bool(line[1].strip())):
            if filled and (rows := list(self._token_rows(run))):
                columns = list(map(list, zip(*(cells for _, cells in rows), strict=True)))
                by_position = {str(position): column for position, column in enumerate(columns)}
                yield rows[0][0], by_position | self._named(columns)

    def _named(self, columns: list[list[str]]) -> dict[str, list[str]]:
        return {"tokens": columns[0], "tags": columns[-1]}

    def _is_token(self, line: str, starts_sentence: bool) -> bool:
        # A line that starts with "#" is as often a hashtag as a comment.
        return not (line.startswith("-DOCSTART-") or (starts_sentence and _COMMENT.fullmatch(line)))

    def _token_rows(self, run: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
        size = 0
        for number, line in run:
            if not self._is_token(line, starts_sentence=not size):
                continue
            if (size := size + len(line)) > MAX_ROW_CHARACTERS:
                raise self.fault(number, f"{ROW_TOO_LONG} Put a blank line after each sentence.")
            yield number, self._cells(number, line)

    def _cells(self, number: int, line: str) -> list[str]:
        line = line.rstrip(" \t")
        if self.options.delimiter or "\t" in line:
            cells = [cell.strip(" ") or cell for cell in line.split(self.options.delimiter or "\t")]
        else:
            cells = [cell for cell in line.split(" ") if cell]
        self._width = self._width or max(len(cells), 2)
        if len(cells) != self._width or not all(cells):
            raise self.fault(
                number,
                f"this line has {sum(map(bool, cells))} column(s), not {self._width}. "
                "Each line needs a token and its tag; if they are not separated by a tab or "
                "spaces, set `delimiter`.",
            )
        return cells


class ConlluReader(ConllReader):
    """Universal Dependencies. The tags are the universal parts of speech."""

    _COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

    def _named(self, columns: list[list[str]]) -> dict[str, list[str]]:
        if len(columns) != len(self._COLUMNS):
            raise self.fault(None, "CoNLL-U has ten columns. For others, set `format: conll`.")
        named = dict(zip(self._COLUMNS, columns, strict=True))
        return named | {"tokens": named["form"], "tags": named["upos"]}

    def _is_token(self, line: str, starts_sentence: bool) -> bool:
        # Ranges such as 1-2 and empty nodes such as 8.1 are not words.
        return not re.match(r"#|\d+[-.]\d+\t", line)
