"""Fetching ranges of a remote file whose size is known. Each range takes one request."""

import functools
import os
from typing import TYPE_CHECKING, Any

from pretok.errors import PretokError
from pretok.fs.folders import Folder, RemoteFolder
from pretok.fs.memo import Memo
from pretok.fs.network import CONNECTIONS, Reply, filesystem, http_answer
from pretok.urls import is_s3, is_web

if TYPE_CHECKING:
    from pretok.fs.direct import Shortcut

PATIENCE = 3  # Training makes millions of requests, so each is tried three times as often as usual.
FEW_CONNECTIONS = 4  # for FTP, SFTP and the like, where each thread logs in
SIGNED_SECONDS = 6 * 3600
_cache = Memo(64 << 20)


async def _ask_web(fs: Any, url: str, wanted: str, is_whole: bool) -> Reply:
    headers = fs.kwargs.get("headers", {}) | {"Range": wanted, "Accept-Encoding": "identity"}
    session = await fs.set_session()
    async with session.get(fs.encode_url(url), **fs.kwargs | {"headers": headers}) as reply:
        reply.raise_for_status()
        is_part = reply.status == 206
        size = reply.headers.get("Content-Range" if is_part else "Content-Length", "").rpartition("/")[2]
        return Reply(await reply.read() if is_part or is_whole else None, size, reply.headers.get("ETag"))


async def _ask_s3(fs: Any, path: str, wanted: str) -> Reply:
    bucket, key, _ = fs.split_path(path)
    reply = await fs._call_s3("get_object", Bucket=bucket, Key=key, Range=wanted, **fs.req_kw)
    try:
        return Reply(await reply["Body"].read(), reply.get("ContentRange", "").rpartition("/")[2], reply["ETag"])
    finally:
        reply["Body"].close()


@functools.lru_cache(256)
def _shared_filesystem(url: str, pid: int, signature: str | None = None) -> tuple[Any, str]:
    """Looking one up takes as long as a request. It does not survive a fork, so each process has its own."""
    return filesystem(url, signature)


@functools.lru_cache(256)
def _shortcut(url: str) -> Shortcut:
    import fsspec

    from pretok.fs.direct import Shortcut

    return Shortcut(fsspec.config.conf.get(url.partition(":")[0], {}))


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
        self._has_right_size, self._signed = False, ""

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

    def _ask(self, start: int, stop: int) -> Reply:
        if not (is_web(url := self.folder.url) or is_s3(url)):
            return self._ask_any(start, stop)
        wanted = f"bytes={start}-{stop - 1}"
        if reply := _shortcut(url).get(self._address, wanted, stop - start):
            return reply
        from fsspec.asyn import sync

        self._signed, (fs, root) = "", _shared_filesystem(url, os.getpid())  # The signature may have expired.
        if is_s3(url):
            return Reply(*sync(fs.loop, _ask_s3, fs, f"{root}/{self.name}", wanted))
        return Reply(*sync(fs.loop, _ask_web, fs, self.folder.path(self.name), wanted, stop - start == self.size))

    def _address(self) -> str:
        """The file's URL on the web. For S3, that is signed."""
        if not is_s3(self.folder.url):
            return self.folder.path(self.name)
        if not (signed := self._signed):
            fs, root = _shared_filesystem(self.folder.url, os.getpid(), "s3v4")
            signed = self._signed = fs.url(f"{root}/{self.name}", SIGNED_SECONDS)
        return signed

    def _ask_any(self, start: int, stop: int) -> Reply:
        fs, path = filesystem(self.folder.path(self.name))
        try:
            size = "" if self._has_right_size else str(fs.size(path))
            return Reply(fs.cat_file(path, start, stop), size, None)
        except Exception:
            fs.clear_instance_cache()  # It may be a single connection, which is dead.
            raise

    def _damaged(self, how: str) -> PretokError:
        return PretokError(f"{self.folder}/{self.name} {how}; `pretok verify` lists all damage")
