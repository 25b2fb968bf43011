"""A column of text straight from Parquet's pages, in less than half of pyarrow's time.

A page is decompressed once and becomes batches where it lies. Whatever is rare or damaged is left to pyarrow.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.documents import Offsets, Texts, offsets_of, steps, take
from pretok.sources.files import BATCH_BYTES
from pretok.sources.kernels import KERNELS, PADDING, joined, padded
from pretok.sources.readers.parquet_pages import (
    DATA,
    DATA_V2,
    DICTIONARY,
    PLAIN,
    STREAMABLE,
    Page,
    byte_range,
    pages_of,
    unsnap,
)

PLAIN_DICTIONARY, RUNS, RUNS_DICTIONARY = 2, 3, 8  # encodings
MOST_VALUES = 1 << 21  # in a page
SHARED_PAGE = 32 << 20  # Batches of a larger page are copies, so that it is gone when the next is read.
Bytes = NDArray[np.uint8]


class Unusual(Exception):
    """pyarrow must read the rest of the column, or say what is wrong with it."""


def _expect(condition: Any) -> None:
    if not condition:
        raise Unusual


def texts_in(file: Any, chunk: Any, column: Any) -> Iterator[Texts]:
    """One column of one row group, BATCH_BYTES at a time. A null becomes an empty text."""
    _expect(chunk.physical_type == "BYTE_ARRAY" and chunk.compression in STREAMABLE)
    dictionary = None
    for page in pages_of(file, chunk):
        _expect(_is_sound(page) and page.values <= MOST_VALUES and page.stop <= byte_range(chunk)[1])
        _expect(page.encoding in (PLAIN, PLAIN_DICTIONARY, RUNS_DICTIONARY) and not page.is_huge)
        if page.kind == DICTIONARY:
            _expect(dictionary is None and page.details.get(2) in (PLAIN, PLAIN_DICTIONARY))
            dictionary = _plain(_contents(file, page, chunk.compression)[1], page.values)
        else:
            yield from _data_page(file, page, chunk.compression, column.max_definition_level, dictionary)


def _is_sound(page: Page) -> bool:
    """Whether a header has the numbers that its kind must have, and nothing unknown beside them."""
    count = {DATA: 4, DICTIONARY: 2, DATA_V2: 6}.get(page.kind, 0)
    numbers = {key for key, value in page.details.items() if type(value) is int and value >= 0}
    return bool(count) and numbers == {*range(1, count + 1)} and page.header.keys() <= {1, 2, 3, 4, 5 + page.kind}


def _data_page(file: Any, page: Page, codec: str, depth: int, dictionary: Texts | None) -> Iterator[Texts]:
    """A row has a value if its definition level is the column's depth."""
    levels, data = _contents(file, page, codec)
    if depth and page.kind == DATA:
        stop = 4 + int.from_bytes(data[:4].data, "little")
        _expect(page.details.get(3) == RUNS and stop <= len(data))
        levels, data = data[4:stop], data[stop:]
    present = _runs(levels, depth.bit_length(), page.values) if depth else np.zeros(page.values, np.int64)
    _expect(present.max(initial=0) <= depth)
    count = int(np.count_nonzero(present := present == depth))
    _expect(page.kind == DATA or page.details[2] == page.values - count)
    if page.encoding == PLAIN or not count:
        values, indices = _plain(data, count), None
    else:
        _expect(dictionary and len(data) and data[0] <= 32)
        assert dictionary
        values, indices = dictionary, _runs(data[1:], int(data[0]), count)
        _expect(indices.max() < len(values))
        if (indices[1:] == indices[:-1] + 1).all():  # Writers start with a dictionary even if no text repeats.
            values, indices = values[indices[0] : indices[-1] + 1], None
    offsets = (
        values.offsets if indices is None else offsets_of(values.offsets[indices + 1] - values.offsets[indices])
    )
    before = offsets_of(present) if count < page.values else np.arange(count + 1)  # the values before each row
    offsets = offsets[before] if count < page.values else offsets
    for first, last in steps(offsets, BATCH_BYTES):
        texts = Texts(values.data, offsets[first : last + 1])
        if indices is not None:
            chosen = indices[before[first] : before[last]]
            yield Texts(take(values.data, values.offsets, chosen), texts.offsets - offsets[first])
        else:
            yield texts if len(texts.data) <= SHARED_PAGE else joined([texts])


def _contents(file: Any, page: Page, codec: str) -> tuple[Bytes, Bytes]:
    """What a page of the second version has outside its compressed part, and the rest."""
    details, stored = page.details, padded(page.stop - page.body)
    file.seek(page.body)
    _expect(file.readinto(stored[:-PADDING].data) == page.stop - page.body)
    _expect(4 not in page.header or page.header[4] % 2**32 == zlib.crc32(stored[:-PADDING].data))
    start, stop = (details.get(6, 0), details.get(6, 0) + details.get(5, 0)) if page.kind == DATA_V2 else (0, 0)
    _expect(0 <= start <= stop <= min(page.size, len(stored) - PADDING))
    levels, rest, size = stored[start:stop].copy(), stored[stop:-PADDING], page.size - stop
    if codec == "UNCOMPRESSED" or (page.kind == DATA_V2 and not details.get(7, True)) or not size:
        _expect(len(rest) == size or not size)
        return levels, rest[:size]
    if codec == "SNAPPY":
        head = 1 + int(np.argmax(stored[stop : stop + 5] < 128))  # It starts with its size, seven bits a byte.
        _expect(size == sum(int(byte & 127) << 7 * n for n, byte in enumerate(rest[:head])))
        _expect(unsnap(stored[stop:], head, data := padded(size), 0) == (len(rest), size))
        return levels, data[:size]
    if codec == "ZSTD":  # Only of this codec does Arrow check that it fills the buffer.
        return levels, np.frombuffer(pa.decompress(rest, size, codec), np.uint8)
    data = padded(size)
    _expect(pa.CompressedInputStream(pa.BufferReader(rest), codec).readinto(data) == size)
    return levels, data[:size]


def _plain(data: Bytes, count: int) -> Texts:
    offsets = np.empty(count + 1, np.int64)
    _expect(KERNELS.call("join_plain", data, offsets) == 0)
    return Texts(data, offsets)


def _runs(data: Bytes, width: int, count: int) -> Offsets:
    numbers = np.empty(count, np.int64)
    _expect(KERNELS.call("unpack_runs", np.append(data, np.zeros(PADDING, np.uint8)), width, numbers) == 0)
    return numbers
