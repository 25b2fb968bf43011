"""The pages of a Parquet column, which pyarrow does not show, and a way to read those too large for memory.

Writers end a page only every 1,024 values or so, and pyarrow holds a page whole: a gigabyte, for documents of 1 MB.
"""

import io
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.documents import Texts, holds_text
from pretok.sources.files import BATCH_BYTES
from pretok.sources.kernels import KERNELS, PADDING, padded

LARGEST_PAGE = 100 << 20  # A dictionary counts twice, as pyarrow copies it.
LONG_VALUE = 1 << 10
SNAPPY_GROWTH = 22  # at most, as three bytes can give 64
DATA, DICTIONARY, DATA_V2 = 0, 2, 3
PLAIN, DELTA_LENGTH, DELTA = 0, 6, 7  # encodings
STREAMABLE = ("UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "BROTLI")


class Page(NamedTuple):
    """The numbers are those of `PageHeader` in parquet.thrift."""

    start: int
    body: int  # where the header ends
    header: dict[int, Any]

    @property
    def kind(self) -> int:
        return int(self.header[1])

    @property
    def size(self) -> int:
        return int(self.header[2])

    @property
    def stop(self) -> int:
        return self.body + int(self.header[3])

    @property
    def details(self) -> dict[int, Any]:
        return dict(self.header.get(5 + self.kind, {}))

    @property
    def values(self) -> int:
        return int(self.details.get(1, 0))

    @property
    def encoding(self) -> int:
        return PLAIN if self.kind == DICTIONARY else int(self.details.get(4 if self.kind == DATA_V2 else 2, PLAIN))

    @property
    def is_huge(self) -> bool:
        return self.encoding == PLAIN and self.size * (1 + (self.kind == DICTIONARY)) > LARGEST_PAGE


def byte_range(chunk: Any) -> tuple[int, int]:
    """Where a column of a row group starts and stops."""
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return start, start + chunk.total_compressed_size


def pages_of(file: Any, chunk: Any) -> Iterator[Page]:
    (at, stop), left = byte_range(chunk), chunk.num_values
    while left > 0:
        for size in (max(1, min(1 << 10, stop - at)), max(1, min(1 << 16, stop - at)), 16 << 20):
            file.seek(at)
            try:
                header = _struct(data := io.BytesIO(file.read(size)))
                break
            except IndexError:  # Statistics make a header long.
                continue
        else:
            raise ValueError(f"the page at byte {at} has no end")
        shape = [type(header.get(key)) for key in (1, 2, 3)]
        details = header.get(5 + header[1]) if shape == [int] * 3 and header[3] >= 0 else None
        if not isinstance(details, dict) or any(isinstance(details.get(key), dict) for key in (1, 2, 4)):
            raise ValueError(f"the page at byte {at} has a damaged header")
        yield (page := Page(at, at + data.tell(), header))
        at, left = page.stop, left - page.values * (page.kind != DICTIONARY)


def _varint(data: Any) -> int:
    number = shift = 0
    while (byte := data.read(1)[0]) > 127 and shift < 63:
        number, shift = number | (byte & 127) << shift, shift + 7
    return int(number | byte << shift)


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _as_varint(number >> 7)


def _struct(data: io.BytesIO) -> dict[int, Any]:
    """As much of Thrift's compact protocol as a page's header uses."""
    fields: dict[int, Any] = {}
    key = 0
    while byte := data.read(1)[0]:
        key, kind = key + (byte >> 4) if byte >> 4 else _varint(data) >> 1, byte & 15
        if kind in (1, 2):
            fields[key] = kind == 1
        elif kind in (4, 5, 6):
            fields[key] = (number := _varint(data)) >> 1 ^ -(number & 1)
        elif kind == 8:
            data.seek(min(_varint(data), 1 << 32), io.SEEK_CUR)
        elif kind == 12:
            fields[key] = _struct(data)
        else:
            raise ValueError("a page has a damaged header")
    return fields


class LightCopy:
    """Some columns in a temporary file, each at its old offset, with the long values of huge pages set aside.

    pyarrow decodes the copy, in which such a value is a short reference, and `restored` puts the values back.
    """

    def __init__(self, size: int) -> None:
        self.file, self.aside = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self.file.truncate(size)
        self.mark = uuid.uuid4().hex.encode()

    def close(self) -> None:
        self.file.close()
        self.aside.close()

    def add(self, file: Any, chunk: Any, column: Any) -> None:
        self.file.seek(byte_range(chunk)[0])
        for page in pages_of(file, chunk):
            lighter = can_lighten(page, chunk) and self._lighten(file, page, chunk.compression, column)
            fits = lighter and len(lighter) <= page.stop - page.start
            self.file.writelines([lighter] if lighter and fits else _blocks(file, page.start, page.stop))

    def _lighten(self, file: Any, page: Page, codec: str, column: Any) -> bytes:
        details, crc = page.details, 0
        levels = details.get(5, 0) + details.get(6, 0) if page.kind == DATA_V2 else 0  # These are not compressed.
        codec = "UNCOMPRESSED" if page.kind == DATA_V2 and not details.get(7, True) else codec
        with tempfile.TemporaryFile() as stored:
            for block in _blocks(file, page.body, page.stop):
                stored.write(block)
                crc = zlib.crc32(block, crc)
            if page.header.get(4, crc) % 2**32 != crc:
                raise ValueError(f"the page at byte {page.start} does not match its checksum")
            stored.seek(0)
            prefix, start = stored.read(levels), self.aside.seek(0, io.SEEK_END)
            self.aside.writelines(_decompressed(stored, codec))
        if (stop := self.aside.tell()) - start != page.size - levels:
            raise ValueError(f"the page at byte {page.start} is not of the size that it claims")
        self.aside.seek(start)
        # In a page of the first version, each kind of level is stored as a value is.
        kept = (page.kind == DATA) * (bool(column.max_repetition_level) + bool(column.max_definition_level))
        values = bytearray()
        while (at := self.aside.tell() + 4) <= stop:
            size, kept = int.from_bytes(self.aside.read(4), "little"), kept - 1
            if at + size > stop:
                raise ValueError(f"a value overruns the page at byte {page.start}")
            value = self.aside.read(size) if kept >= 0 or size < LONG_VALUE else b"%s %d %d" % (self.mark, at, size)
            values += len(value).to_bytes(4, "little") + value
            self.aside.seek(at + size)
        body = prefix + (values if codec == "UNCOMPRESSED" else pa.compress(values, codec, asbytes=True))
        # The header keeps what pyarrow needs: numbers and flags, but no checksum or statistics.
        needed = {key: value for key, value in details.items() if not isinstance(value, dict)}
        return _as_struct({1: page.kind, 2: levels + len(values), 3: len(body), 5 + page.kind: needed}) + body

    def restored(self, table: pa.RecordBatch) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(list(map(self._restored, table.columns)), schema=table.schema)

    def _restored(self, array: pa.Array) -> pa.Array:
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(kind, self._restored(array.storage))
        if pa.types.is_struct(kind):
            children = [self._restored(array.field(n)) for n in range(kind.num_fields)]
            return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
        if pa.types.is_nested(kind):
            own, children = array.buffers()[: kind.num_buffers], [self._restored(array.values)]
            return pa.Array.from_buffers(kind, len(array), own, offset=array.offset, children=children)
        if not holds_text(kind) or kind == pa.null():
            return array
        values = [bytes(value) for value in Texts.from_arrow(array)]
        for n, value in enumerate(values):
            if value.startswith(self.mark):
                self.aside.seek(int(value.split()[1]))
                values[n] = self.aside.read(int(value.split()[2]))
        # As a string, so that the cast does not check UTF-8: that is done later, record by record.
        buffers = [array.is_valid().buffers()[1], *Texts.from_bytes(values).to_arrow().buffers()[1:]]
        return pa.Array.from_buffers(pa.large_string(), len(array), buffers).cast(kind)


def can_lighten(page: Page, chunk: Any) -> bool:
    return page.is_huge and chunk.physical_type == "BYTE_ARRAY" and chunk.compression in STREAMABLE


def _as_struct(fields: dict[int, Any]) -> bytes:
    data, last = b"", 0
    for key, value in sorted(fields.items()):
        if isinstance(value, dict):
            kind, rest = 12, _as_struct(value)
        else:
            kind, rest = (2 - value, b"") if isinstance(value, bool) else (5, _as_varint(2 * value))
        data, last = data + bytes([key - last << 4 | kind]) + rest, key
    return data + b"\0"


def _blocks(file: Any, start: int, stop: int) -> Iterator[bytes]:
    file.seek(start)
    return (file.read(min(BATCH_BYTES, stop - at)) for at in range(start, stop, BATCH_BYTES))


def _decompressed(file: Any, codec: str) -> Iterator[bytes]:
    if codec != "SNAPPY":
        stream = file if codec == "UNCOMPRESSED" else pa.CompressedInputStream(file, codec)
        yield from iter(lambda: stream.read(BATCH_BYTES), b"")
        return
    _varint(file)
    data, history = b"", b""  # A copy may refer to the text before it.
    while data := data + (more := file.read(BATCH_BYTES // 8)):
        text = padded(len(history) + SNAPPY_GROWTH * len(data))
        text[: len(history)] = np.frombuffer(history, np.uint8)
        used, size = unsnap(data + bytes(PADDING), 0, text, len(history))
        if used < 0 or not (used or more):
            raise ValueError("a page's compressed data is damaged or cut short")
        yield text[len(history) : size].tobytes()
        data, history = data[used:], text[:size][-BATCH_BYTES:].tobytes()


def unsnap(data: bytes | NDArray[np.uint8], at: int, out: NDArray[np.uint8], to: int) -> tuple[int, int]:
    """Decode Snappy from and to a place in two padded buffers. Returns where that stopped; -1 if it is invalid."""
    places = np.array([at, to])
    failed = KERNELS.call("unsnap", data, out, np.empty(2048, np.uint8), places)
    return failed or int(places[0]), int(places[1])
