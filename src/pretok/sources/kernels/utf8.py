"""Checking UTF-8, 64 bytes at a time."""

from pretok.compiled.intrinsics import between, copy, equal, inlined, kernel, size_of
from pretok.compiled.memory import Array

STRIDE = 61  # of 64 bytes, the first three are only context


@inlined
def _faults(text: Array, at: int) -> int:
    """A bit for each of 64 bytes that cannot follow those before it. The first three bits mean nothing."""
    high = between(text, at, 0x80, 0xFF)
    if not high:
        return 0
    following, leads = between(text, at, 0x80, 0xBF), between(text, at, 0xC2, 0xF4)
    expected = leads << 1 | between(text, at, 0xE0, 0xF4) << 2 | between(text, at, 0xF0, 0xF4) << 3
    low, lowest = between(text, at, 0x80, 0x9F), between(text, at, 0x80, 0x8F)
    overlong = equal(text, at, 0xE0) << 1 & low | equal(text, at, 0xF0) << 1 & lowest
    no_character = equal(text, at, 0xED) << 1 & ~low | equal(text, at, 0xF4) << 1 & ~lowest
    return expected ^ following | high & ~(following | leads) | overlong | no_character


@kernel
def _edge_faults(text: Array, at: int, start: int, stop: int, spare: Array) -> int:
    """The same, with zeros for all that is not from `start` to `stop`."""
    for n in range(64):
        spare[n] = 0
    first = max(at, start)
    copy(spare, first - at, text, first, min(at + 64, stop) - first)
    return _faults(spare, 0)


@kernel
def is_utf8(text: Array, start: int, stop: int, spare: Array) -> bool:
    """This text needs no padding. `spare` is room for 64 bytes."""
    faults = 0
    for at in range(start - 3, stop - 2, STRIDE):  # up to the byte after the last
        faults |= _faults(text, at) if start <= at <= stop - 64 else _edge_faults(text, at, start, stop, spare)
    return not faults & ~7


def are_utf8(text: Array, offsets: Array, spare: Array) -> int:
    """1 if the offsets are in order and within the text, and all between two of them is UTF-8. Else 0."""
    last, stop = 0, offsets[size_of(offsets) - 1]
    for n in range(size_of(offsets)):
        if not last <= offsets[n] <= stop <= size_of(text):
            return 0
        last = offsets[n]
        if last < stop and text[last] & 0xC0 == 0x80:
            return 0
    return 1 if is_utf8(text, offsets[0], stop, spare) else 0
