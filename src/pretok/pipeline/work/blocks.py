"""A block is some documents in a work file: their ids, their offsets, each further column, and their metadata."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from pretok import tables
from pretok.documents import Documents, Offsets, from_arrow, offsets_of, to_arrow
from pretok.fs.sinks import Sink

ALIGNMENT = 8  # of each array in the file


class Schema(NamedTuple):
    """The dtype of the ids, and the name and dtype of each column."""

    ids: str
    per_token: tuple[tuple[str, str], ...] = ()
    per_document: tuple[tuple[str, str], ...] = ()
    has_metadata: bool = False

    @classmethod
    def of(cls, documents: Documents) -> Schema:
        return cls(
            documents.ids.dtype.str,
            tuple((name, values.dtype.str) for name, values in documents.per_token.items()),
            tuple((name, values.dtype.str) for name, values in documents.per_document.items()),
            documents.metadata is not None,
        )

    @property
    def token_bytes(self) -> int:
        return np.dtype(self.ids).itemsize + sum(np.dtype(dtype).itemsize for _, dtype in self.per_token)


class Block(Struct, frozen=True, gc=False):
    file: str
    schema: Schema
    documents: int
    tokens: int
    position: int = 0
    metadata_bytes: int = 0
    lines_before: int = 0  # to be added to the metadata's `row`, which a worker counts from its extent's start


def read_block(block: Block, data: NDArray[np.uint8]) -> Documents:
    """A block's documents, as views of its file's bytes."""
    position = block.position

    def array(dtype: str, count: int) -> NDArray[Any]:
        nonlocal position
        start, stop = position, position + count * np.dtype(dtype).itemsize
        if stop > len(data):
            raise OSError(f"the work file {block.file} is cut short")
        position = stop + -stop % ALIGNMENT
        return data[start:stop].view(dtype)

    return Documents(
        array(block.schema.ids, block.tokens),
        array("int64", block.documents + 1),
        {name: array(dtype, block.tokens) for name, dtype in block.schema.per_token},
        {name: array(dtype, block.documents) for name, dtype in block.schema.per_document},
        _read_metadata(data[position:], block.lines_before) if block.schema.has_metadata else None,
    )


def _read_metadata(data: NDArray[np.uint8], lines_before: int) -> pa.Table:
    table = pa.ipc.open_stream(pa.py_buffer(data)).read_all()
    if lines_before:
        rows = from_arrow(table["row"].combine_chunks(), np.int64) + lines_before
        return table.set_column(table.schema.get_field_index("row"), "row", to_arrow(rows))
    return table


class BlockWriter:
    """Appends one block to a file. The ids are written as they come, and the rest at the end."""

    def __init__(self, sink: Sink, file: str, schema: Schema) -> None:
        self.sink, self.file, self.schema, self.position = sink, file, schema, sink.size
        self.lengths: list[Offsets] = [np.empty(0, np.int64)]
        self.columns: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self.metadata: list[pa.Table] = []

    def add(self, documents: Documents) -> None:
        self.sink.write(documents.ids)
        self.lengths.append(documents.lengths)
        for name, values in (*documents.per_token.items(), *documents.per_document.items()):
            self.columns[name].append(values)
        if documents.metadata is not None:
            self.metadata.append(documents.metadata)

    def finish(self) -> Block:
        offsets = offsets_of(np.concatenate(self.lengths))
        columns = (self.columns[name] for name, _ in self.schema.per_token + self.schema.per_document)
        self._align()
        for arrays in ([offsets], *columns):
            for array in arrays:
                self.sink.write(array)
            self._align()
        start = self.sink.size
        if self.metadata:
            table = tables.join(self.metadata).combine_chunks()
            with pa.ipc.new_stream(self.sink, table.schema) as stream:
                stream.write_table(table)
        return Block(
            self.file, self.schema, len(offsets) - 1, int(offsets[-1]), self.position, self.sink.size - start
        )

    def _align(self) -> None:
        self.sink.write(bytes(-self.sink.size % ALIGNMENT))
