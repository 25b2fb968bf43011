"""Files being written, with their size and checksum so far."""

import errno
import fcntl
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

STEP_BYTES = 1 << 20  # hashed while they are still in the processor's cache
BLOCK_BYTES = 8 << 20
ALIGNMENT = 2 << 20  # a huge page, which the disk takes as one piece


class Sink:
    closed = False  # for Arrow's writer

    def __init__(self, file: Any) -> None:
        self.file, self.hash, self.size = file, xxhash.xxh3_64(), 0
        self._new_start = b""

    def write(self, data: Any) -> None:
        """No step crosses the edge of a block."""
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        while step := view[: STEP_BYTES - self.size % STEP_BYTES]:
            self.hash.update(step)
            self._put(step)
            self.size, view = self.size + len(step), view[len(step) :]

    def _put(self, step: memoryview) -> None:
        self.file.write(step)

    def replace_start(self, start: bytes, rest: Iterable[Any]) -> None:
        """Correct the first bytes of a local file. The checksum needs all that follows them once more."""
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
    """Is on the disk when it is finished. Whole blocks go past the page cache, which costs more than it saves."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        memory = np.empty(BLOCK_BYTES + ALIGNMENT, np.uint8)
        self.block = memory[-memory.ctypes.data % ALIGNMENT :][:BLOCK_BYTES]

    def _put(self, step: memoryview) -> None:
        start = self.size % BLOCK_BYTES
        self.block[start : start + len(step)] = np.frombuffer(step, np.uint8)  # NumPy copies without the GIL.
        if start + len(step) == BLOCK_BYTES:
            self.file.write(self.block[_write_directly(self.file.fileno(), self.block.data) :])
            self.file.flush()

    def finish(self) -> None:
        self.file.write(self.block[: self.size % BLOCK_BYTES])
        del self.block
        super().finish()
        os.fsync(self.file.fileno())


def _write_directly(descriptor: int, block: memoryview) -> int:
    """How much was written: nothing, on a system that has no such writes."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))
        return os.write(descriptor, block)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
