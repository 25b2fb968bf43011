"""Where shards begin and end: a function of the documents' lengths and nothing else."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pretok.documents import Documents, Offsets, offsets_of, steps
from pretok.pipeline.work import Block, Work

MAPPED_TOKENS = 1 << 20


class Bucket(NamedTuple):
    """The documents of some blocks, in the order of their shuffle keys."""

    blocks: tuple[Block, ...]
    documents: int
    tokens: int

    def order(self, work: Work) -> tuple[Offsets, Offsets]:
        """The documents' places among the blocks, and their offsets once sorted."""
        found = [work.offsets_and_keys(block) for block in self.blocks]
        order = np.concatenate([keys for _, keys in found]).argsort()
        return order, offsets_of(np.concatenate([np.diff(offsets) for offsets, _ in found])[order])


class Piece(NamedTuple):
    """Some consecutive documents of a block or a bucket."""

    whole: Block | Bucket
    first: int
    last: int
    tokens: int

    @classmethod
    def of(cls, whole: Block | Bucket) -> "Piece":
        return cls(whole, 0, whole.documents, whole.tokens)

    def offsets(self, work: Work) -> Offsets:
        if isinstance(self.whole, Bucket):
            return self.whole.order(work)[1][: self.last + 1]
        return work.documents(self.whole).offsets[: self.last + 1]

    def batches(self, work: Work) -> Iterable[Documents]:
        if isinstance(self.whole, Block):
            # Each step maps the file anew, so that the pages of the last one leave this process's memory.
            block, ranges = self.whole, steps(self.offsets(work)[self.first :], MAPPED_TOKENS)
            return (work.documents(block)[self.first + first : self.first + last] for first, last in ranges)
        order = self.whole.order(work)[0][self.first : self.last]
        return Documents.join(map(work.documents, self.whole.blocks)).take_in_steps(order)

    def release(self, work: Work) -> None:
        """Remove a part's file, once this piece and all before it have been written elsewhere."""
        if isinstance(self.whole, Block) and self.last == self.whole.documents:
            work.remove(self.whole.file)


class Packer:
    """Fills groups of at most `limit` tokens with whole documents. A larger document is a group by itself."""

    def __init__(self, work: Work, limit: int, skip: int = 0) -> None:
        """The first `skip` documents are in finished groups already."""
        self.work, self.limit, self.skip = work, limit, skip
        self.open: list[Piece] = []
        self.room = limit

    def add(self, piece: Piece) -> Iterator[list[Piece]]:
        """Take a piece that starts at its block's start, and give the groups that it closes."""
        first = min(self.skip, piece.last)
        self.skip -= first
        if first == piece.last:
            return
        if first == 0 and piece.tokens <= self.room:  # Most pieces fit, and need no look at their documents.
            self.open.append(piece)
            self.room -= piece.tokens
            return
        offsets = piece.offsets(self.work)
        while first < piece.last:
            last = int(offsets.searchsorted(int(offsets[first]) + min(self.room, piece.tokens), "right")) - 1
            if not self.open:
                last = max(last, first + 1)
            if last > first:
                self.open.append(Piece(piece.whole, first, last, int(offsets[last] - offsets[first])))
                self.room -= self.open[-1].tokens
                first = last
            if first < piece.last:
                yield from self.flush()

    def flush(self) -> Iterator[list[Piece]]:
        group, self.open, self.room = self.open, [], self.limit
        if group:
            yield group
