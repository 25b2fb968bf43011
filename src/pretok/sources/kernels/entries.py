"""The kernels that Python calls, as C functions."""

from numba import types

from pretok.compiled.memory import Array, BufferType, StateType
from pretok.sources.kernels import TABLE, delimited, json_lines, parquet, snappy, utf8

INTEGER, BYTES, LONGS = types.int64, BufferType(1), BufferType(8)


def count_byte(text: Array, size: int, byte: int) -> int:
    return delimited.count_byte(text, 0, size, byte)


SIGNATURES = {
    count_byte: (BYTES, INTEGER, INTEGER),
    delimited.csv_texts: (BYTES, INTEGER, StateType("table", TABLE), BYTES, LONGS, LONGS, LONGS),
    json_lines.json_texts: (BYTES, INTEGER, BYTES, LONGS, BYTES, LONGS, LONGS),
    parquet.join_plain: (BYTES, LONGS),
    parquet.unpack_runs: (BYTES, INTEGER, LONGS),
    snappy.unsnap: (BYTES, BYTES, BYTES, LONGS),
    utf8.are_utf8: (BYTES, LONGS, BYTES),
}
