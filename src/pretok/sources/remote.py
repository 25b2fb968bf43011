"""Remote input files: read in few requests, again where the network fails, and only in the planned version."""

import bisect
import contextlib
import functools
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin

from pretok.errors import PretokError
from pretok.fs import network
from pretok.fs.network import Result, explain, filesystem, http_answer, with_retries
from pretok.sources.files import BadFile, File
from pretok.urls import Url, is_on_hub, is_web

BLOCK = 8 << 20
MOST_REDIRECTS = 10
CHANGED = "the file changed during the run; run again once it is whole"
HUB_REQUEST = 64_000_000  # bytes; the Hub limits requests, so each should fetch about this many
STAMPS = (  # the keys under which filesystems and servers give a file's version, best first
    *("etag", "blob_id", "generation", "mtime", "lastmodified", "last-modified", "last_modified", "modify"),
    *("modificationtime", "content-md5", "digest"),
)


def remote_stamp(url: str, info: Mapping[str, Any]) -> str:
    """What tells this version of a file from others, from a filesystem's `info` or a reply's headers."""
    known = {key.lower(): value for key, value in info.items()}
    stamp = next((str(known[key]).strip('"') for key in STAMPS if known.get(key)), "")
    return stamp and stamp + Url.parse(url).version


def check_unchanged(file: File, size: int | None, stamp: str) -> None:
    """Refuse a file whose size or stamp is not as planned. What is unknown, now or then, is not compared."""
    is_resized = size is not None and size != file.size and (file.size or not is_web(file.url))
    if is_resized or (stamp and stamp != file.stamp and not file.stamp.startswith("unknown")):
        raise BadFile(CHANGED)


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


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]


@contextlib.contextmanager
def _ask_web(url: str, headers: dict[str, str], follow: bool) -> Iterator[_Reply]:
    fs, _ = filesystem(url)
    headers = fs.kwargs.get("headers", {}) | headers
    # Given a size, fsspec does not ask for one first.
    with fs.open(url, block_size=0, size=1, headers=headers, allow_redirects=follow) as stream:
        yield _Reply(stream.r.status, stream.r.headers, iter(lambda: stream.read(BLOCK), b""))


@contextlib.contextmanager
def _ask_hub(url: str, headers: dict[str, str], follow: bool) -> Iterator[_Reply]:
    from huggingface_hub import get_session

    with get_session().stream(
        "GET", url, headers=headers, timeout=network.SILENCE, follow_redirects=follow
    ) as reply:
        if reply.is_error:
            reply.raise_for_status()
        yield _Reply(reply.status_code, reply.headers, reply.iter_bytes())


def _address(url: str) -> tuple[str, dict[str, str]]:
    """A file's web address, and the headers that log in there."""
    if is_web(url):
        return url, {}
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    fs, path = filesystem(url)
    return fs.url(path), build_hf_headers(token=fs.token)


