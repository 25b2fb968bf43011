"""Snappy, which most Parquet is compressed with. Its format is in format_description.txt of google/snappy.

The data is a row of elements. Each starts with a tag, and is a literal or a copy of earlier output.
"""

import numpy as np

from pretok.compiled.intrinsics import copy, inlined, size_of
from pretok.compiled.memory import Array
from pretok.sources.kernels import PADDING
from pretok.sources.kernels.moving import copy_32_of_either, copy_64, word_at

TAGS = np.arange(256)
KINDS, COUNTS = TAGS & 3, (TAGS >> 2) + 1
# By tag: the bytes that it gives, and how to take a copy's distance from the bytes after it.
LENGTHS = np.where(KINDS == 1, (TAGS >> 2 & 7) + 4, COUNTS)
MASKS = np.array([0, 0xFF, 0xFFFF, 0xFFFFFFFF])[KINDS]
HIGH_BITS = np.where(KINDS == 1, TAGS >> 5 << 8, 0)
# The least distance at which one vector does an element's work.
NEAREST = np.where((LENGTHS > 32) | (KINDS == 3), 1 << 40, LENGTHS * (KINDS > 0))


def unsnap(data: Array, out: Array, steps: Array, places: Array) -> int:
    """Decode the elements that are whole in `data` and fit in `out`. Returns 0, or -1 for a copy from nowhere.

    `places` holds where to read and where to write, before and after.
    """
    at, to, size, room = places[0], places[1], size_of(data) - PADDING, size_of(out) - PADDING
    while at < size:
        # Finding the next tag is what each element waits for, so that is done ahead, for every byte at once.
        first, stop = at, min(at + size_of(steps), size - 64)
        for n in range(stop - first):
            tag = data[first + n]
            steps[n] = (tag & 3) + 1 if tag & 3 else (tag >> 2) + 2
        while True:
            while at < stop and to < room - 32:
                tag = data[at]
                distance = word_at(data, at + 1) & MASKS[tag] | HIGH_BITS[tag]
                if distance < NEAREST[tag] or distance > to:
                    break
                copy_32_of_either(out, to, tag & 3 == 0, data, at + 1, out, to - distance)
                at, to = at + steps[at - first], to + LENGTHS[tag]
            step, length = _element(data, at, size, out, to, room)
            if step <= 0:
                places[0], places[1] = at, to
                return step
            at, to = at + step, to + length
            if at >= stop:
                break
    places[0], places[1] = at, to
    return 0


@inlined
def _element(data: Array, at: int, size: int, out: Array, to: int, room: int) -> tuple[int, int]:
    """Decode any element. Returns the bytes read and written; 0 if it does not fit, and -1 if it is invalid."""
    tag, after = data[at], word_at(data, at + 1)
    kind, length = tag & 3, LENGTHS[tag]
    if not kind:
        extra = max(length - 60, 0)
        if extra:
            length = (after & (1 << 8 * extra) - 1) + 1
        if at + 1 + extra + length > size or to + length > room:
            return 0, 0
        copy(out, to, data, at + 1 + extra, length)
        return 1 + extra + length, length
    step, distance = (1 << kind - 1) + 1, after & MASKS[tag] | HIGH_BITS[tag]
    if at + step > size or to + length > room:
        return 0, 0
    if not 0 < distance <= to:
        return -1, 0
    start, done = to - distance, 0
    while done < length:  # A copy that overlaps itself repeats a pattern, which doubles each time.
        copy_64(out, to + done, out, start)
        done += done + distance
    return step, length
