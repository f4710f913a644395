"""What the text of a query says about it: whether it is one SELECT, and how it orders its rows."""

import re
from collections.abc import Sequence

_QUOTED_OR_COMMENT = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)
      | "(?P<name>[^"]*)" | `(?P<mysql_name>[^`]*)`
      | \b[eE]'(?:[^'\\]|\\.)*' | '[^']*' | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$""",
    re.DOTALL | re.VERBOSE,
)
_READING = re.compile(r"[\s(]*(select|with|values|table)\b")
_ORDER_BY = re.compile(r"\border\s+by\b(.*?)(?:\b(?:limit|offset|fetch)\b|;|$)", re.DOTALL)
_PLAIN_TERM = re.compile(r"\s*(?:\w+\.)*(\w+)(?:\s+(?:asc|desc|nulls|first|last))*\s*")


def check_is_one_select(sql: str) -> None:
    """A second statement could end the read-only transaction."""
    code = _code(sql)
    if ";" in code.rstrip("; \t\r\n"):
        raise ValueError("Give one statement. To join two results, use UNION ALL.")
    if not _READING.match(code):
        raise ValueError("Give a query that only reads, such as `SELECT text, label FROM tickets`.")


def order_terms(sql: str) -> list[str]:
    """The terms of the query's own ORDER BY. That of a subquery or a window orders no result."""
    code, replaced = _code(sql), 1
    while replaced:
        code, replaced = re.subn(r"\([^()]*\)", " ? ", code)
    clause = _ORDER_BY.search(code)
    return clause[1].split(",") if clause else []


def positions_of(terms: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """The result's column for each term. None if a term is an expression, or is not selected."""
    known = {_as_word(name).lower(): position for position, name in enumerate(names)}
    known |= {str(position + 1): position for position in range(len(names))}
    positions = []
    for term in terms:
        plain = _PLAIN_TERM.fullmatch(term)
        if not plain or plain[1] not in known:
            return None
        positions.append(known[plain[1]])
    return positions


def _code(sql: str) -> str:
    """The query in lower case, without the comments and texts that could pass for SQL."""

    def blanked(found: re.Match[str]) -> str:
        if name := found["name"] or found["mysql_name"]:
            return _as_word(name)
        return " " if found["comment"] else " ? "

    return _QUOTED_OR_COMMENT.sub(blanked, sql).lower()


def _as_word(name: str) -> str:
    return re.sub(r"\W", "_", name)
