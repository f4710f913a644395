"""Converting the values in a file to the Arrow type of each role."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.converting.cells import parse_cell, refuse_broken_list
from corpusmill.corpora.opening.lines import MAX_ROW_CHARACTERS, ROW_TOO_LONG
from corpusmill.corpora.reader import Values

STRINGS = pa.list_(pa.string())
ANSWERS = pa.list_(pa.struct([("text", pa.string()), ("start", pa.int32())]))
_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class RowError(Exception):
    """An error in the row at `index` of a batch."""

    def __init__(self, index: int, problem: str, role: str | None = None) -> None:
        super().__init__(problem)
        self.index = index
        self.role = role


def as_list(values: Values) -> list[Any]:
    if isinstance(values, pa.Array):
        return list(values.to_pylist(maps_as_pydicts="lossy"))
    return list(values)


def is_blank(values: pa.Array) -> pa.Array:
    if values.type != pa.string():
        return pc.equal(pc.list_value_length(values), 0).fill_null(True)
    return pc.or_(pc.equal(pc.binary_length(values), 0), pc.utf8_is_space(values))


def as_text(value: Any) -> str:
    """A single value as text; a number as its shortest text."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float():
            return "" if math.isnan(value) else repr(float(value)).removesuffix(".0")
        case bytes():
            return value.decode()
        case list() | dict():
            raise ValueError(
                f"holds {value!r:.120} where one text is needed. Point `columns` inside it with "
                "a dotted path, such as `name.key` or `name.0`."
            )
    return str(value)


def converted(
    name: str, kind: pa.DataType, convert: Callable[..., Any], *columns: Values
) -> pa.Array:
    """Apply `convert` to each row. The message of its ValueError is put after the column's name."""
    results: list[Any] = []
    try:
        for row in zip(*map(as_list, columns), strict=True):
            results.append(convert(*row))
    except UnicodeDecodeError:
        problem = f"'{name}' is not UTF-8 text. Correct the row, or convert the column to text."
        raise RowError(len(results), problem) from None
    except ValueError as error:
        raise RowError(len(results), f"'{name}' {error}", name) from None
    try:
        return pa.array(results, kind)
    except UnicodeEncodeError as error:
        broken = repr(error.object)[1:-1]
        index = next((index for index, row in enumerate(results) if broken in repr(row)), 0)
        raise RowError(
            index,
            f"'{name}' holds half of a surrogate pair, {error.object[error.start]!a}, as when an "
            "emoji is cut in two. Remove it.",
        ) from None


def texts(values: Values, name: str) -> pa.Array:
    array = None
    if not isinstance(values, pa.Array):
        if set(map(type, values)) == {str}:
            with suppress(UnicodeEncodeError):
                array = pa.array(values, pa.string())
    elif values.type in _STRING_TYPES or pa.types.is_integer(values.type):
        array = values.cast(pa.string())
    elif values.type == pa.float32():
        # Through a Python float, 0.1 would come out as 0.10000000149011612.
        array = pc.if_else(pc.is_nan(values), "", values.cast(pa.string()))
    if array is None:
        array = converted(name, pa.string(), as_text, values)
    if array.nbytes > MAX_ROW_CHARACTERS:
        index = pc.index(pc.greater(pc.utf8_length(array), MAX_ROW_CHARACTERS), True).as_py()
        if index >= 0:
            raise RowError(index, f"{ROW_TOO_LONG} Split it.")
    return array.fill_null("") if array.null_count else array


def feature_list(value: Any) -> list[str]:
    if isinstance(streams := _parse_words(value), list):
        return [as_text(stream) for stream in streams]
    return [stream] if (stream := as_text(value)) else []


def word_list(value: Any) -> list[str]:
    words = _parse_words(value)
    return [as_text(word) for word in words] if isinstance(words, list) else as_text(value).split()


def tag_list(value: Any) -> list[str]:
    """Unlike words, tags never just happen to look like a list."""
    tags = _parse_words(value)
    refuse_broken_list(tags)
    return word_list(tags if isinstance(tags, list) else value)


def _parse_words(value: Any) -> Any:
    # "[ 1 ]" is three tokens. numpy pads only on the left, as in "[ 1 10]".
    is_spaced = isinstance(value, str) and value.startswith("[ ") and value.endswith(" ]")
    return value if is_spaced else parse_cell(value)


def answer_list(value: Any, context: str) -> list[dict[str, Any]]:
    # An answer such as "[1]" is a span of its context, not a list.
    if not (isinstance(value, str) and value in context):
        value = parse_cell(value)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        starts = value.get("answer_start", value.get("start")) or [None] * len(value["text"])
        if not isinstance(starts, list) or len(starts) != len(value["text"]):
            raise ValueError("needs one `answer_start` for each `text`. Correct the row.")
        value = [{"text": t, "start": s} for t, s in zip(value["text"], starts, strict=True)]
    items = value if isinstance(value, list) else [value]
    return [answer for item in items if (answer := _answer(item, context))]


def _answer(value: Any, context: str) -> dict[str, Any] | None:
    start = None
    if isinstance(value, dict):
        value = _with_text_of_span(value, context)
        if "text" not in value:
            raise ValueError(f"holds {value!r:.120}. An answer needs a `text`.")
        value, start = value["text"], value.get("answer_start", value.get("start"))
    text = as_text(value)
    if not text.strip() or not context.strip():
        return None
    if text not in context and (with_lf := text.replace("\r\n", "\n")) in context:
        text = with_lf
    if text not in context:
        raise ValueError(
            f"holds {text!r:.120}, which is not in the context. Copy it from there exactly, "
            "or leave it empty for a question without an answer."
        )
    offset = str(context.find(text)) if start is None else as_text(start)
    if offset.isdecimal() and not context.startswith(text, int(offset)):
        # A table's reader turns a CRLF into LF, but the offset may count it as two characters.
        before = context.replace("\n", "\r\n")[: int(offset)].replace("\r\n", "\n")
        if context.startswith(text, len(before)):
            offset = str(len(before))
    if not (offset.isdecimal() and context.startswith(text, int(offset))):
        raise ValueError(
            f"says that {text!r:.120} starts at character {offset}, but the context first has it "
            f"at {context.find(text)}. Correct `answer_start`, or leave it out."
        )
    return {"text": text, "start": int(offset)}


def _with_text_of_span(answer: dict[str, Any], context: str) -> dict[str, Any]:
    """Label Studio may leave out a span's text, and writes a line break in it as `\\n`."""
    match answer:
        case {"start": int(start), "end": int(end)} if 0 <= start < end <= len(context):
            span = context[start:end]
            if answer.get("text") in (None, span.replace("\n", "\\n")):
                return {**answer, "text": span}
    return answer
