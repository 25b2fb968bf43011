"""Remote input files: read in few requests, again where the network fails, and only in the planned version."""

import bisect
import contextlib
import functools
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pretok.errors import PretokError
from pretok.fs.network import explain, filesystem, with_retries
from pretok.sources.files import File
from pretok.sources.stamps import check_unchanged, remote_stamp
from pretok.sources.web import BLOCK, WebFile
from pretok.urls import is_web


class _StoreFile:
    """A file of any fsspec filesystem."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.opened: Any = None

    def fetch(self, start: int, stop: int) -> bytes:
        if self.opened is None:
            fs, path = filesystem(self.file.url)
            fs.invalidate_cache()
            self.opened = fs.open(path, "rb", cache_type="none")
            self._check(getattr(self.opened, "details", None) or fs.info(path))
        self.opened.seek(start)
        data = bytearray()
        while len(data) < stop - start and (more := self.opened.read(stop - start - len(data))):
            data += more
        if len(data) < stop - start:
            raise EOFError(f"the file ended {self.file.size - start - len(data)} bytes early")
        return bytes(data)

    def finish(self) -> None:
        if not self.file.url.startswith("s3"):  # s3fs holds every read to the version that it opened.
            fs, path = filesystem(self.file.url)
            fs.invalidate_cache()
            self._check(fs.info(path))

    def _check(self, info: Mapping[str, Any]) -> None:
        check_unchanged(self.file, info.get("size"), remote_stamp(self.file.url, info))

    def hang_up(self, failed: bool = False) -> None:
        if opened := self.opened:
            self.opened = None
            opened.close()
        if failed:  # An FTP or SFTP filesystem is one connection, which may be dead.
            import fsspec

            fsspec.get_filesystem_class(self.file.url.partition(":")[0]).clear_instance_cache()


class RemoteFile(io.RawIOBase):
    """A remote file for any reader. A read gives fewer bytes than were asked for only at the file's end."""

    def __init__(self, file: File, seekable: bool) -> None:
        self.file, self.position = file, 0
        is_http = is_web(file.url) or (file.url.startswith("hf://") and not file.url.startswith("hf://buckets/"))
        self.origin = WebFile(file, seekable) if is_http else _StoreFile(file)
        self.will_read([], 0)

    def will_read(self, ranges: Iterable[tuple[int, int]], readers: int) -> None:
        """Announce ranges, to be fetched in large blocks. Two blocks are kept for each of the readers."""
        joined: list[list[int]] = []
        for start, stop in sorted(ranges):
            if joined and start - joined[-1][1] <= (stop - start) // 4:  # A small gap is not worth a request.
                joined[-1][1] = max(stop, joined[-1][1])
            else:
                joined.append([start, stop])
        self.starts = [at for start, stop in joined for at in range(start, stop, BLOCK)]
        self.stops = [min(at + BLOCK, stop) for start, stop in joined for at in range(start, stop, BLOCK)]
        self.block = functools.lru_cache(2 * readers)(self._fetch)
        if joined and isinstance(self.origin, WebFile):
            self.origin.wanted_until = joined[-1][1]

    def read(self, size: int = -1) -> bytes:
        is_open_ended = is_web(self.file.url) and not self.file.size  # A web server need not tell the size.
        end = self.file.size if size < 0 else self.position + size
        end, pieces = end if is_open_ended else min(end, self.file.size), []
        while (at := self.position) < end:
            index = bisect.bisect(self.starts, at) - 1
            if index >= 0 and at < self.stops[index]:
                start = self.starts[index]
                data = self.block(start, self.stops[index])[at - start : end - start]
            elif not (data := self._fetch(at, end)):
                break
            pieces.append(data)
            self.position += len(data)
        return b"".join(pieces)

    def _fetch(self, start: int, stop: int) -> bytes:
        return self.retrying(lambda: self.origin.fetch(start, stop))

    def retrying[Result](self, action: Callable[[], Result]) -> Result:
        def attempt() -> Result:
            try:
                return action()
            except Exception:
                with contextlib.suppress(Exception):
                    self.origin.hang_up(failed=True)
                raise

        with failures_explained(self.file.url):
            return with_retries(attempt)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.file.size)[whence]
        return self.position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextlib.contextmanager
def failures_explained(url: str = "") -> Iterator[None]:
    """Put a library's error into words without secrets."""
    try:
        yield
    except PretokError, MemoryError, UnicodeDecodeError:
        raise
    except Exception as error:
        raise OSError(explain(error, url)) from error


@contextlib.contextmanager
def open_remote(file: File, seekable: bool) -> Iterator[RemoteFile]:
    opened = RemoteFile(file, seekable)
    try:
        yield opened
        opened.retrying(opened.origin.finish)
    finally:
        opened.will_read([], 0)
        opened.origin.hang_up()
