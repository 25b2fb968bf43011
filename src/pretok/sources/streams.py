"""A file's bytes in blocks: fetched, decompressed and turned into UTF-8. A short file is always an error."""

import codecs
import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pretok.sources import files, signatures
from pretok.sources.files import BadFile, Extent, File, local_stamp
from pretok.sources.kernels import PADDING
from pretok.sources.remote import open_remote
from pretok.sources.stamps import check_unchanged

BATCH_BYTES = files.BATCH_BYTES  # in a block
REMOTE_READ = 8 << 20
COMPRESSED_READ = 384 << 10
PROBE_BYTES = 8 << 10  # read at first, to find where a record starts


@contextlib.contextmanager
def open_file(file: File, seekable: bool = True) -> Iterator[Any]:
    """Open a file, making sure that it is still the one that was planned for."""
    if file.is_remote:
        with open_remote(file, seekable) as remote:
            yield remote
        return
    with open(file.url, "rb", buffering=PROBE_BYTES) as opened:
        yield opened
        status = os.fstat(opened.fileno())
        check_unchanged(file, status.st_size, local_stamp(status))


class TextStream:
    """Iterates over an extent's text, and counts the stored bytes that it came from."""

    def __init__(
        self, extent: Extent, encoding: str | None, boundary: Callable[[bytes], int] | None = None
    ) -> None:
        """`boundary` gives the end of the first separator in some bytes, or 0."""
        self.extent, self.encoding, self.boundary = extent, encoding, boundary
        self.stored = 0

    def take_stored(self) -> int:
        stored, self.stored = self.stored, 0
        return stored

    def __iter__(self) -> Iterator[bytes]:
        file, start, stop = self.extent
        with open_file(file, seekable=file.divisible) as opened:
            first = start + sum(map(len, self._rest_of_record(opened, start, self.extent.end))) if start else 0
            tail = self._rest_of_record(opened, stop, file.size) if stop is not None and first <= stop else deque()
            if start or stop:
                opened.seek(first)
            blocks = self._read(opened, self.extent.end - first, tail)
            if file.compression:
                blocks = _decompress(signatures.checked(blocks, file.compression), file.compression)
            if not start:
                blocks = signatures.checked(blocks, self.encoding)
            if self.encoding:
                blocks = _transcode(blocks, self.encoding)
            if not start:
                yield next(blocks, b"").removeprefix(codecs.BOM_UTF8)
            yield from blocks

    def _rest_of_record(self, opened: Any, offset: int, limit: int) -> deque[bytes]:
        """The blocks from a byte up to the next record, or up to anywhere past `limit` if it starts there.

        The extents on both sides of the byte agree on where that is.
        """
        assert self.boundary
        file, data, end = self.extent.file, b"", 0
        least, most = PROBE_BYTES * (8 if file.is_remote else 1), min(limit + 1, file.size) - offset
        opened.seek(offset)
        # The extent that holds the start of a record that is too large will refuse it.
        while not end and len(data) < most and len(data) <= files.MAX_DOCUMENT_BYTES:
            data += _exactly(opened, min(max(len(data) // 2, least), file.size - offset - len(data)))
            end = self.boundary(data)
        data = data[: end or None]
        return deque(data[start : start + BATCH_BYTES] for start in range(0, len(data), BATCH_BYTES))

    def _read(self, opened: Any, size: int, tail: deque[bytes]) -> Iterator[bytes]:
        """So many bytes of the file, and then `tail`, which follows them and has been read already."""
        file = self.extent.file
        step = COMPRESSED_READ if file.compression else BATCH_BYTES
        request = REMOTE_READ if file.is_remote else step
        unknown = file.is_remote and not file.size  # A web server need not tell the size.
        while size > 0 or unknown:
            if not (data := opened.read(request) if unknown else _exactly(opened, min(request, size))):
                return
            if not (size := size - len(data)) and tail:  # So the first block always holds the file's head.
                data += tail.popleft()
            for start in range(0, len(data), step):
                self.stored += min(step, len(data) - start)
                yield data[start : start + step]
        while tail:
            self.stored += len(tail[0])
            yield tail.popleft()


def _exactly(opened: Any, size: int) -> bytes:
    if len(data := opened.read(size)) < size:
        raise EOFError("the file ended early")
    return bytes(data)


def _decompressor(compression: str) -> Any:
    if compression == "gzip":
        from isal import igzip_lib

        return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
    if compression == "zstd":
        from compression import zstd

        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})
    import bz2
    import lzma

    return bz2.BZ2Decompressor() if compression == "bz2" else lzma.LZMADecompressor()


def _decompress(blocks: Iterable[bytes], compression: str) -> Iterator[bytes]:
    """Blocks of BATCH_BYTES at most. Only small pieces are joined, as that is a copy.

    `bz2.open` and `lzma.open` would take a damaged second stream for trailing junk, and stop without a word.
    """
    decompressor, pieces, room = _decompressor(compression), [], BATCH_BYTES
    for data in blocks:
        while data or not (decompressor.eof or decompressor.needs_input):
            if decompressor.eof:
                if not (data := data.lstrip(b"\0")):  # padding between streams
                    break
                decompressor = _decompressor(compression)
            try:
                pieces.append(decompressor.decompress(data, room))
            except Exception as error:  # Each library has its own.
                yield b"".join(pieces)
                raise BadFile(f"corrupt, or not {compression} data: {error}") from None
            data, room = decompressor.unused_data if decompressor.eof else b"", room - len(pieces[-1])
            if room <= BATCH_BYTES * 3 // 4:
                yield b"".join(pieces)
                pieces, room = [], BATCH_BYTES
    yield b"".join(pieces)
    if not decompressor.eof:
        raise BadFile(f"the {compression} data is cut short; fetch the file again")


def _transcode(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    lines = 1
    try:
        for text in codecs.iterdecode(blocks, encoding):
            lines += text.count("\n")
            yield text.encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object[: error.start].decode(encoding, "replace").count("\n")
        raise BadFile(f"not {encoding} ({error}); name the file's own `encoding`", lines) from None


def whole_lines(blocks: Iterable[bytes], last_end: Callable[[bytes], int]) -> Iterator[tuple[bytes, int, bool]]:
    """Bytes with PADDING, how many of them are whole lines, and whether the last of those has its line end.

    `last_end` finds the last byte of a block that ends a line, or -1.
    Raises OverflowError for a line that is too large, having read little more than the limit.
    """
    pending, size = [], 0
    for block in blocks:
        pending.append(block)
        size += len(block)
        if (end := last_end(block)) >= 0:
            rest = block[end + 1 :]
            text, pending = b"".join([*pending, bytes(PADDING)]), [rest]
            yield text, size - len(rest), True
            size = len(rest)
        if size > files.MAX_DOCUMENT_BYTES:
            raise OverflowError
    if size:
        text, pending = b"".join([*pending, bytes(PADDING)]), []
        yield text, size, False


def split_records(
    blocks: Iterable[bytes], split: Callable[[bytes], list[bytes]]
) -> Iterator[tuple[list[bytes], bool]]:
    """Whole records, a block's worth at a time, and whether a separator followed the last of them.

    Raises OverflowError for a record that is too large, having read little more than the limit.
    """
    pending, unfinished, size = [b""], 0, 0
    for block in blocks:
        pending.append(block)
        size += len(block)
        # Waiting until a long record has doubled keeps the time linear.
        if size >= 2 * unfinished or size > files.MAX_DOCUMENT_BYTES or unfinished < len(block):
            pending = [b"".join(pending)]
            *records, pending[0] = split(pending[0])
            unfinished = size = len(pending[0])
            if records:
                yield records, True
            if size > files.MAX_DOCUMENT_BYTES:
                raise OverflowError
    pending = [b"".join(pending)]
    *records, rest = split(pending.pop())
    if records:
        yield records, True
    if rest:
        yield [rest], False
