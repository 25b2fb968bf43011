"""Arrow files, and the record batches that they and Parquet give."""

import functools
import io
import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.config import Source, Wanted
from pretok.documents import Texts, from_arrow, holds_text, offsets_of, steps
from pretok.sources.files import (
    BATCH_BYTES,
    BadFile,
    Extent,
    Fields,
    File,
    Records,
    Typing,
    no_field,
    two_fields,
    way_out,
)
from pretok.sources.streams import REMOTE_READ, open_file
from pretok.tokenizer.chat.messages import matters_beside, with_fields

MOST_ROWS = 1 << 15
CHAT_ROWS = 512
VIEW = np.dtype([("length", np.int32), ("rest", "V12")])  # an item of a string_view array
FILE_MAGIC = b"ARROW1"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def _children(kind: pa.DataType) -> list[str]:
    return [child.name for child in kind] if pa.types.is_struct(kind) else []


def _nests(kind: pa.DataType, path: list[str]) -> bool:
    return not path or (_children(kind).count(path[0]) == 1 and _nests(kind[path[0]].type, path[1:]))


def field_paths(schema: pa.Schema, field: Wanted, chat: bool) -> list[list[str]]:
    """The names that lead to a field, and for chat those that lead to each field beside it that matters."""
    if isinstance(field, tuple):
        beside = [[name] for name in schema.names if chat and matters_beside(name) and name not in field]
        return [*(_find(schema, name, False)[0] for name in field), *beside]
    path, kind, beside = _find(schema, field, chat)
    listed = hasattr(kind, "value_field")
    if chat and not (listed or holds_text(kind) or isinstance(kind, pa.JsonType)):
        raise BadFile(f"{field!r} holds {kind}, not lists of messages")
    if not chat and not holds_text(kind):
        raise BadFile(
            f"{field!r} holds {kind}, not text" + ("; for conversations, set `chat: true`" if listed else "")
        )
    return [path, *beside]


def column_paths(schema: pa.Schema, source: Source) -> dict[str, list[str]]:
    return {name: _find(schema, name, False, way_out(source, name))[0] for name in source.columns}


def needed_paths(schema: pa.Schema, source: Source, chat: bool) -> list[list[str]]:
    """All that `to_batches` needs."""
    return [*field_paths(schema, source.wanted, chat), *column_paths(schema, source).values()]


def _find(
    schema: pa.Schema, field: str, chat: bool, advice: str | None = None
) -> tuple[list[str], pa.DataType, list[list[str]]]:
    """A field's path and type, and the paths beside it."""
    path, kind, beside = field.split("."), pa.struct(schema), []
    if len(path) > 1 and field in schema.names:
        if _nests(kind, path):
            raise BadFile(two_fields(field))
        path = [field]
    for depth, name in enumerate(path):
        if name not in (names := _children(kind)):
            raise BadFile(no_field(field, names or schema.names, advice))
        others = [other for other in names if chat and other != name and matters_beside(other)]
        for each in (name, *others):
            if names.count(each) > 1:
                raise BadFile(f"several fields are named {each!r}")
        beside += [[*path[:depth], other] for other in others]
        kind = kind[name].type
    return path, kind, beside


def to_batches(
    tables: Iterable[tuple[pa.RecordBatch, float]], source: Source, chat: bool, typing: Typing = "table"
) -> Iterator[Records]:
    """Batches of about BATCH_BYTES at most, from record batches and the stored bytes of each."""
    field, done, schema = source.wanted, 0, None
    for table, stored in tables:
        if table.schema != schema:
            paths, further = field_paths(schema := table.schema, field, chat), column_paths(table.schema, source)
        for some in _slices(table, CHAT_ROWS if chat else MOST_ROWS, list(further.values())):
            columns, first = {name: column_at(some, path) for name, path in further.items()}, done
            for values in _values(some, paths, field, chat):
                start, places = done - first, range(done + 1, (done := done + len(values)) + 1)
                batch = Records(values, places, done, stored * len(values) / len(table))
                if own := {name: column.slice(start, len(values)) for name, column in columns.items()}:
                    batch.fields = Fields(own, typing=typing)
                yield batch


def _slices(table: pa.RecordBatch, rows: int, paths: list[list[str]]) -> Iterator[pa.RecordBatch]:
    """Of at most so many rows, and with little text at these paths."""
    for start in range(0, len(table), rows):
        some = table.slice(start, rows)
        columns = (column_at(some, path) for path in paths)
        if not (lengths := [_lengths(column) for column in columns if holds_text(column.type)]):
            yield some
        elif min(each.min() for each in lengths) < 0:
            raise BadFile("corrupt: a text's offsets lie outside its data")
        else:
            yield from (some[first:last] for first, last in steps(offsets_of(np.sum(lengths, 0)), 2 * BATCH_BYTES))


