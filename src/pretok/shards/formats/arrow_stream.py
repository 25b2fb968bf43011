"""Where the record batches and their buffers lie in an Arrow IPC stream, so that they can be fetched by range."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.fs.arrays import RemoteArray

END_BYTES = 8  # the marker that ends a stream
HEADER_BYTES = 1024  # No message of ours has a longer header.
# The numbers of some fields in Arrow's Message.fbs.
MESSAGE_HEADER, MESSAGE_BODY_LENGTH, BATCH_NODES = 2, 3, 1


def _padded(size: int) -> int:
    return -(-size // 8) * 8


def list_columns(stream: RemoteArray, end: int, rows: int, columns: Sequence[tuple[Any, int]]) -> list[Any]:
    """The bytes of each column of the batch that ends at byte `end`, given each one's dtype and number of values.

    A column of lists without nulls is its offsets and then its values, each padded to 8 bytes.
    """
    found = []
    for dtype, count in reversed(columns):
        start = end - _padded(count * np.dtype(dtype).itemsize) - _padded(4 * (rows + 1))
        found.append(stream[start:end])
        end = start
    return found[::-1]


def offsets_and_values(column: Any, rows: int, dtype: Any, count: int) -> tuple[Any, Any]:
    return column.view(np.int32)[: rows + 1], column[_padded(4 * (rows + 1)) :].view(dtype)[:count]


def _follow(header: bytes, at: int) -> int:
    return at + int(struct.unpack_from("<I", header, at)[0])


def _field(header: bytes, table: int, number: int) -> int:
    """Where a field of a FlatBuffers table lies."""
    vtable = table - struct.unpack_from("<i", header, table)[0]
    return table + int(struct.unpack_from("<H", header, vtable + 4 + 2 * number)[0])


def walk(stream: RemoteArray | NDArray[np.uint8]) -> Iterator[tuple[int, list[int]]]:
    """Where each batch ends, and the lengths of its arrays: for each column, its rows and then its values.

    Remotely this takes a request for each batch, because only a batch's header tells where the next one starts.
    """
    at = 0
    while at < len(stream) - END_BYTES:
        start, is_schema = stream[at : at + HEADER_BYTES], at == 0
        header = (start.cached() if isinstance(start, RemoteArray) else start).tobytes()
        marker, length = struct.unpack_from("<iI", header)
        if marker != -1:
            raise ValueError(f"no message starts at byte {at}")
        at += 8 + length
        if not is_schema:
            message = _follow(header, 8)
            at += struct.unpack_from("<Q", header, _field(header, message, MESSAGE_BODY_LENGTH))[0]
            batch = _follow(header, _field(header, message, MESSAGE_HEADER))
            nodes = _follow(header, _field(header, batch, BATCH_NODES))
            count = struct.unpack_from("<I", header, nodes)[0]
            yield at, list(struct.unpack_from(f"<{2 * count}q", header, nodes + 4)[::2])
