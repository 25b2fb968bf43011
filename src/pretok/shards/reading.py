"""Reading any part of one shard: mapped if it is local, and otherwise fetched by range."""

import bisect
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from pretok.documents import LOSS_MASK, Documents, Offsets
from pretok.errors import PretokError
from pretok.fs.arrays import RemoteArray
from pretok.fs.folders import Folder, RemoteFolder
from pretok.fs.ranges import RangedFile
from pretok.shards import formats, metadata
from pretok.shards.formats.base import Chunk, Size
from pretok.shards.manifest import Manifest, Shard


class ShardReader:
    """`tokens_before`, `documents_before` and `rows_before` have an entry for each chunk, and then the total."""

    def __init__(self, folder: Folder, manifest: Manifest, shard: Shard) -> None:
        self.manifest, self.shard, self._layout = manifest, shard, formats.BY_NAME[manifest.format]
        files = [file for file in shard.files if not file.path.endswith(metadata.SUFFIX)]
        self._mapped: list[Chunk] = []
        self._remote: dict[str, Any] = {}
        if isinstance(folder, RemoteFolder):
            for file in files:
                ranged = RangedFile(folder, file.path, file.bytes, file.xxh3_64)
                self._remote[file.path] = RemoteArray(ranged, 0, file.bytes)
            sizes = self._layout.survey(self._remote, shard, manifest)
        else:
            contents = {file.path: folder.map(file.path) for file in files}
            if any(len(contents[file.path]) != file.bytes for file in files):
                raise PretokError(f"{folder}/{shard.path} has changed since the folder was opened")
            self._mapped = self._layout.read(contents, shard, manifest)
            sizes = np.array([chunk.size for chunk in self._mapped])
        sums = np.zeros((len(Size._fields), len(sizes) + 1), np.int64)
        sums[:, 1:] = sizes.cumsum(0).T
        self._before = [array("q", row.tobytes()) for row in sums]  # It gives plain ints, and quickly.
        _, self.tokens_before, self.documents_before, self.rows_before = self._before

    def chunk(self, number: int) -> Chunk:
        if self._mapped:
            return self._mapped[number]
        size = Size(*(before[number + 1] - before[number] for before in self._before))
        return self._layout.locate(self._remote, self.shard, self.manifest, self._before[0][number + 1], size)

    def ends(self) -> Offsets:
        """Each document's end, in tokens from the shard's start."""
        starts = enumerate(self.tokens_before[:-1])
        return np.concatenate([np.asarray(self.chunk(number).ends, np.int64) + start for number, start in starts])

    def documents(self, first: int, last: int) -> Documents:
        """Documents `first` up to `last`, with their loss mask if there is one."""
        if not 0 <= first <= last <= self.shard.documents:
            raise IndexError(f"{self.shard.path} has no documents {first} to {last}")
        return Documents.join(self._documents(first, last))

    def _documents(self, first: int, last: int) -> Iterator[Documents]:
        before = self.documents_before
        low = min(bisect.bisect_right(before, first), len(before) - 1) - 1
        for number in range(low, max(low + 1, bisect.bisect_left(before, last))):
            chunk, start = self.chunk(number), max(first - before[number], 0)
            ends = np.asarray(chunk.ends[max(start - 1, 0) : last - before[number]], np.int64)
            offsets = ends if start else np.append(0, ends)
            ids, mask = chunk.tokens(int(offsets[0]), int(offsets[-1]))
            yield Documents(ids, offsets - offsets[0], {} if mask is None else {LOSS_MASK: mask})
