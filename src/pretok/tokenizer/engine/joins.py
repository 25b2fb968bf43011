"""Builds the tables that tell where a token could cross. Anywhere else, text may be cut within a pretoken."""

import functools
import itertools
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pretok.tokenizer.engine import layout
from pretok.tokenizer.engine.layout import HEAD, IDEOGRAPH, PREFIX, SYMBOL, TAIL

ALL = (1 << 64) - 1
# Where two characters of three bytes meet within a token, which may hold only a part of either.
BORDER = re.compile(rb"(?=((?:[\xe3-\xef][\x80-\xbf]|^[\x80-\xbf]?)[\x80-\xbf])([\xe3-\xef][\x80-\xbf]{0,2}))")


def byte_joins(made: Sequence[bytes], word_starts: bool) -> NDArray[np.bool_]:
    """For each two bytes, whether a token or a character may hold them side by side."""
    joins, text = np.zeros((256, 256), np.bool_), np.frombuffer(b"\xff".join(made), np.uint8)
    joins[text[:-1], text[1:]] = joins[:, 0x80:0xC0] = True
    joins[:, layout.ADDED_TOKEN :] = False
    joins[:, ord(" ")] &= not word_starts
    return joins.ravel()


def character_joins(
    made: Sequence[bytes], unmerged: Sequence[bytes], classes: NDArray[np.uint8] | None
) -> NDArray[np.uint64]:
    """`joins_after` and `joins_before`. Tokens share bits, which can only cost a cut.

    With a pattern, and so with `classes`, each side of a cut must also split alone as it does in context. It does
    if one side is a letter without case, and the other is such a letter or a symbol.
    """
    after, before = joins = np.zeros((2, 0x10000), np.uint64)
    if classes is not None:
        classes = classes[:0x10000]
        caseless = np.isin(classes, [HEAD | TAIL, HEAD | TAIL | IDEOGRAPH, IDEOGRAPH])
        joins[:] = ALL
        after[caseless], before[caseless] = layout.JOINS_LEFT_LETTER, layout.JOINS_RIGHT_LETTER
        joins[:, classes | PREFIX == SYMBOL | PREFIX] = layout.JOINS_SYMBOL

    def code(data: bytes) -> int:
        return functools.reduce(lambda bits, byte: bits << 6 | byte & 0x3F, data, 0) & 0xFFFF

    borders = {border for token in (*made, *unmerged) if not token.isascii() for border in BORDER.findall(token)}
    bits = dict(zip(sorted({right for _, right in borders}), itertools.cycle(layout.TOKEN_JOINS)))
    for left, right in borders:
        after[code(left) :: 64 ** len(left)] |= np.uint64(1 << bits[right])
    for right, bit in bits.items():
        before[code(right.ljust(3, b"\x80")) :][: 64 ** (3 - len(right))] |= np.uint64(1 << bit)
    for token in unmerged:  # A fragment that spelled one of these would be taken for it.
        for side, edge in ((after, token[-3:]), (before, token[:3])):
            if layout.FIRST_WIDE <= edge[0] <= layout.LAST_WIDE:
                side[code(edge)] = ALL
    return joins
