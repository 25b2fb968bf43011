"""Arrow tables of documents' metadata, whose fields may have another type in each source, file or batch."""

import functools
import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

PROVENANCE = ("source", "file", "row")  # the columns that come before the kept fields


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """The type that holds the values of both: a wider number, say, and failing that text."""
    if one == other or pa.types.is_null(other):
        return one
    try:
        both = pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive")
    except pa.ArrowException:
        return pa.large_string()
    return both[0].type


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All the columns, in the order in which they first appear."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for name, kind in zip(schema.names, schema.types, strict=True):
            types[name] = common_type(types.get(name, kind), kind)
    return pa.schema(types)


def as_text(column: pa.Array) -> pa.Array:
    """Lists and objects become JSON."""
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        dump = functools.partial(json.dumps, ensure_ascii=False, default=str)
        return pa.array([each if each is None else dump(each) for each in column.to_pylist()], "large_string")


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A column that the table lacks is null. One whose values would change in the new type becomes text."""

    def column(name: str, kind: pa.DataType) -> pa.ChunkedArray:
        if name not in table.schema.names:
            return pa.nulls(len(table), kind)
        try:
            return table[name].cast(kind)
        except pa.ArrowException:  # such as a 64-bit id among floats
            return as_text(table[name])

    return (
        table if table.schema == schema else pa.table({each.name: column(each.name, each.type) for each in schema})
    )


def join(tables: list[pa.Table]) -> pa.Table:
    while any(table.schema != tables[0].schema for table in tables):
        schema = common_schema(table.schema for table in tables)
        tables = [conform(table, schema) for table in tables]
    return pa.concat_tables(tables)


def repeated(text: str, count: int) -> pa.Array:
    data = text.encode(errors="backslashreplace")  # A file's name need not be UTF-8.
    offsets = np.arange(count + 1, dtype=np.int64) * len(data)
    return pa.Array.from_buffers(
        pa.large_string(), count, [None, pa.py_buffer(offsets), pa.py_buffer(data * count)]
    )
