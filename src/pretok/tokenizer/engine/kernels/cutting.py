"""Stage 2: cut a window of text into spans, without running the pattern.

A cut is made only where a pretoken must end whatever came before, and where the text on its left
splits alone as it does in context. CJK text, whose pretokens are whole phrases, is also cut where no
token can cross. SentencePiece has no pattern, so that is the rule for all its cuts. Missing a possible cut
costs time and never changes the ids.
"""

from pretok.compiled.intrinsics import (
    between,
    count_ones,
    equal,
    inlined,
    separate,
    store_set_bits,
    trailing_zeros,
    widen_eight,
)
from pretok.compiled.target import processor
from pretok.tokenizer.engine.layout import (
    ADDED_TOKEN,
    CONTRACTIONS_IN_WORDS,
    DOCUMENT_END,
    FIRST_WIDE,
    JOINS_RIGHT_LETTER,
    LAST_WIDE,
    SLICE_END,
    Array,
    State,
)

STRIDE = 62  # of 64 bytes, the first and the last are only context
INNER_BITS = (1 << STRIDE) - 1
# LLVM compresses a vector on any processor, but where that is not one instruction, it is slow.
CAN_COMPRESS = "+avx512vbmi2" in processor()[1]


@inlined
def _carried(earlier: int, distance: int) -> int:
    """What `mask << distance` lacks at its start, given the last stride's mask."""
    return earlier >> STRIDE - distance & (1 << distance) - 1


@inlined
def _safe_cuts(state: State, text: Array, at: int, mark: int, after_space: int) -> tuple[int, int]:
    """Bit k is set where a cut before text[at + k] is safe. `mask << 1` reads "after a byte of mask".

    Also returns the next stride's `after_space`: the places where this one's whitespace may end.
    """
    plain = between(text, at, 0x00, 0x7F) | mark
    visible = between(text, at, 0x21, 0x7E)
    letter = between(text, at, 0x41, 0x5A) | between(text, at, 0x61, 0x7A)
    digit = between(text, at, 0x30, 0x39)
    space = equal(text, at, 0x20)
    newline = equal(text, at, 0x0A)
    blank = space | equal(text, at, 0x09)
    solid, doubtful, after_word = visible, 0, letter << 1 & plain & ~letter
    if ~plain:
        # Whitespace beyond ASCII starts with C2, or with E1 to E3 and then 80, 81 or 9A.
        doubtful = between(text, at, 0xE1, 0xE3) & (between(text, at + 1, 0x80, 0x81) | equal(text, at + 1, 0x9A))
        solid |= between(text, at, 0xC3, 0xF4) & ~doubtful
        cyrillic, quote_or_dash = between(text, at, 0xD0, 0xD1), equal(text, at, 0xE2) & equal(text, at + 1, 0x80)
        after_word |= cyrillic << 2 & plain & ~letter | letter << 1 & quote_or_dash
    symbol, slash = visible & ~(letter | digit), 0
    after_line = newline << 1 & solid
    if not state.lines:  # Punctuation takes no newlines, and a newline is whitespace like any other.
        blank |= newline
    last_blank = blank & solid >> 1
    if state.contractions == CONTRACTIONS_IN_WORDS:
        after_word &= ~equal(text, at, 0x27)
    if state.slashes:
        slash = equal(text, at, 0x2F)
    if state.isolated:  # Whitespace stays whole before a digit, and before some characters beyond ASCII.
        latin = equal(text, at, 0xC2)
        after_space |= between(text, at, 0x09, 0x20) << 1 | latin << 2 | doubtful << 3
        last_blank &= (visible & ~digit) >> 1 | ~after_space
        after_line &= -1 if state.lines else visible
        after_space = _carried(latin, 2) | _carried(doubtful, 3)
    if state.sentencepiece:
        last_blank |= blank & ~(blank << 1) | mark
    after_number = digit << 1 & plain & ~digit
    after_symbols = (symbol & ~slash | space) << 2 & symbol << 1 & letter  # One alone would be the word's prefix.
    after_others = after_line & ~slash | after_number | after_symbols | visible << 1 & (blank | mark)
    return after_word | last_blank | after_others, after_space


@inlined
def _between_tokens(state: State, text: Array, base: int, cuts: int) -> int:
    """Those cuts that lie between two bytes that no token holds side by side."""
    unchecked = cuts
    while unchecked:
        bit, at = unchecked & -unchecked, base + trailing_zeros(unchecked)
        unchecked ^= bit
        cuts ^= bit & -state.byte_joins[text[at - 1] << 8 | text[at]]
    return cuts


@inlined
def _wide_code(text: Array, at: int) -> int:
    return (text[at] & 0x0F) << 12 | (text[at + 1] & 0x3F) << 6 | text[at + 2] & 0x3F


@inlined
def _between_characters(
    state: State, text: Array, base: int, borders: int, last: int, tail: int
) -> tuple[int, int, int]:
    """Those borders between CJK characters that no token can cross, and the next call's `last` and `tail`.

    Where case matters, letters that follow a lowercase one stop at a capital, but alone they would take it.
    So such a run is not cut. `tail` is that join, as it stood at the border `last`.
    """
    cuts, cased = 0, JOINS_RIGHT_LETTER * state.cased
    while borders:
        bit = borders & -borders
        at = base + trailing_zeros(borders)
        borders ^= bit
        if cased and at != last + 3:
            tail = cased * (at > 3 and 0x61 <= text[at - 4] < SLICE_END)
        left = _wide_code(text, at - 3)
        joins = state.joins_after[left] | tail & state.joins_before[left]
        cuts |= 0 if joins & state.joins_before[_wide_code(text, at)] else bit
        last, tail = at, joins & cased
    return cuts, last, tail


@inlined
def _store_by_table(state: State, at: int, bits: int, base: int) -> None:
    for first in range(0, 64, 8):
        byte = bits >> first & 0xFF
        widen_eight(state.cuts, at, state.set_bits, 8 * byte, base + first)
        at += count_ones(byte)


@separate
def cut_window(state: State, text: Array, size: int) -> int:
    """Write the spans' borders in the first `size` bytes to `state.cuts`, and return how many spans."""
    cuts = state.cuts
    count = wide = added = after_space = last = tail = 0
    for at in range(0, size, STRIDE):
        mark = between(text, at, ADDED_TOKEN, DOCUMENT_END)
        bits, after_space = _safe_cuts(state, text, at, mark, after_space)
        bits = bits >> 1 & INNER_BITS
        if state.sentencepiece:
            bits = _between_tokens(state, text, at + 1, bits)
        if mark | added:
            after_added, added = _carried(added, 4), between(text, at, ADDED_TOKEN, SLICE_END - 1)
            bits |= (after_added | added << 4 | (mark ^ added) << 1) >> 1 & INNER_BITS
        after_wide, wide = _carried(wide, 3), between(text, at, FIRST_WIDE, LAST_WIDE)
        borders = (wide & (after_wide | wide << 3)) >> 1 & INNER_BITS
        if borders:
            more, last, tail = _between_characters(state, text, at + 1, borders, last, tail)
            bits |= more
        if size - at < STRIDE:
            bits &= (1 << size - at) - 1
        if CAN_COMPRESS:
            store_set_bits(cuts, count + 1, bits, at + 1)
        else:
            _store_by_table(state, count + 1, bits, at + 1)
        count += count_ones(bits)
    return count
