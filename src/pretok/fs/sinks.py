"""Files being written, with their size and checksum so far."""

import errno
import fcntl
import os
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

STEP_BYTES = 1 << 20  # hashed and written at a time, so that they stay in the processor's cache
BLOCK_BYTES = 8 << 20
ALIGNMENT = 2 << 20  # a huge page, which the disk takes as one piece


class Sink:
    closed = False  # for Arrow's writer

    def __init__(self, file: Any) -> None:
        self.file, self.hash, self.size = file, xxhash.xxh3_64(), 0
        self._new_start = b""

    def write(self, data: Any) -> None:
        """Steps end at multiples of STEP_BYTES, so that none crosses the end of a `DurableSink`'s block."""
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        while step := view[: STEP_BYTES - self.size % STEP_BYTES]:
            self.hash.update(step)
            self._put(step)
            self.size, view = self.size + len(step), view[len(step) :]

    def _put(self, step: memoryview) -> None:
        self.file.write(step)

    def replace_start(self, start: bytes, rest: Iterable[Any]) -> None:
        """Correct the first bytes of a local file. `rest` is all that follows them, for the new checksum."""
        self._new_start, self.hash = start, xxhash.xxh3_64(start)
        for data in rest:
            self.hash.update(data)

    def finish(self) -> None:
        self.file.flush()
        if self._new_start:
            os.pwrite(self.file.fileno(), self._new_start, 0)

    @property
    def checksum(self) -> str:
        return self.hash.hexdigest()


class DurableSink(Sink):
    """A file that `finish` syncs to disk. Whole blocks bypass the page cache, because that is faster.

    The disk has a cache too. It is flushed in the background, so that `finish` has little left to wait for.
    """

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        memory = np.empty(BLOCK_BYTES + ALIGNMENT, np.uint8)
        self.block = memory[-memory.ctypes.data % ALIGNMENT :][:BLOCK_BYTES]
        self._flusher: threading.Thread | None = None
        self._failure: OSError | None = None

    def _put(self, step: memoryview) -> None:
        start = self.size % BLOCK_BYTES
        self.block[start : start + len(step)] = np.frombuffer(step, np.uint8)  # NumPy copies without the GIL.
        if start + len(step) == BLOCK_BYTES:
            self.file.write(self.block[_write_directly(self.file.fileno(), self.block.data) :])
            self.file.flush()
            if not (self._flusher and self._flusher.is_alive()):
                self._flusher = threading.Thread(target=self._flush, args=(os.dup(self.file.fileno()),))
                self._flusher.start()

    def _flush(self, descriptor: int) -> None:
        """The descriptor is its own, because after an error the file is closed without waiting for this."""
        try:
            os.fsync(descriptor)
        except OSError as error:  # Linux reports a failed write to one fsync only.
            self._failure = error
        finally:
            os.close(descriptor)

    def finish(self) -> None:
        self.file.write(self.block[: self.size % BLOCK_BYTES])
        del self.block
        super().finish()
        if self._flusher:
            self._flusher.join()
        if self._failure:
            raise self._failure
        os.fsync(self.file.fileno())


def _write_directly(descriptor: int, block: memoryview) -> int:
    """Write with O_DIRECT. Returns the bytes written, which is 0 if the filesystem refuses such writes."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))
        return os.write(descriptor, block)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
