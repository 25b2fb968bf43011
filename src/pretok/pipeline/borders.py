"""Where shards begin and end: a function of the documents' lengths and nothing else."""

from collections.abc import Iterator

from pretok.pipeline.work.folder import Work
from pretok.pipeline.work.pieces import Piece


class Grouper:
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
