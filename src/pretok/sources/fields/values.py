"""Columns in two forms: Arrow's arrays of plain types, and lists of Python's values."""

import datetime
import decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.documents import Texts, from_arrow, holds_text, to_arrow

KINDS: dict[type, str] = {
    str: "text",
    int: "a number",
    float: "a number",
    decimal.Decimal: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    datetime.date: "a date",
    datetime.datetime: "a date",
    type(None): "null",
}
PYTHONS_DATES = np.datetime64("0001-01-01"), np.datetime64("9999-12-31T23:59:59")  # Files may go beyond them.


def kind_of(value: Any) -> str:
    return KINDS.get(type(value), type(value).__name__)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for each kind of value, however it is laid out."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():
        return plain_type(kind.storage_type)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.large_string()
    if holds_text(kind) and kind != pa.null():
        return pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, plain_type(each.type)) for each in kind])
    if pa.types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    return pa.large_list(plain_type(kind.value_type)) if hasattr(kind, "value_field") else kind


def plain(column: pa.Array) -> tuple[pa.Array, list[int]]:
    """A column in its plain type, and the rows whose text is not UTF-8. These become null."""
    if "list_view<" in str(column.type):
        column = pa.array(column.to_pylist(), plain_type(column.type))  # Arrow's cast misreads a view's sizes.
    elif pa.types.is_dictionary(column.type):  # Arrow cannot take from a view, which is what Polars writes.
        column = column.dictionary.cast(plain_type(column.type)).take(column.indices)
    elif column.type.num_fields:
        column = pa.concat_arrays([column])  # A slice would bring all the values of the array that it is from.
    elif column.type == pa.string() and not column.null_count:  # A cast would import all of `pyarrow.compute`.
        column = Texts.from_arrow(column).to_arrow(pa.large_string())
    if column.type != (kind := plain_type(column.type)):
        column = column.cast(kind)
    if _is_valid(column):
        return column, []
    valid = np.array([_is_valid(pa.concat_arrays([column[row : row + 1]])) for row in range(len(column))])
    return column.take(with_nulls(to_arrow(np.arange(len(column))), valid)), np.flatnonzero(~valid).tolist()


def _is_valid(column: pa.Array) -> bool:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def with_nulls(array: pa.Array, valid: NDArray[np.bool_]) -> pa.Array:
    """For an array that has no nulls and no offset."""
    if valid.all():
        return array
    own, children = array.buffers()[1 : array.type.num_buffers], [array.values] if array.type.num_fields else None
    return pa.Array.from_buffers(array.type, len(array), [bits(valid), *own], children=children)


def to_python(column: pa.Array) -> list[Any]:
    """From a plain column. Dates become datetimes in UTC, without a zone."""
    kind, values = column.type, None
    if not len(column):
        return []
    if pa.types.is_timestamp(kind):  # Arrow's own conversion imports pandas, and needs a database of zones.
        moments = from_arrow(column, f"datetime64[{kind.unit}]")
        values = (moments if kind.unit == "ns" else moments.clip(*PYTHONS_DATES)).astype("datetime64[us]").tolist()
    elif pa.types.is_date(kind):
        return to_python(column.cast(pa.timestamp("ms")))
    elif kind == pa.large_binary():
        values = [str(text, "utf-8", "surrogateescape") for text in Texts.from_arrow(column)]
    if values is None:
        return list(column.to_pylist())
    if column.null_count:
        values = [
            value if valid else None for value, valid in zip(values, column.is_valid().to_pylist(), strict=True)
        ]
    return list(values)
