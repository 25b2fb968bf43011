"""Arrow files, and the record batches that they and Parquet give."""

import functools
import io
import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from pretok.config import Source
from pretok.documents import Texts, holds_text
from pretok.sources.files import BATCH_BYTES, BadFile, Batch, File, Span, no_field
from pretok.sources.streams import REMOTE_READ, open_file

MOST_ROWS = 1 << 15
CHAT_ROWS = 512
FILE_MAGIC = b"ARROW1"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def field_path(schema: pa.Schema, field: str, chat: bool) -> list[str]:
    """The names that lead to a field, which must be of a type that can hold what is wanted."""
    path, kind = [field] if field in schema.names else field.split("."), pa.struct(schema)
    for name in path:
        names = [child.name for child in kind] if pa.types.is_struct(kind) else []
        if name not in names:
            raise BadFile(no_field(field, names or schema.names))
        if names.count(name) > 1:
            raise BadFile(f"several fields are named {field!r}")
        kind = kind[name].type
    listed = hasattr(kind, "value_field")
    if chat and not (listed or kind == pa.null()):
        raise BadFile(f"{field!r} holds {kind}, not lists of messages")
    if not chat and not holds_text(kind):
        raise BadFile(
            f"{field!r} holds {kind}, not text" + ("; for conversations, set `chat: true`" if listed else "")
        )
    return path


def wanted_columns(schema: pa.Schema, field: str, chat: bool) -> list[str]:
    """The columns that `to_batches` needs, with dots between nested names."""
    return [".".join(field_path(schema, field, chat))]


def to_batches(tables: Iterable[tuple[pa.RecordBatch, float]], field: str, chat: bool) -> Iterator[Batch]:
    """Batches of at most BATCH_BYTES, from record batches and the stored bytes of each."""
    done, schema = 0, None
    for table, stored in tables:
        if table.schema != schema:
            path = field_path(schema := table.schema, field, chat)
        column = table.column(path[0])
        for name in path[1:]:
            column = column.flatten()[column.type.get_field_index(name)]
        # Casting a dictionary or a view copies its text, so that happens a few rows at a time.
        rows = CHAT_ROWS if chat else 256 if pa.types.is_dictionary(column.type) else MOST_ROWS
        for start in range(0, len(column), rows):
            some = column.slice(start, rows)
            pieces: Iterable[Any] = [some.to_pylist()] if chat else Texts.from_arrow(some).steps(BATCH_BYTES)
            for values in pieces:
                places = range(done + 1, (done := done + len(values)) + 1)
                yield Batch(values, places, done, stored * len(values) / len(column))


class _ArrowFile:
    """The record batches of a local IPC file or stream, by number. A worker asks for them in order."""

    def __init__(self, file: File) -> None:
        with open(file.url, "rb") as opened:
            self.memory = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        self.buffer = pa.py_buffer(self.memory)
        self.is_stream = self.memory[: len(FILE_MAGIC)] != FILE_MAGIC
        self.reader = (pa.ipc.open_stream if self.is_stream else pa.ipc.open_file)(self.buffer)
        self.number, self.batch = -1, None
        if not self.is_stream:
            self.count = self.reader.num_record_batches
            return
        stream, self.count = pa.BufferReader(self.buffer), 0
        for message in pa.ipc.MessageReader.open_stream(stream):
            self.count += message.type == "record batch"
            self.release()
        _check_stream_end(self.memory[-len(END_OF_STREAM) :], file.size - stream.tell())

    def get(self, number: int) -> pa.RecordBatch:
        if self.is_stream and number < self.number:
            self.reader, self.number = pa.ipc.open_stream(self.buffer), -1
        while self.number != number:
            self.release()
            self.batch = self.reader.read_next_batch() if self.is_stream else self.reader.get_batch(number)
            self.number = self.number + 1 if self.is_stream else number
        return self.batch

    def release(self) -> None:
        """Pages that have been read would otherwise count as this process's memory."""
        if hasattr(self.memory, "madvise"):
            self.memory.madvise(mmap.MADV_DONTNEED)


_arrow_file = functools.lru_cache(maxsize=1)(_ArrowFile)


def _check_stream_end(last_bytes: bytes, unread: int) -> None:
    if last_bytes != END_OF_STREAM:  # Arrow itself takes a stream that is cut between batches for a shorter one.
        raise BadFile("the Arrow stream has no end marker: it is cut short, or its writer was never closed")
    if unread:
        raise BadFile(f"corrupt: {unread} bytes follow the end of the Arrow stream")


def read_arrow(span: Span, source: Source, chat: bool) -> Iterator[Batch]:
    file, field = span.file, str(source.field)

    def checked(table: pa.RecordBatch) -> pa.RecordBatch:
        """Offsets come straight from the file, and the kernels trust them."""
        column = table.select(field_path(table.schema, field, chat)[:1])
        column.validate()
        return column

    def local() -> Iterator[tuple[pa.RecordBatch, float]]:
        with open_file(file):
            arrow = _arrow_file(file)
            field_path(arrow.reader.schema, field, chat)
            # The span takes its share of the batches, and of the rows of a batch that it shares.
            start, stop = span.start * arrow.count, span.end * arrow.count
            for number in range(start // file.size, -(-stop // file.size)):
                table = arrow.get(number)
                first, last = (min(max(at - number * file.size, 0), file.size) for at in (start, stop))
                rows = table[len(table) * first // file.size : len(table) * last // file.size]
                yield checked(rows), (last - first) / arrow.count
            arrow.release()

    def remote() -> Iterator[tuple[pa.RecordBatch, float]]:
        with open_file(file) as unbuffered:
            opened = io.BufferedReader(unbuffered, REMOTE_READ)
            is_stream = opened.read(len(FILE_MAGIC)) != FILE_MAGIC
            opened.seek(0)
            if not is_stream:
                reader = pa.ipc.open_file(opened)
                count = reader.num_record_batches
                yield from ((checked(reader.get_batch(number)), file.size / count) for number in range(count))
                return
            yield from ((checked(table), table.nbytes) for table in pa.ipc.open_stream(opened))
            unread = file.size - opened.tell()
            opened.seek(file.size - len(END_OF_STREAM))
            _check_stream_end(opened.read(), unread)

    return to_batches(remote() if file.is_remote else local(), field, chat)
