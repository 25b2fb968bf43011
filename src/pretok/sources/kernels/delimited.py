"""Taking one column's text from CSV, as Python's reader would. It stops at the first row that is not plain."""

from typing import Any

from pretok.compiled.intrinsics import count_ones, equal, inlined, size_of, trailing_zeros
from pretok.compiled.memory import Array
from pretok.sources.kernels.moving import copy_64

QUOTE, SPACE, TAB, RETURN, NEWLINE = b'" \t\r\n'
UNSURE = -1


@inlined
def count_byte(text: Array, start: int, stop: int, byte: int) -> int:
    count = 0
    for at in range(start, stop, 64):
        found = equal(text, at, byte)
        count += count_ones(found if stop - at >= 64 else found & (1 << stop - at) - 1)
    return count


@inlined
def _quoted(text: Array, at: int, size: int, out: Array, to: int) -> tuple[int, int, int]:
    """From after an opening quote. Returns the places after the closing one and the output, and the line ends."""
    lines = 0
    while at < size:
        base, quotes = at, equal(text, at, QUOTE)
        ends = equal(text, at, NEWLINE) | equal(text, at, RETURN) & ~equal(text, at + 1, NEWLINE)
        while quotes:
            copy_64(out, to, text, at)
            quote, bit = base + trailing_zeros(quotes), quotes & -quotes
            if text[quote + 1] != QUOTE:
                return quote + 1 if quote < size else UNSURE, to + quote - at, lines + count_ones(ends & bit - 1)
            at, to, quotes = quote + 2, to + quote + 1 - at, quotes & ~(3 * bit)
        copy_64(out, to, text, at)
        at, to, lines = max(at, base + 64), to + max(0, base + 64 - at), lines + count_ones(ends)
    return UNSURE, to, lines


@inlined
def _unquoted(text: Array, at: int, delimiter: int, out: Array, to: int) -> tuple[int, int]:
    while True:
        copy_64(out, to, text, at)
        marks = equal(text, at, delimiter) | equal(text, at, NEWLINE) | equal(text, at, RETURN)
        if marks:
            return at + trailing_zeros(marks), to + trailing_zeros(marks)
        at, to = at + 64, to + 64


def csv_texts(text: Array, size: int, table: Any, out: Array, offsets: Array, lines: Array, ends: Array) -> int:
    """Read whole lines. Returns the number of rows that are not empty, and gives each its text and first line.

    `ends` holds the bytes and the lines that have been read, before and after.
    """
    rows = offsets[0] = 0
    while ends[0] < size and rows < size_of(offsets) - 1:
        at, to, cells, filled, height = ends[0], offsets[rows], 0, 0, 1
        while True:
            while table.spaced and text[at] == SPACE:
                at += 1
            if table.quoted and text[at] == QUOTE:
                at, end, more = _quoted(text, at + 1, size, out, to)
                if at == UNSURE:
                    return rows
                height += more
            else:
                at, end = _unquoted(text, at, table.delimiter, out, to)
            filled = cells + 1 if end > to else filled  # up to the last cell that is not empty
            to = end if cells == table.column else to
            at, cells = at + 1, cells + 1
            if text[at - 1] != table.delimiter:
                break
        if (text[at - 1] != NEWLINE and text[at - 1] != RETURN) or at - ends[0] > table.longest:
            return rows
        if table.doubting and height > 1:  # Each of its lines may be a row.
            breaks, tabs = count_byte(text, ends[0], at - 1, NEWLINE), count_byte(text, ends[0], at, TAB)
            if tabs == (breaks + 1) * (cells - 1):
                return rows
        if filled:
            if not filled <= table.width <= cells:
                return rows
            offsets[rows + 1], lines[rows], rows = to, ends[1] + 1, rows + 1
        ends[0], ends[1] = at + (text[at - 1] == RETURN and text[at] == NEWLINE), ends[1] + height
    return rows
