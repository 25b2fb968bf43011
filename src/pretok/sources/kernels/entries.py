"""The kernels that Python calls, as C functions."""

from numba import types

from pretok.compiled.memory import Array, BufferType, StateType
from pretok.sources.kernels import TABLE, delimited, json_lines, parquet, snappy, utf8

INTEGER, BYTES, LONGS = types.int64, BufferType(1), BufferType(8)


def count_lines(text: Array, size: int, spare: Array) -> int:
    """The line feeds in a text, or -1 if it is not UTF-8."""
    start = size & 0  # not a literal, for which Numba would compile once more
    return (
        delimited.count_byte(text, start, size, delimited.NEWLINE) if utf8.is_utf8(text, start, size, spare) else -1
    )


SIGNATURES = {
    count_lines: (BYTES, INTEGER, BYTES),
    delimited.csv_texts: (BYTES, INTEGER, StateType("table", TABLE), BYTES, LONGS, LONGS, LONGS),
    json_lines.json_texts: (BYTES, INTEGER, BYTES, LONGS, BYTES, LONGS, LONGS, LONGS),
    parquet.join_plain: (BYTES, LONGS),
    parquet.unpack_runs: (BYTES, INTEGER, LONGS),
    snappy.unsnap: (BYTES, BYTES, BYTES, LONGS),
    utf8.are_utf8: (BYTES, LONGS, BYTES),
}
