"""Plain text: one document a file, or documents divided by a separator."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from pretok.config import Source
from pretok.documents import Texts
from pretok.sources import files
from pretok.sources.files import BadFile, Extent, Records, too_large
from pretok.sources.streams import TextStream, split_records

LINE_ENDS = b"\r\n"
# How tokenizers spell the border between documents, at the end of a line.
MARKER = re.compile(
    r"(<(?:\|(?:(?:end|start|begin)_?of_?(?:text|document)|eo[dst]|eot_id)\||｜end▁of▁sentence｜|/s|eo[ds]|EO[DS])>)"
    r"[ \t]*(?![^\r\n])".encode()
)


def read_text(extent: Extent, source: Source, _: bool) -> Iterator[Records]:
    return _separated(extent, source) if source.separator else _whole(extent, source)


def _whole(extent: Extent, source: Source) -> Iterator[Records]:
    text = bytearray()
    for block in TextStream(extent, source.encoding):
        text += block
        if len(text) > files.MAX_DOCUMENT_BYTES:
            _check_undivided(text)
            raise too_large(1)
    _check_undivided(text)
    yield Records(Texts(np.frombuffer(text, np.uint8), np.array([0, len(text)])), [1], 1, extent.size, "line")


def _check_undivided(text: bytearray) -> None:
    """Refuse a text in which a marker has a line to itself, or ends several. One within a line is ordinary text."""
    if b"<" not in text:  # much faster than the search
        return
    seen = set()
    for found in MARKER.finditer(text):
        marker, start = found[1].decode(), found.start()
        alone = text[max(start - 80, 0) : start].rstrip(b" \t")[-1:] in LINE_ENDS
        if (alone and text.strip() != found[1]) or marker in seen:
            raise BadFile(
                f"{marker} seems to divide documents; to divide them there, set `separator` to '{marker}',"
                " or to keep the file whole, set it to something that the file lacks, such as '\\0'",
                text.count(b"\n", 0, start) + 1,
            )
        if marker != "</s>":  # which also ends lines of HTML
            seen.add(marker)


def _has_only_returns(text: bytes) -> bool:
    return b"\r" in text and b"\n" not in text


def _separated(extent: Extent, source: Source) -> Iterator[Records]:
    mark = str(source.separator).replace("\r\n", "\n").encode()
    # Where line ends divide documents, more of them than the separator has belong to no document.
    blank = not mark.strip(LINE_ENDS)
    expression = rb"\r?\n".join(map(re.escape, mark.split(b"\n")))
    pattern = re.compile(expression.removeprefix(rb"\r?") if blank else expression)  # A literal start is fast.

    def boundary(data: bytes) -> int:
        return found.end() if (found := pattern.search(data)) else 0

    blocks, lines = TextStream(extent, source.encoding, boundary), 0
    try:
        for pieces, ended in split_records(blocks, pattern.split):
            if not (ended or lines or extent.start) and b"\n" in mark and _has_only_returns(pieces[0]):
                raise BadFile("lines end in a carriage return alone; write \\r for \\n in `separator`", 1)
            if not (ended or blank) and mark.endswith(b"\n"):  # The last separator may lack its line end.
                closed = pattern.split(pieces[0] + b"\n")
                pieces = closed[:1] if len(closed) > 1 else pieces
            heights = (piece.count(b"\n") + mark.count(b"\n") for piece in pieces)
            *starts, next_line = itertools.accumulate(heights, initial=lines + 1)
            lines = next_line - 1
            kept = [bool(piece.lstrip(LINE_ENDS)) for piece in pieces]
            starts, pieces = list(itertools.compress(starts, kept)), list(itertools.compress(pieces, kept))
            texts = Texts.from_bytes([piece.strip(LINE_ENDS) for piece in pieces] if blank else pieces)
            yield Records(texts, starts, lines, blocks.take_stored(), "line")
    except OverflowError:
        raise too_large(lines + 1) from None
