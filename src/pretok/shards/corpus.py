"""An output's documents, memory-mapped or fetched by range."""

import bisect
import collections
import functools
import itertools
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.documents import steps
from pretok.errors import PretokError
from pretok.fs.folders import Folder
from pretok.fs.ranges import connections
from pretok.shards import formats, metadata
from pretok.shards.formats.base import Chunk
from pretok.shards.manifest import Manifest, Stored
from pretok.shards.reading import ShardReader
from pretok.urls import is_web

KEPT_SIDECARS = 8
STEP_TOKENS = 1 << 22  # fetched at a time while iterating
# Linux allows a process 65,530 mappings, and a shard takes up to three. None holds a file descriptor.
MAPPED_SHARDS = 8192
_mapped: collections.deque[tuple[weakref.ref[Corpus], int]] = collections.deque()  # of all corpora, oldest first


def check_sizes(folder: Folder, files: Iterable[Stored]) -> None:
    if is_web(folder.url):  # A web server need not list its files. Each is checked when it is read.
        return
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
        # Each has an entry for each shard, and then the total.
        self.tokens_before = [0, *itertools.accumulate(shard.tokens for shard in self.shards)]
        self.documents_before = [0, *itertools.accumulate(shard.documents for shard in self.shards)]
        self.rows_before = [0, *itertools.accumulate(shard.rows for shard in self.shards)]
        self._kept: dict[int, ShardReader] = {}
        self._metadata: dict[int, Any] = {}  # of the last few shards

    def __reduce__(self) -> tuple[Any, ...]:
        return Corpus, (self.folder, self.manifest, self.split)

    def __len__(self) -> int:
        return self.documents_before[-1]

    def __getitem__(self, index: int) -> NDArray[Any]:
        chunk, start, stop = self._document(index)
        return np.asarray(chunk.ids[start:stop])

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for shard in self.shards:
            reader = ShardReader(self.folder, self.manifest, shard)
            for chunk in map(reader.chunk, range(len(reader.tokens_before) - 1)):
                offsets = np.append(0, np.asarray(chunk.ends))
                for first, last in steps(offsets, STEP_TOKENS):
                    ids = np.asarray(chunk.ids[offsets[first] : offsets[last]])
                    borders = (offsets[first : last + 1] - offsets[first]).tolist()
                    yield from (ids[start:stop] for start, stop in itertools.pairwise(borders))

    def loss_mask(self, index: int) -> NDArray[np.uint8]:
        """1 for each token of a document that is trained on. Without chat, that is all of them."""
        chunk, start, stop = self._document(index)
        mask = chunk.mask(start, stop)
        return np.ones(stop - start, np.uint8) if mask is None else mask

    def metadata(self, index: int) -> dict[str, Any]:
        """A document's source, file and row, and the fields that were kept."""
        if not self.manifest.has_metadata:
            raise PretokError(f"{self.folder} has no metadata; to store it, give the sources `keep`")
        number = bisect.bisect_right(self.documents_before, index := self._checked(index)) - 1
        if number not in self._metadata:
            self._metadata = dict(list(self._metadata.items())[-KEPT_SIDECARS:])
            self._metadata[number] = metadata.read(self.folder, self.shards[number])
        return dict(self._metadata[number].slice(index - self.documents_before[number], 1).to_pylist()[0])

    def chunks(self) -> Iterator[Chunk]:
        """All the documents. A remote shard is fetched whole."""
        for shard in self.shards:
            contents = {file.path: self.folder.map(file.path) for file in shard.files}
            yield from formats.BY_NAME[self.manifest.format].read(contents, shard, self.manifest)

    def lengths(self, shards: range | None = None) -> Iterator[NDArray[Any]]:
        """The documents' lengths, as one array for each shard."""

        def read(number: int) -> NDArray[Any]:
            return np.diff(ShardReader(self.folder, self.manifest, self.shards[number]).ends(), prepend=0)

        with ThreadPoolExecutor(threads := connections(self.folder) or 1) as pool:
            yield from pool.map(read, range(len(self.shards)) if shards is None else shards, buffersize=threads)

    def stretches(self, start: int, stop: int) -> Iterator[tuple[Chunk, int, int, int]]:
        """Each chunk that holds some of a range of tokens: its part of the range, and the documents before it."""
        while start < stop:
            chunk, first, documents = self._find("tokens_before", start)
            last = min(len(chunk.ids), first + stop - start)
            yield chunk, first, last, documents
            start += last - first

    def row(self, index: int) -> tuple[Chunk, list[int], int]:
        """A packed row's chunk, the borders of its documents within that, and the index of its first document."""
        chunk, row, documents = self._find("rows_before", index)
        assert chunk.rows is not None
        first, last = _borders(chunk.rows, row, row + 1)
        return chunk, _borders(chunk.ends, first, last), documents + first

    def _checked(self, index: int) -> int:
        if not -len(self) <= index < len(self):
            raise IndexError(f"no document {index}: the split has {len(self)}, counted from 0")
        return int(index) % len(self)

    def _document(self, index: int) -> tuple[Chunk, int, int]:
        chunk, number, _ = self._find("documents_before", self._checked(index))
        return chunk, chunk.ends.item(number - 1) if number else 0, chunk.ends.item(number)

    def _find(self, counts: str, index: int) -> tuple[Chunk, int, int]:
        """The chunk that holds a token, document or row; its index there; and the documents before the chunk."""
        before = getattr(self, counts)
        number = bisect.bisect_right(before, index) - 1
        reader, index = self._kept.get(number) or self._open(number), index - before[number]
        before = getattr(reader, counts)
        at = bisect.bisect_right(before, index) - 1
        return reader.chunk(at), index - before[at], self.documents_before[number] + reader.documents_before[at]

    def _open(self, number: int) -> ShardReader:
        reader = self._kept.setdefault(number, ShardReader(self.folder, self.manifest, self.shards[number]))
        _mapped.append((weakref.ref(self), number))
        if len(_mapped) > MAPPED_SHARDS:
            owner, oldest = _mapped.popleft()
            if (corpus := owner()) is not None:
                corpus._kept.pop(oldest, None)
        return reader


def _borders(ends: NDArray[Any], first: int, last: int) -> list[int]:
    """Where item `first` starts, and where it and the others up to `last` end."""
    values: list[int] = ends[max(first - 1, 0) : last].tolist()
    return values if first else [0, *values]