def _values(table: pa.RecordBatch, paths: list[list[str]], field: Wanted, chat: bool) -> Iterable[Any]:
    columns = [column_at(table, path) for path in paths]
    if not chat:
        return texts_of(columns[0]) if field else [Texts.from_bytes([b""] * len(table))]
    if isinstance(field, tuple):
        columns[: len(field)] = [pa.StructArray.from_arrays(columns[: len(field)], field)]
    return _conversations(columns, [path[-1] for path in paths[len(paths) - len(columns) + 1 :]])


def type_at(schema: pa.Schema, path: list[str]) -> pa.DataType:
    return functools.reduce(lambda kind, name: kind[name].type, path, pa.struct(schema))


def column_at(table: pa.RecordBatch, path: list[str]) -> pa.Array:
    column = table.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    return column


def texts_of(column: pa.Array) -> Iterator[Texts]:
    """The text of a dictionary or a view has to be copied, so it is measured first and copied a batch at a time."""
    if pa.types.is_dictionary(column.type) or column.type in (pa.string_view(), pa.binary_view()):
        ranges = steps(offsets_of(_lengths(column)), BATCH_BYTES)
        return (Texts.from_arrow(column[first:last]) for first, last in ranges)
    return Texts.from_arrow(column).steps(BATCH_BYTES)


def _lengths(column: pa.Array) -> NDArray[Any]:
    """The bytes of text in each row. For a null, it may be any number that is not negative."""
    if pa.types.is_dictionary(column.type):
        indices = from_arrow(column.indices.cast(pa.int64()), np.int64)
        return np.append(_lengths(column.dictionary), 0).take(indices, mode="clip")
    if len(column) and column.type in (pa.string_view(), pa.binary_view()):
        return from_arrow(column, VIEW)["length"].clip(0)
    return Texts.from_arrow(column).lengths


def _conversations(columns: list[pa.Array], names: list[str]) -> Iterator[list[Any]]:
    """From the column of messages and the named ones beside it. Rows are halved until they fit in a batch."""
    if (half := len(columns[0]) // 2) and sum(column.nbytes for column in columns) > BATCH_BYTES:
        yield from _conversations([column[:half] for column in columns], names)
        yield from _conversations([column[half:] for column in columns], names)
        return
    messages, *beside = (_as_written(column.to_pylist(), column.type) for column in columns)
    if beside:
        rows = zip(messages, *beside, strict=True)
        messages = [with_fields(first, list(zip(names, rest, strict=True))) for first, *rest in rows]
    yield messages


def _needs_mending(kind: pa.DataType, depth: int) -> bool:
    inner = depth + pa.types.is_struct(kind)
    children = (kind.field(n).type for n in range(kind.num_fields))
    return isinstance(kind, pa.JsonType) or inner > 1 or any(_needs_mending(each, inner) for each in children)


def _as_written(values: list[Any], kind: pa.DataType) -> list[Any]:
    """Undo what Arrow does to values whose shape varies.

    `datasets` gives such a part the JSON type, which comes as text. Or it is a struct with the keys of all its
    kind, and then one tool would have the parameters of all others, as nulls.
    """

    def mend(value: Any, kind: pa.DataType, depth: int) -> Any:
        if value is None:
            return None
        if isinstance(kind, pa.JsonType):
            return msgspec.json.decode(value)
        if pa.types.is_struct(kind):
            kept = (name for name, item in value.items() if item is not None or not depth)
            return {name: mend(value[name], kind[name].type, depth + 1) for name in kept}
        return [mend(item, kind.value_type, depth) for item in value] if hasattr(kind, "value_field") else value

    return [mend(value, kind, 0) for value in values] if _needs_mending(kind, 0) else values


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


def read_arrow(extent: Extent, source: Source, chat: bool) -> Iterator[Records]:
    file = extent.file

    def checked(table: pa.RecordBatch) -> pa.RecordBatch:
        """Offsets come straight from the file, and the kernels trust them."""
        columns = table.select(list({path[0]: None for path in needed_paths(table.schema, source, chat)}))
        columns.validate()
        return columns

    def local() -> Iterator[tuple[pa.RecordBatch, float]]:
        with open_file(file):
            arrow = _arrow_file(file)
            needed_paths(arrow.reader.schema, source, chat)
            # The extent takes its share of the batches, and of the rows of a batch that it shares.
            start, stop = extent.start * arrow.count, extent.end * arrow.count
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

    for batch in to_batches(remote() if file.is_remote else local(), source, chat):
        yield batch
        if not file.is_remote:  # One record batch may be most of the file.
            _arrow_file(file).release()
