"""The work folder: blocks of documents, and small records of what has been done."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pretok.documents import Documents, Offsets, offsets_of
from pretok.fs.cache import seal, unseal
from pretok.fs.folders import LocalFolder, checksum
from pretok.fs.sinks import Sink
from pretok.shards.manifest import Plan

Record = TypeVar("Record")


class Block(Struct, frozen=True, gc=False):
    """Documents in a work file: their ids, then any mask, their offsets, and any shuffle keys."""

    file: str
    documents: int
    tokens: int
    position: int = 0


class Work(LocalFolder):
    """Little here is synced to disk, so nothing here is trusted after a crash until its checksum agrees."""

    def __init__(self, path: str, plan: Plan) -> None:
        super().__init__(path, path, path)
        self.dtype, self.masked = np.dtype(plan.dtype), plan.loss_mask

    def save(self, name: str, record: Any, durable: bool = False) -> None:
        self.write(name, seal(msgspec.msgpack.encode(record)), durable)

    def load(self, name: str, kind: type[Record]) -> Record | None:
        """None if the record is missing or damaged."""
        try:
            data = unseal(self.read(name))
        except FileNotFoundError:
            return None
        return None if data is None else msgspec.msgpack.decode(data, type=kind)

    def intact(self, name: str, expected: str) -> bool:
        return bool(self.size(name)) and checksum(self.map(name)) == expected

    def names(self) -> Iterator[str]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self.url) as entries:
            yield from (entry.name for entry in entries)

    def _sections(self, block: Block) -> list[NDArray[np.uint8]]:
        sizes = [block.tokens * self.dtype.itemsize, block.tokens * self.masked, 8 * block.documents + 8]
        data, position, sections = self.map(block.file), block.position, []
        for size in [*sizes, 8 * block.documents]:
            sections.append(data[position : position + size])
            position += size + -size % 8
        if len(sections[2]) != sizes[2]:
            raise OSError(f"{self.path(block.file)} is cut short")
        return sections

    def documents(self, block: Block) -> Documents:
        ids, mask, offsets, _ = self._sections(block)
        return Documents(ids.view(self.dtype), offsets.view(np.int64), mask if self.masked else None)

    def offsets_and_keys(self, block: Block) -> tuple[Offsets, NDArray[np.uint64]]:
        _, _, offsets, keys = self._sections(block)
        return offsets.view(np.int64), keys.view(np.uint64)


class BlockWriter:
    """Appends one block to a file."""

    def __init__(self, sink: Sink, name: str) -> None:
        self.sink, self.name, self.position = sink, name, sink.size
        self.lengths: list[Offsets] = [np.empty(0, np.int64)]
        self.masks: list[NDArray[np.uint8]] = []

    def add(self, documents: Documents) -> None:
        self.sink.write(documents.ids)
        self.lengths.append(documents.lengths)
        self.masks += [] if documents.mask is None else [documents.mask]

    def finish(self, keys: NDArray[np.uint64] | None = None) -> Block:
        offsets = offsets_of(np.concatenate(self.lengths))
        for section in (self.masks, [offsets], [] if keys is None else [keys]):
            self.sink.write(bytes(-self.sink.size % 8))
            for array in section:
                self.sink.write(array)
        return Block(self.name, len(offsets) - 1, int(offsets[-1]), self.position)
