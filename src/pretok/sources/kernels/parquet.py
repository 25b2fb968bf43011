"""The two encodings of Parquet that nearly all text has: Encodings.md of apache/parquet-format."""

from pretok.compiled.intrinsics import size_of
from pretok.compiled.memory import Array
from pretok.sources.kernels import PADDING
from pretok.sources.kernels.moving import move, word_at


def join_plain(data: Array, offsets: Array) -> int:
    """Take out the length before each value, in place. Returns 0, or -1 if they overrun. No padding is needed."""
    at, to, size = 0, 0, size_of(data)
    offsets[0] = 0
    for value in range(1, size_of(offsets)):
        length = word_at(data, at) if at + 4 <= size else 0
        if at + 4 + length > size:
            return -1
        move(data, to, at + 4, length)
        at, to = at + 4 + length, to + length
        offsets[value] = to
    return 0


def unpack_runs(data: Array, width: int, out: Array) -> int:
    """Fill `out` with integers of a width that are in runs, repeated or packed. Returns 0, or -1 if they end."""
    at, done, size = 0, 0, size_of(data) - PADDING
    while done < size_of(out):
        header, shift = 0, 0
        while shift < 35:
            header, shift, at = header | (data[at] & 127) << shift, shift + 7, at + 1
            if data[at - 1] < 128:
                break
        is_packed = header & 1
        claimed = (header >> 1) * (8 if is_packed else 1)
        count = min(claimed, size_of(out) - done)
        used = (count if is_packed else 1) * width + 7 >> 3
        # Writers fill up the last packed run, and some leave out the end of its last eight values.
        is_too_long = at + (claimed - 8) * width // 8 > size if is_packed else claimed > count
        if not count or at + used > size or is_too_long:
            return -1
        mask = (1 << (width if is_packed else 8 * used)) - 1  # A repeated value has whole bytes.
        for n in range(count):
            bit = n * width * is_packed
            byte = at + (bit >> 3)
            out[done + n] = (word_at(data, byte) | data[byte + 4] << 32) >> (bit & 7) & mask
        at, done = at + used, done + count
    return 0
