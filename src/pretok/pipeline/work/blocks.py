"""A block is some documents in a work file: their ids, their offsets, and then each further column."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pretok.documents import Documents, Offsets, offsets_of
from pretok.fs.sinks import Sink

ALIGNMENT = 8  # of each array in the file


class Schema(NamedTuple):
    """The dtype of the ids, and the name and dtype of each column."""

    ids: str
    per_token: tuple[tuple[str, str], ...] = ()
    per_document: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, documents: Documents) -> Schema:
        return cls(
            documents.ids.dtype.str,
            tuple((name, values.dtype.str) for name, values in documents.per_token.items()),
            tuple((name, values.dtype.str) for name, values in documents.per_document.items()),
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
    )


class BlockWriter:
    """Appends one block to a file. The ids are written as they come, and the rest at the end."""

    def __init__(self, sink: Sink, file: str, schema: Schema) -> None:
        self.sink, self.file, self.schema, self.position = sink, file, schema, sink.size
        self.lengths: list[Offsets] = [np.empty(0, np.int64)]
        self.columns: dict[str, list[NDArray[Any]]] = defaultdict(list)

    def add(self, documents: Documents) -> None:
        self.sink.write(documents.ids)
        self.lengths.append(documents.lengths)
        for name, values in (*documents.per_token.items(), *documents.per_document.items()):
            self.columns[name].append(values)

    def finish(self) -> Block:
        offsets = offsets_of(np.concatenate(self.lengths))
        columns = (self.columns[name] for name, _ in self.schema.per_token + self.schema.per_document)
        self._align()
        for arrays in ([offsets], *columns):
            for array in arrays:
                self.sink.write(array)
            self._align()
        return Block(self.file, self.schema, len(offsets) - 1, int(offsets[-1]), self.position)

    def _align(self) -> None:
        self.sink.write(bytes(-self.sink.size % ALIGNMENT))
