"""The table that `keep` asks for. It is built from buffers, because `pa.array` imports pandas."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pretok.documents import Texts, offsets_of, to_arrow
from pretok.sources.fields.values import bits, plain_type, with_nulls
from pretok.tables import PROVENANCE

DEEPEST = 4  # A list within more lists than this becomes JSON text.


def stored_name(name: str, keep: Sequence[str]) -> str:
    """A field gives way to the provenance column of the same name."""
    stored = name
    while stored in PROVENANCE or (stored != name and stored in keep):
        stored += "_"
    return stored


def kept_table(rows: Sequence[int], columns: Mapping[str, Any]) -> pa.Table:
    numbers = np.arange(rows.start, rows.stop) if isinstance(rows, range) else np.array(rows, np.int64)
    arrays = {
        stored_name(name, list(columns)): _array(column) if isinstance(column, list) else column
        for name, column in columns.items()
    }
    return pa.Table.from_arrays([to_arrow(numbers), *arrays.values()], ["row", *arrays])


def _array(values: list[Any], depth: int = 0) -> pa.Array:
    """Values that no one type holds exactly become text."""
    kinds = set(map(type, values))
    if type(None) not in kinds:
        valid = np.ones(len(values), np.bool_)
    else:
        valid = np.array([value is not None for value in values])
    if not (kinds := kinds - {type(None)}):
        return pa.nulls(len(values))

    def filled(null: Any) -> list[Any]:
        return values if valid.all() else [null if value is None else value for value in values]

    if kinds == {bool}:
        array = pa.Array.from_buffers(pa.bool_(), len(values), [None, bits(np.array(filled(False)))])
    elif kinds == {int} and min(filled(0)) >= -(2**63) and max(filled(0)) < 2**63:
        array = to_arrow(np.array(filled(0), np.int64))
    elif kinds <= {int, float} and (kinds == {float} or all(abs(n) <= 2**53 for n in values if type(n) is int)):
        array = to_arrow(np.array(filled(0), np.float64))
    elif kinds == {list} and depth < DEEPEST:
        offsets = offsets_of(np.array(list(map(len, lists := filled([])))))
        items = _array([item for each in lists for item in each], depth + 1)
        array = pa.LargeListArray.from_arrays(to_arrow(offsets), items)
    elif len(kinds) == 1 and not kinds & {str, int, list, dict} and (typed := _by_arrow(values)):
        return typed
    else:
        strings = filled("") if kinds == {str} else list(map(_as_text, filled("")))
        array = _texts(strings).to_arrow(pa.large_string())
    return with_nulls(array, valid)


def _texts(strings: list[str]) -> Texts:
    if not (whole := "".join(strings)).isascii():
        return Texts.from_strings(strings)
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))  # Ids and URLs take half the time this way.
    return Texts(np.frombuffer(whole.encode(), np.uint8), offsets_of(lengths))


def _by_arrow(values: list[Any]) -> pa.Array | None:
    """Dates, bytes and the like, which only an IterableDataset gives."""
    try:
        array = pa.array(values)
    except pa.ArrowException:
        return None
    return array.cast(plain_type(array.type))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
