"""The readers' inner loops, which Numba compiles. Only this file is imported to call them.

Kernels read and write whole vectors, so each buffer of bytes ends in PADDING, which may hold anything.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.compiled.native import Kernels
from pretok.documents import Texts, offsets_of

PADDING = 256
KERNELS = Kernels(f"{__name__}.entries", Path(__file__).parent, "the file readers")
# What the kernel for CSV is told of a file. `longest` is the most bytes in a row.
TABLE = np.dtype(
    [(name, np.int64) for name in ("delimiter", "spaced", "quoted", "doubting", "width", "column", "longest")]
)


def padded(size: int) -> NDArray[np.uint8]:
    """Room for so many bytes and PADDING. Arrow's allocator keeps its pages for the next batch."""
    return np.frombuffer(pa.allocate_buffer(size + PADDING), np.uint8)


def are_utf8(texts: Texts) -> bool:
    return bool(KERNELS.call("are_utf8", texts.data, np.ascontiguousarray(texts.offsets), np.empty(64, np.uint8)))


def joined(parts: list[Texts]) -> Texts:
    offsets = offsets_of(np.concatenate([texts.lengths for texts in parts]))
    data = padded(offsets[-1])[:-PADDING]
    return Texts(np.concatenate([texts.bytes() for texts in parts], out=data), offsets)