class _WebFile:
    """A file behind HTTP. One reply serves all the reads that follow each other.

    The Hub limits how many requests it gets. If it redirects, later requests go straight to the new address.
    If it serves the bytes itself, one long reply is copied to a temporary file as far as it is needed, so that
    reads can go back and forth without another request.
    """

    def __init__(self, file: File, seekable: bool) -> None:
        self.file, self.seekable = file, seekable
        self.moved_to: str | None = None  # where the Hub redirects to
        self.is_rate_limited = is_on_hub(file.url)  # whether the next request goes to the Hub
        self.has_served = False
        self.wanted_until = file.size  # No byte after this one is likely to be wanted.
        self.stack = contextlib.ExitStack()
        self.hang_up()

    def hang_up(self, failed: bool = False) -> None:
        self.stack.close()
        self.chunks: Iterator[bytes] = iter(())
        self.copy: Any = None
        self.first = self.at = self.limit = 0  # where the reply starts, has got to, and ends
        self.rest = b""

    def finish(self) -> None:
        """There is nothing left to check, as each reply was checked when it came."""

    def fetch(self, start: int, stop: int) -> bytes:
        is_near = self.first <= start <= self.at + 5 * HUB_REQUEST if self.copy else start == self.at
        if not is_near or stop > self.limit:
            self._request(start, stop)
        if self.copy:
            self.copy.seek(0, io.SEEK_END)
            self.copy.writelines(self._take(stop))
            self.copy.seek(start - self.first)
            return bytes(self.copy.read(stop - start))
        for _ in self._take(start):  # A server need not serve ranges.
            pass
        return b"".join(self._take(stop))

    def _take(self, stop: int) -> Iterator[bytes]:
        while self.at < stop:
            if not (data := self.rest or next(self.chunks, b"")):
                if not self.file.size:
                    return
                raise EOFError(f"the file ended {self.file.size - self.at} bytes early")
            data, self.rest = data[: stop - self.at], data[stop - self.at :]
            self.at += len(data)
            yield data
        if self.at == self.limit and (self.rest or next(self.chunks, b"")):  # This also frees the connection.
            raise BadFile(CHANGED)

    def _request(self, start: int, stop: int) -> None:
        for _ in range(MOST_REDIRECTS):
            self.hang_up()
            first, last, size = start, stop if self.seekable else self.file.size, self.file.size
            if self.seekable and self.is_rate_limited:  # Readers start with a footer, and then go back.
                first = 0 if size <= 2 * HUB_REQUEST else max(0, min(start, size - BLOCK))
                last = max(stop, self.wanted_until)
            if reply := self._ask(first, last):
                break
        else:
            raise BadFile("the server redirects in a circle")
        self._accept(reply, first, last)
        if self.seekable and (reply.status != 206 or self.is_rate_limited):
            if start - self.first > 5 * HUB_REQUEST:
                raise BadFile("the server does not serve parts of a file; download it first")
            self.copy = self.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def _ask(self, start: int, stop: int) -> _Reply | None:
        """None if the file must be asked for at another address."""
        headers = {"Accept-Encoding": "identity"}
        if self.file.size and (start or self.seekable):
            headers["Range"] = f"bytes={start}-{stop - 1}"
        if self.moved_to and not self.is_rate_limited:  # The user's login is not for another host.
            asking = _ask_hub(self.moved_to, headers, follow=True)
        else:
            home, login = _address(self.file.url)
            ask = _ask_web if is_web(self.file.url) else _ask_hub
            asking = ask(self.moved_to or home, login | headers, follow=not self.is_rate_limited)
        try:
            reply = self.stack.enter_context(asking)
        except Exception as error:
            if (status := http_answer(error)[0]) == 416:  # The range starts after the file's end.
                check_unchanged(self.file, start, "")
            if not (self.has_served and self.moved_to and 400 <= status < 408):
                raise
            self.moved_to, self.is_rate_limited, self.has_served = None, True, False  # Such addresses expire.
            return None
        if reply.status < 300:
            self.has_served = True
            return reply
        if not self.is_rate_limited or "Location" not in reply.headers:
            raise BadFile(f"the server answered {reply.status}, with no file")
        self.moved_to = urljoin(self.moved_to or home, reply.headers["Location"])
        self.is_rate_limited = Url.parse(self.moved_to)[:3] == Url.parse(home)[:3]
        return None

    def _accept(self, reply: _Reply, start: int, stop: int) -> None:
        self.chunks, size = reply.chunks, self.file.size
        is_part = reply.status == 206
        self.first, self.limit = (start, stop) if is_part else (0, size or 1 << 62)
        self.at = self.first
        length = reply.headers.get("Content-Range" if is_part else "Content-Length", "").rpartition("/")[2]
        is_known = length.isdecimal() and reply.headers.get("Content-Encoding", "identity") == "identity"
        # An hf:// file is pinned to its commit, and its stamp is git's.
        stamp = remote_stamp(self.file.url, reply.headers) if is_web(self.file.url) else ""
        check_unchanged(self.file, int(length) if is_known else None, stamp)


class RemoteFile(io.RawIOBase):
    """A remote file for any reader. A read gives fewer bytes than were asked for only at the file's end."""

    def __init__(self, file: File, seekable: bool) -> None:
        self.file, self.position = file, 0
        is_http = is_web(file.url) or (file.url.startswith("hf://") and not file.url.startswith("hf://buckets/"))
        self.origin = _WebFile(file, seekable) if is_http else _StoreFile(file)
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
        if joined and isinstance(self.origin, _WebFile):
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

    def retrying(self, action: Callable[[], Result]) -> Result:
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
    except (PretokError, MemoryError, UnicodeDecodeError):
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
