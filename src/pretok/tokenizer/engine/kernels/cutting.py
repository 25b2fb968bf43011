"""Stage 2: cut a window of text into spans, without running the pattern.

A cut is made only where a piece must end whatever came before, and where the text on its left
splits alone as it does in context. CJK text, whose pieces are whole phrases, is also cut where no
token can cross. Missing a possible cut costs time and never changes the ids.
"""

from pretok.tokenizer.engine.kernels.intrinsics import (
    between,
    count_ones,
    inlined,
    kernel,
    store_set_bits,
    trailing_zeros,
    widen_eight,
)
from pretok.tokenizer.engine.layout import (
    DOCUMENT_END,
    FIRST_WIDE,
    GPT2,
    LAST_WIDE,
    O200K,
    SLICE_END,
    TIE_RIGHT_LETTER,
    ZHINAO,
    Array,
    State,
)
from pretok.tokenizer.engine.native import processor

STRIDE = 62  # of 64 bytes, the first and the last are only context
INNER_BITS = (1 << STRIDE) - 1
# LLVM compresses a vector on any processor, but where that is not one instruction, it is slow.
CAN_COMPRESS = "+avx512vbmi2" in processor()[1]


@inlined
def _is(text: Array, at: int, byte: int) -> int:
    return between(text, at, byte, byte)


@inlined
def _safe_cuts(text: Array, at: int, pattern: int) -> int:
    """Bit k is set where a cut before text[at + k] is safe. `mask << 1` reads "after a byte of mask"."""
    end = between(text, at, SLICE_END, DOCUMENT_END)
    plain = between(text, at, 0x00, 0x7F) | end
    visible = between(text, at, 0x21, 0x7E)
    letter = between(text, at, 0x41, 0x5A) | between(text, at, 0x61, 0x7A)
    digit = between(text, at, 0x30, 0x39)
    space = _is(text, at, 0x20)
    newline = _is(text, at, 0x0A)
    blank = space | _is(text, at, 0x09)
    # Whitespace beyond ASCII starts with C2, or with E1 to E3 and then 80, 81 or 9A.
    doubtful = between(text, at, 0xE1, 0xE3) & (between(text, at + 1, 0x80, 0x81) | _is(text, at + 1, 0x9A))
    solid = visible | between(text, at, 0xC3, 0xF4) & ~doubtful

    after_word = letter << 1 & plain & ~letter
    after_line = newline << 1 & solid
    if pattern == GPT2:  # Punctuation takes no newlines, and a newline is whitespace like any other.
        blank |= newline
    last_blank = blank & solid >> 1
    if pattern == O200K:  # A word takes its contraction, and punctuation takes slashes after newlines.
        after_word &= ~_is(text, at, 0x27)
        after_line &= ~_is(text, at, 0x2F)
    if pattern == ZHINAO:  # A run of spaces is counted as a whole.
        last_blank &= ~(space << 1)
    after_number = digit << 1 & plain & ~digit
    return after_word | after_line | last_blank | after_number | visible << 1 & (blank | end) | end << 1


@inlined
def _wide_code(text: Array, at: int) -> int:
    return (text[at] & 0x0F) << 12 | (text[at + 1] & 0x3F) << 6 | text[at + 2] & 0x3F


@inlined
def _untied(state: State, text: Array, base: int, borders: int, last: int, tail: int) -> tuple[int, int, int]:
    """Those borders between CJK characters that no token can cross, and the next call's `last` and `tail`.

    In o200k, letters after a small one stop at a capital, but alone they would take it. So such a run is
    not cut. `tail` is that tie, as it stood at the border `last`.
    """
    cuts, cased = 0, TIE_RIGHT_LETTER * (state.pattern == O200K)
    while borders:
        bit = borders & -borders
        at = base + trailing_zeros(borders)
        borders ^= bit
        if cased and at != last + 3:
            tail = cased * (at > 3 and 0x61 <= text[at - 4] < SLICE_END)
        left = _wide_code(text, at - 3)
        ties = state.ties_after[left] | tail & state.ties_before[left]
        cuts |= 0 if ties & state.ties_before[_wide_code(text, at)] else bit
        last, tail = at, ties & cased
    return cuts, last, tail


@inlined
def _store_by_table(state: State, at: int, bits: int, base: int) -> None:
    for first in range(0, 64, 8):
        byte = bits >> first & 0xFF
        widen_eight(state.cuts, at, state.set_bits, 8 * byte, base + first)
        at += count_ones(byte)


@kernel
def cut_window(state: State, text: Array, size: int) -> int:
    """Write the spans' borders in the first `size` bytes to `state.cuts`, and return how many spans."""
    cuts, pattern = state.cuts, state.pattern
    count = earlier = last = tail = 0
    for at in range(0, size, STRIDE):
        bits = _safe_cuts(text, at, pattern) >> 1 & INNER_BITS
        wide = between(text, at, FIRST_WIDE, LAST_WIDE)
        borders = (wide & (wide << 3 | earlier)) >> 1 & INNER_BITS
        earlier = wide >> STRIDE - 3 & 7
        if borders:
            more, last, tail = _untied(state, text, at + 1, borders, last, tail)
            bits |= more
        if size - at < STRIDE:
            bits &= (1 << size - at) - 1
        if CAN_COMPRESS:
            store_set_bits(cuts, count + 1, bits, at + 1)
        else:
            _store_by_table(state, count + 1, bits, at + 1)
        count += count_ones(bits)
    return count
