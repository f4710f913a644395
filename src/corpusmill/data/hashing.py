"""Hashes of rows. Hold-out splits depend on them, so they must never change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest


def row_hashes(rows: pa.Table, columns: Sequence[str]) -> np.ndarray:
    """XXH3 of each row's values in `columns`, as uint64. Column names are not hashed."""
    if not rows.num_rows:
        return np.empty(0, np.uint64)
    encoded = _concatenate(*(_encode(rows[name].combine_chunks()) for name in columns))
    return np.fromiter(map(xxh3_64_intdigest, encoded.to_pylist()), np.uint64, len(encoded))


def table_hashes(rows: pa.Table) -> np.ndarray:
    """`row_hashes` over all columns."""
    return row_hashes(rows, rows.column_names)


def _encode(values: pa.Array) -> pa.Array:
    """Encode each value unambiguously: `5:hello`, `2[1:a1:b`, `-7;`, or `~` for a null."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _encode(values.dictionary_decode())
    if pa.types.is_null(kind):
        encoded = values.cast(pa.large_binary())
    elif pa.types.is_struct(kind):
        fields = (pc.struct_field(values, name) for name in sorted(field.name for field in kind))
        encoded = pc.if_else(values.is_valid(), _concatenate(*map(_encode, fields)), None)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        sizes = pc.list_value_length(values)
        offsets = np.append(0, sizes.fill_null(0).to_numpy().cumsum())
        items = pa.LargeListArray.from_arrays(offsets, _encode(values.flatten()))
        encoded = _concatenate(_digits(sizes), b"[", pc.binary_join(items, _bytes(b"")))
    elif pa.types.is_floating(kind):
        # Encode the bits, because decimal formatting can differ between library versions.
        encoded = _concatenate(_digits(values.cast(pa.float64()).view(pa.int64())), b".")
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        encoded = _concatenate(_digits(values), b";")
    else:
        data = values.cast(pa.large_binary())
        encoded = _concatenate(_digits(pc.binary_length(data)), b":", data)
    return encoded.fill_null(_bytes(b"~"))


def _bytes(value: bytes) -> pa.Scalar:
    return pa.scalar(value, pa.large_binary())


def _digits(numbers: pa.Array) -> pa.Array:
    return numbers.cast(pa.large_string()).cast(pa.large_binary())


def _concatenate(*parts: pa.Array | bytes) -> pa.Array:
    arguments = (_bytes(part) if isinstance(part, bytes) else part for part in (*parts, b""))
    return pc.binary_join_element_wise(*arguments)
