"""Fetching ranges of a file over HTTP, from a web server or the Hub, in few requests."""

import contextlib
import io
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin

from pretok.fs import network
from pretok.fs.network import filesystem, http_answer
from pretok.sources.files import BadFile, File
from pretok.sources.stamps import CHANGED, check_unchanged, remote_stamp
from pretok.urls import Url, is_on_hub, is_web

BLOCK = 8 << 20
MOST_REDIRECTS = 10
HUB_REQUEST = 64_000_000  # bytes; the Hub limits requests, so each should fetch about this many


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


class WebFile:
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
