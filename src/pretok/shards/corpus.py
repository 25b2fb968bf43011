"""`pretok.open`: an output's documents, memory-mapped."""

import bisect
import collections
import functools
import itertools
import os
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.errors import PretokError
from pretok.fs.folders import Folder, LocalFolder, folder_at
from pretok.shards import formats
from pretok.shards.formats.base import Chunk
from pretok.shards.manifest import Manifest, Stored, read_manifest

Mapped = tuple[list[Chunk], list[int], list[int]]  # a shard's chunks, and the documents and tokens before each
# Linux allows a process 65,530 mappings, and a shard takes up to three. None holds a file descriptor.
MAPPED_SHARDS = 8192
_mapped: collections.deque[tuple[weakref.ref[Corpus], int]] = collections.deque()  # of all corpora, oldest first


def check_sizes(folder: Folder, files: Iterable[Stored]) -> None:
    sizes = functools.cache(folder.list)
    for file in files:
        parent, _, name = file.path.rpartition("/")
        if (size := sizes(parent).get(name)) != file.bytes:
            found = "is missing" if size is None else f"has {size} bytes, not {file.bytes}"
            raise PretokError(f"{folder}/{file.path} {found}; `pretok verify` lists all damage")


class Corpus:
    """The documents of one split, in any format. `corpus[i]` is a read-only array of ids."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        if split not in manifest.splits:
            raise PretokError(f"{folder} has no split {split!r}; it has {', '.join(manifest.splits)}")
        self.folder, self.manifest, self.split = folder, manifest, split
        self.shards, self.num_tokens = manifest.splits[split].shards, manifest.splits[split].tokens
        self.dtype, self.vocab_size = np.dtype(manifest.dtype), int(manifest.tokenizer["vocab_size"])
        self._documents = [0, *itertools.accumulate(shard.documents for shard in self.shards)]
        self._tokens = [0, *itertools.accumulate(shard.tokens for shard in self.shards)]
        self._kept: dict[int, Mapped] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Corpus, (self.folder, self.manifest, self.split)

    def __len__(self) -> int:
        return self._documents[-1]

    def __getitem__(self, index: int) -> NDArray[Any]:
        chunk, start, stop = self._document(index)
        return chunk.ids[start:stop]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for chunk in self.chunks():
            yield from (chunk.ids[start:stop] for start, stop in itertools.pairwise([0, *chunk.ends.tolist()]))

    def loss_mask(self, index: int) -> NDArray[np.uint8]:
        """1 for each token of a document that is trained on. Without chat, that is all of them."""
        chunk, start, stop = self._document(index)
        mask = chunk.mask(start, stop)
        return np.ones(stop - start, np.uint8) if mask is None else mask

    def chunks(self) -> Iterator[Chunk]:
        for number in range(len(self.shards)):
            yield from self._map(number)[0]

    def lengths(self) -> Iterator[NDArray[Any]]:
        """The documents' lengths, as one array for each chunk."""
        for shard in self.shards:
            yield from formats.BY_NAME[self.manifest.format].lengths(self.folder, shard, self.manifest)

    def stretches(self, start: int, stop: int) -> Iterator[tuple[Chunk, int, int]]:
        """The chunks that hold a range of the split's tokens, each with its part of the range."""
        while start < stop:
            number = bisect.bisect_right(self._tokens, start) - 1
            chunks, _, tokens = self._shard(number)
            at = bisect.bisect_right(tokens, start - self._tokens[number]) - 1
            first = start - self._tokens[number] - tokens[at]
            last = min(len(chunks[at].ids), first + stop - start)
            yield chunks[at], first, last
            start += last - first

    def _shard(self, number: int) -> Mapped:
        if found := self._kept.get(number):
            return found
        if not isinstance(self.folder, LocalFolder):  # A remote shard is held in memory.
            self._kept.clear()
        found = self._kept[number] = self._map(number)
        _mapped.append((weakref.ref(self), number))
        if len(_mapped) > MAPPED_SHARDS:
            owner, oldest = _mapped.popleft()
            if (corpus := owner()) is not None:
                corpus._kept.pop(oldest, None)
        return found

    def _map(self, number: int) -> Mapped:
        shard = self.shards[number]
        contents = {file.path: self.folder.map(file.path) for file in shard.files}
        if any(len(contents[file.path]) != file.bytes for file in shard.files):
            raise PretokError(f"{self.folder}/{shard.path} has changed since the folder was opened")
        chunks = formats.BY_NAME[self.manifest.format].read(contents, shard, self.manifest)
        documents = itertools.accumulate((len(chunk.ends) for chunk in chunks), initial=0)
        return (
            chunks,
            list(documents),
            list(itertools.accumulate((len(chunk.ids) for chunk in chunks), initial=0)),
        )

    def _document(self, index: int) -> tuple[Chunk, int, int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"no document {index}: the split has {len(self)}, counted from 0")
        index = int(index) % len(self)
        number = bisect.bisect_right(self._documents, index) - 1
        chunks, documents, _ = self._shard(number)
        at = bisect.bisect_right(documents, index - self._documents[number]) - 1
        ends, row = chunks[at].ends, index - self._documents[number] - documents[at]
        return chunks[at], ends.item(row - 1) if row else 0, ends.item(row)


def open(folder: str | os.PathLike[str], split: str = "train") -> Corpus:
    """Open one split of a finished output."""
    local = folder_at(folder)
    if not isinstance(local, LocalFolder):
        raise PretokError(f"shards are memory-mapped: copy {local} to a local disk first (with `aws s3 sync`, say)")
    corpus = Corpus(local, read_manifest(local), split)
    check_sizes(local, corpus.manifest.splits[split].files)
    return corpus
