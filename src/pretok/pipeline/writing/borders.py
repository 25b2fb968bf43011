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
        skipped = min(self.skip, self._size(piece))
        self.skip -= skipped
        if not skipped and piece.tokens <= self.room:  # Most pieces fit, and need no look at their documents.
            self._take(piece)
        elif skipped < self._size(piece):
            yield from self._divide(piece, skipped)

    def flush(self) -> Iterator[list[Piece]]:
        group, self.open, self.room = self.open, [], self.limit
        if group:
            yield group

    def _size(self, piece: Piece) -> int:
        return piece.last

    def _take(self, piece: Piece) -> None:
        self.open.append(piece)
        self.room -= piece.tokens

    def _divide(self, piece: Piece, skipped: int) -> Iterator[list[Piece]]:
        borders = piece.borders(self.work)
        offsets, first, end = (
            piece.offsets(self.work)[borders],
            int(borders.searchsorted(skipped)),
            len(borders) - 1,
        )
        while first < end:
            last = int(offsets.searchsorted(int(offsets[first]) + min(self.room, piece.tokens), "right")) - 1
            if not self.open:
                last = max(last, first + 1)
            if last > first:
                tokens = int(offsets[last] - offsets[first])
                self._take(piece._replace(first=int(borders[first]), last=int(borders[last]), tokens=tokens))
                first = last
            if first < end:
                yield from self.flush()


class Cutter(Grouper):
    """Fills groups of exactly `limit` tokens, and cuts documents to do so. Its `skip` counts tokens."""

    def _size(self, piece: Piece) -> int:
        return piece.tokens

    def _divide(self, piece: Piece, skipped: int) -> Iterator[list[Piece]]:
        offsets, start = piece.offsets(self.work), skipped
        while start < piece.tokens:
            if not self.room:
                yield from self.flush()
            stop = min(start + self.room, piece.tokens)
            first, last = int(offsets.searchsorted(start, "right")) - 1, int(offsets.searchsorted(stop))
            trim = start - int(offsets[first]), int(offsets[last]) - stop
            self._take(piece._replace(first=first, last=last, tokens=stop - start, trim=trim))
            start = stop
