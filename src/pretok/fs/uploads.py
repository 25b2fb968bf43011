"""Uploads a file to S3 in parts while it is being written, with no copy on disk."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from pretok.errors import PretokError

PART_BYTES = 16 << 20
AT_ONCE = 3  # parts being sent; a single connection could not keep up with a worker


class Upload:
    """A file to write to. The object appears only when `complete` is called."""

    def __init__(self, request: Callable[[Callable[[Any, str], Any]], Any]) -> None:
        """`request` calls a function with the filesystem and the path, and again if the network fails."""
        self._request, self._pending, self._id = request, bytearray(), ""
        self._parts: list[Future[Any]] = []
        self._threads = ThreadPoolExecutor(AT_ONCE)

    def _call(self, method: str, **arguments: Any) -> Any:
        def call(fs: Any, path: str) -> Any:
            bucket, key, _ = fs.split_path(path)
            return fs.call_s3(method, Bucket=bucket, Key=key, **arguments)

        return self._request(call)

    def write(self, data: memoryview) -> None:
        self._pending += data
        # S3 allows at most 10,000 parts, so the later parts of a huge file are larger.
        if len(self._pending) >= PART_BYTES << max(0, len(self._parts) // 1000 - 5):
            self._send()

    def flush(self) -> None:
        pass

    def _send(self) -> None:
        self._id = self._id or self._call("create_multipart_upload")["UploadId"]
        if len(self._parts) >= AT_ONCE:
            self._parts[-AT_ONCE].result()
        part = {"UploadId": self._id, "PartNumber": len(self._parts) + 1, "Body": bytes(self._pending)}
        self._parts.append(self._threads.submit(self._call, "upload_part", **part))
        self._pending.clear()

    def complete(self) -> None:
        if not self._parts:
            self._request(lambda fs, path: fs.pipe_file(path, bytes(self._pending)))
            return
        if self._pending:
            self._send()
        parts = [
            {"PartNumber": number, "ETag": part.result()["ETag"]} for number, part in enumerate(self._parts, 1)
        ]
        self._call("complete_multipart_upload", UploadId=self._id, MultipartUpload={"Parts": parts})
        self._id = ""

    def close(self) -> None:
        """Remove the parts of an upload that was not completed."""
        self._threads.shutdown()
        if self._id:
            with contextlib.suppress(OSError, PretokError):
                self._call("abort_multipart_upload", UploadId=self._id)
