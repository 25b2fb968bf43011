"""Files being written, with their size and checksum so far."""

import errno
import fcntl
import os
from typing import Any, BinaryIO

import numpy as np
import xxhash

STEP_BYTES = 1 << 20  # hashed while they are still in the processor's cache
BLOCK_BYTES = 8 << 20
ALIGNMENT = 2 << 20  # a huge page, which the disk takes as one piece


class Sink:
    closed = False  # for Arrow's writer

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.hash, self.size = file, xxhash.xxh3_64(), 0

    def write(self, data: Any) -> None:
        """No step crosses the edge of a block."""
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        while step := view[: STEP_BYTES - self.size % STEP_BYTES]:
            self.hash.update(step)
            self._put(step)
            self.size, view = self.size + len(step), view[len(step) :]

    def _put(self, step: memoryview) -> None:
        self.file.write(step)

    def finish(self) -> None:
        self.file.flush()

    @property
    def checksum(self) -> str:
        return self.hash.hexdigest()


class DurableSink(Sink):
    """Is on the disk when it is finished. Whole blocks go past the page cache, which costs more than it saves."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        memory = np.empty(BLOCK_BYTES + ALIGNMENT, np.uint8)
        self.block = memory[-memory.ctypes.data % ALIGNMENT :][:BLOCK_BYTES].data

    def _put(self, step: memoryview) -> None:
        start = self.size % BLOCK_BYTES
        self.block[start : start + len(step)] = step
        if start + len(step) == BLOCK_BYTES:
            self.file.write(self.block[_write_directly(self.file.fileno(), self.block) :])
            self.file.flush()

    def finish(self) -> None:
        self.file.write(self.block[: self.size % BLOCK_BYTES])
        self.block.release()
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
