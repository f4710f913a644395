"""A table's values as Python objects, as JSON and as text."""

import json
import math
import re
from base64 import b64encode
from datetime import date, time
from typing import Any

import pyarrow as pa

from corpusmill.corpora.converting.values import as_list
from corpusmill.corpora.reader import Values

_LINE_SEPARATORS = re.compile(r"[\x7f-\x9f\u2028\u2029]")


def python_values(values: Values) -> list[Any]:
    if isinstance(values, pa.Array) and values.type == pa.float32():
        # Widened directly, 0.1 would become 0.10000000149011612.
        values = values.cast(pa.string()).cast(pa.float64())
    if isinstance(values, pa.FixedSizeListArray) and values.type.value_type == pa.float32():
        values = values.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64()))
    return as_list(values)


def json_text(value: Any) -> str:
    """JSON on one line, even for readers that split at Unicode's line separators."""
    text = json.dumps(_for_json(value), ensure_ascii=False)
    return _encodable(_LINE_SEPARATORS.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def cell_text(value: Any) -> str:
    """A missing value is empty, and a list or a record is JSON."""
    plain = _for_json(value)
    if isinstance(plain, str):
        return _encodable(plain)
    return "" if plain is None else json_text(plain)


def _for_json(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return None if math.isnan(value) else str(value) if math.isinf(value) else value
        case list() | tuple():
            return list(map(_for_json, value))
        case dict():
            return {cell_text(key): _for_json(item) for key, item in value.items()}
        case date() | time():
            return value.isoformat()
        case bytes():
            return b64encode(value).decode()
    return str(value)


def _encodable(text: str) -> str:
    """Half of a surrogate pair, which JSON can hold and UTF-8 cannot, stays as its escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
