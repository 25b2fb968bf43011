"""Fetching ranges of a remote file whose size is known. Each range takes one request."""

import functools
import os
from typing import Any, NamedTuple

from pretok.errors import PretokError
from pretok.fs.folders import Folder, RemoteFolder
from pretok.fs.memo import Memo
from pretok.fs.network import CONNECTIONS, filesystem, http_answer
from pretok.urls import is_s3, is_web

PATIENCE = 3  # Training makes millions of requests, so each is tried three times as often as usual.
FEW_CONNECTIONS = 4  # for FTP, SFTP and the like, where each thread logs in
_cache = Memo(64 << 20)


class _Reply(NamedTuple):
    data: bytes | None  # None if the server would send the whole file in place of the range
    size: str  # of the whole file, if the server tells it
    etag: str | None


async def _ask_web(fs: Any, url: str, wanted: str, is_whole: bool) -> _Reply:
    headers = fs.kwargs.get("headers", {}) | {"Range": wanted, "Accept-Encoding": "identity"}
    session = await fs.set_session()
    async with session.get(fs.encode_url(url), **fs.kwargs | {"headers": headers}) as reply:
        reply.raise_for_status()
        is_part = reply.status == 206
        size = reply.headers.get("Content-Range" if is_part else "Content-Length", "").rpartition("/")[2]
        return _Reply(await reply.read() if is_part or is_whole else None, size, reply.headers.get("ETag"))


async def _ask_s3(fs: Any, path: str, wanted: str) -> _Reply:
    bucket, key, _ = fs.split_path(path)
    reply = await fs._call_s3("get_object", Bucket=bucket, Key=key, Range=wanted, **fs.req_kw)
    try:
        return _Reply(await reply["Body"].read(), reply.get("ContentRange", "").rpartition("/")[2], reply["ETag"])
    finally:
        reply["Body"].close()


@functools.lru_cache(256)
def _shared_filesystem(url: str, pid: int) -> tuple[Any, str]:
    """Looking one up takes as long as a request. It does not survive a fork, so each process has its own."""
    return filesystem(url)


def connections(folder: Folder) -> int:
    """How many threads should read from a folder at once. A local one needs none."""
    if not isinstance(folder, RemoteFolder):
        return 0
    return CONNECTIONS if _shared_filesystem(folder.url, os.getpid())[0].async_impl else FEW_CONNECTIONS


class RangedFile:
    """Each reply is checked against the size that the file should have, and against the first reply's ETag."""

    def __init__(self, folder: RemoteFolder, name: str, size: int, checksum: str) -> None:
        self.folder, self.name, self.size, self.checksum = folder, name, size, checksum
        self._etag: str | None = None
        self._has_right_size = False

    def cached(self, start: int, stop: int) -> bytes:
        """For ranges that will be wanted again."""
        key = self.folder.url, self.name, self.checksum, start, stop
        return _cache.get(key, lambda: self.fetch(start, stop))

    def fetch(self, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        return self.folder.attempt(lambda: self._checked(start, stop), self.name, PATIENCE)

    def _checked(self, start: int, stop: int) -> bytes:
        try:
            data, size, etag = self._ask(start, stop)
        except Exception as error:
            if http_answer(error)[0] != 416:
                raise
            raise self._damaged(f"has fewer than {self.size} bytes") from None
        if size.isdecimal() and int(size) != self.size:
            raise self._damaged(f"has {size} bytes, not {self.size}")
        if data is None or len(data) > stop - start:
            raise PretokError(
                f"the server of {self.folder} does not serve parts of a file (it ignores the Range header); "
                "use one that does, or copy the folder to a local disk"
            )
        self._etag, self._has_right_size = self._etag or etag, True
        if etag and etag != self._etag:
            raise self._damaged("has changed since the folder was opened")
        if len(data) < stop - start:
            self._has_right_size = False
            raise EOFError(f"the reply ended {stop - start - len(data)} bytes early")
        return data

    def _ask(self, start: int, stop: int) -> _Reply:
        from fsspec.asyn import sync

        url, wanted = self.folder.url, f"bytes={start}-{stop - 1}"
        if is_web(url) or is_s3(url):
            fs, root = _shared_filesystem(url, os.getpid())
            if is_s3(url):
                return _Reply(*sync(fs.loop, _ask_s3, fs, f"{root}/{self.name}", wanted))
            return _Reply(
                *sync(fs.loop, _ask_web, fs, self.folder.path(self.name), wanted, stop - start == self.size)
            )
        fs, path = filesystem(self.folder.path(self.name))
        try:
            size = "" if self._has_right_size else str(fs.size(path))
            return _Reply(fs.cat_file(path, start, stop), size, None)
        except Exception:
            fs.clear_instance_cache()  # It may be a single connection, which is dead.
            raise

    def _damaged(self, how: str) -> PretokError:
        return PretokError(f"{self.folder}/{self.name} {how}; `pretok verify` lists all damage")
