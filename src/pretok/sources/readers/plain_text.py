"""Plain text: one document a file, or documents divided by a separator."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from pretok.config import Source
from pretok.documents import Texts
from pretok.sources import files
from pretok.sources.files import BadFile, Extent, Fields, Records, too_large
from pretok.sources.streams import TextStream, split_records

LINE_ENDS = b"\r\n"
# How tokenizers spell the border between documents.
MARKER = re.compile(
    r"<(?:\|(?:(?:end|start|begin)_?of_?(?:text|document)|eo[dst]|eot_id)\||｜end▁of▁sentence｜|/s|eo[ds]|EO[DS])>".encode()
)
MENTION = re.compile(rb"""(?:[\w,:=] |["'`(\[=])\Z""")  # what stands before a marker that the text only speaks of


def read_text(extent: Extent, source: Source, chat: bool) -> Iterator[Records]:
    if chat:
        raise BadFile("a text file cannot hold conversations; use JSON Lines or Parquet")
    for batch in _separated(extent, source) if source.separator else _whole(extent, source):
        batch.fields = Fields({"text": batch.values.to_arrow()}) if source.text else None
        yield batch


def _whole(extent: Extent, source: Source) -> Iterator[Records]:
    text = bytearray()
    for block in TextStream(extent, source.encoding):
        text += block
        if len(text) > files.MAX_DOCUMENT_BYTES:
            raise too_large(1)
    yield Records(Texts(np.frombuffer(text, np.uint8), np.array([0, len(text)])), [1], 1, extent.size, "line")


def check_undivided(batch: Records, separator: str | None) -> None:
    """Refuse text whose documents seem to be divided by a marker, unless the separator says otherwise.

    That is so if a marker has a line to itself or, in a file that is one document, stands there several times.
    """
    if separator and separator.strip("\r\n"):
        return
    texts, seen = batch.values, set()
    for found in MARKER.finditer(data := texts.bytes().data):
        marker, at = found[0].decode(), found.start()
        row = int(texts.offsets.searchsorted(texts.offsets[0] + at, "right")) - 1
        start, stop = texts.offsets[row : row + 2] - texts.offsets[0]
        before, after = bytes(data[max(start, at - 80) : at]), bytes(data[found.end() : stop][:80])
        ends_line = after.lstrip(b" \t")[:1] in LINE_ENDS
        is_last = not separator and not after.strip() and stop - found.end() < 80
        is_alone = ends_line and before.rstrip(b" \t")[-1:] in LINE_ENDS and not is_last
        if is_alone and marker == "</s>" and re.search(rb"<s[ \r\n]|<s>\r?\n", data):
            return  # It is XML.
        if is_alone or (marker in seen and (ends_line or not MENTION.search(before))):
            whole = (
                "" if separator else ", or to keep the file whole, set it to something that it lacks, such as '\\0'"
            )
            raise BadFile(
                f"{marker} seems to divide documents; to divide them there, set `separator` to '{marker}'{whole}."
                " To encode it as its token, set `allowed_special`",
                batch.places[row] + bytes(data[start:at]).count(b"\n"),
            )
        if not separator and marker != "</s>" and (ends_line or not MENTION.search(before)):  # </s> is also HTML.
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
