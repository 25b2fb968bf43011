"""References to documents in the work folder, small enough for the driver to hold and hand out."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pretok.documents import Documents, Offsets, offsets_of, steps
from pretok.pipeline.work.blocks import Block
from pretok.pipeline.work.folder import Work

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

    @classmethod
    def of(cls, whole: Block | Bucket) -> Piece:
        return cls(whole, 0, whole.documents, whole.tokens)

    def offsets(self, work: Work) -> Offsets:
        if isinstance(self.whole, Bucket):
            return self.whole.offsets(work)[: self.last + 1]
        return work.documents(self.whole).offsets[: self.last + 1]

    def batches(self, work: Work) -> Iterable[Documents]:
        if isinstance(self.whole, Block):
            # Each step maps the file anew, so that the pages of the last one leave this process's memory.
            block, ranges = self.whole, steps(self.offsets(work)[self.first :], MAPPED_TOKENS)
            return (work.documents(block)[self.first + first : self.first + last] for first, last in ranges)
        documents = Documents.join(map(work.documents, self.whole.blocks))
        return documents.take_in_steps(documents.per_document[SHUFFLE_KEY].argsort()[self.first : self.last])

    def release(self, work: Work) -> None:
        """Remove a part's file, once this piece and all before it have been written elsewhere."""
        if isinstance(self.whole, Block) and self.last == self.whole.documents:
            work.remove(self.whole.file)
