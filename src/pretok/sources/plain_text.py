"""Plain text: one document a file, or documents divided by a separator."""

import itertools
import re
from collections.abc import Iterator

from pretok.config import Source
from pretok.documents import Texts
from pretok.sources.files import Batch, Span, too_large
from pretok.sources.streams import Blocks, split_records

LINE_ENDS = b"\r\n"


def read_text(span: Span, source: Source, _: bool) -> Iterator[Batch]:
    mark = (source.separator or "").replace("\r\n", "\n").encode()
    # Where line ends divide documents, more of them than the separator has belong to no document.
    blank = bool(mark) and not mark.strip(LINE_ENDS)
    expression = rb"\r?\n".join(map(re.escape, mark.split(b"\n")))
    pattern = re.compile(expression.removeprefix(rb"\r?") if blank else expression)  # A literal start is fast.

    def boundary(data: bytes) -> int:
        return found.end() if (found := pattern.search(data)) else 0

    blocks, lines = Blocks(span, source.encoding, boundary), 0
    try:
        for pieces in split_records(blocks, pattern.split if mark else lambda data: [data]):
            if mark and pieces == [b""]:
                continue
            heights = (piece.count(b"\n") + mark.count(b"\n") for piece in pieces)
            *starts, next_line = itertools.accumulate(heights, initial=lines + 1)
            lines = next_line - 1
            if mark:
                kept = [bool(piece.lstrip(LINE_ENDS)) for piece in pieces]
                starts, pieces = list(itertools.compress(starts, kept)), list(itertools.compress(pieces, kept))
            texts = Texts.from_bytes([piece.strip(LINE_ENDS) for piece in pieces] if blank else pieces)
            yield Batch(texts, starts, lines, blocks.take_stored(), "line")
    except OverflowError:
        raise too_large(lines + 1) from None
