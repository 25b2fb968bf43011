"""References to documents in the work folder, small enough for the driver to hold and hand out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pretok.documents import ENDS_ROW, Documents, Offsets, offsets_of, steps
from pretok.pipeline.work.blocks import Block
from pretok.pipeline.work.folder import Work
from pretok.reordering import Pool

SHUFFLE_KEY = "shuffle_key"  # a column with a value for each document
MAPPED_TOKENS = 1 << 20


class Bucket(NamedTuple):
    """The documents of some blocks, in the order of their shuffle keys."""

    blocks: tuple[Block, ...]
    documents: int
    tokens: int

    def offsets(self, work: Work) -> Offsets:
        found = [work.documents(block) for block in self.blocks]
        order = np.concatenate([each.per_document[SHUFFLE_KEY] for each in found]).argsort()
        return offsets_of(np.concatenate([each.lengths for each in found])[order])


class Piece(NamedTuple):
    """Some consecutive documents of a block or a bucket."""

    whole: Block | Bucket
    first: int
    last: int
    tokens: int
    trim: tuple[int, int] = (0, 0)  # the tokens that it leaves out of its first document, and of its last
    stays: bool = False  # whether its file is needed again later in the run

    @classmethod
    def of(cls, whole: Block | Bucket) -> Piece:
        return cls(whole, 0, whole.documents, whole.tokens)

    def offsets(self, work: Work) -> Offsets:
        if isinstance(self.whole, Bucket):
            return self.whole.offsets(work)[: self.last + 1]
        return work.documents(self.whole).offsets[: self.last + 1]

    def borders(self, work: Work) -> Offsets:
        """The documents before which it may be divided: any, or in packed rows the first of each."""
        if isinstance(self.whole, Block) and ENDS_ROW in dict(self.whole.schema.per_document):
            return np.flatnonzero(np.append(True, work.documents(self.whole).per_document[ENDS_ROW]))
        return np.arange(self.last + 1)

    def head(self, documents: int, work: Work) -> Piece:
        if documents == self.last:  # The file may be gone.
            return self
        return self._replace(last=documents, tokens=int(self.offsets(work)[documents]))

    def within(self, tokens: int, work: Work) -> Piece:
        """The first documents that fit in so many tokens."""
        if tokens >= self.tokens:
            return self
        return self.head(int(self.offsets(work).searchsorted(tokens, "right")) - 1, work)

    @property
    def used_up(self) -> int:
        """How many documents end within it."""
        return self.last - self.first - bool(self.trim[1])

    def batches(self, work: Work) -> Iterator[Documents]:
        start, stop = self.trim[0], self.trim[0] + self.tokens
        for batch in self._untrimmed(work):
            edges = batch.offsets.clip(start, stop) if start > 0 or stop < len(batch.ids) else None
            yield batch if edges is None else batch.between(edges[:-1], edges[1:])
            start, stop = start - len(batch.ids), stop - len(batch.ids)

    def _untrimmed(self, work: Work) -> Iterable[Documents]:
        if isinstance(self.whole, Block):
            # Each step maps the file anew, so that the pages of the last one leave this process's memory.
            block, ranges = self.whole, steps(self.offsets(work)[self.first :], MAPPED_TOKENS)
            return (work.documents(block)[self.first + first : self.first + last] for first, last in ranges)
        pool = Pool(map(work.documents, self.whole.blocks))
        return pool.take(pool.per_document[SHUFFLE_KEY].argsort()[self.first : self.last])

    def release(self, work: Work) -> None:
        """Remove a part's file, once this piece and all before it have been written elsewhere."""
        if isinstance(self.whole, Block) and self.last == self.whole.documents and not (self.trim[1] or self.stays):
            work.remove(self.whole.file)
