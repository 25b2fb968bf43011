"""Finds the few places in staged text that NFC may change. The tokenizer's own library then normalizes them."""

from pretok.compiled.intrinsics import between, inlined, kernel, size_of, trailing_zeros
from pretok.tokenizer.engine.kernels.utf8 import character_start, code_at
from pretok.tokenizer.engine.layout import ADDED_TOKEN, ALWAYS_CHANGES, IS_BASE, MAY_COMPOSE, Array, State

COMBINING_CLASS = 0xFF


@inlined
def _flags(state: State, text: Array, at: int) -> int:
    return state.nfc[code_at(text, at)[0]] if text[at] < ADDED_TOKEN else 0


@inlined
def _may_change(flags: int, before: int) -> bool:
    """Unicode's quick check, and also whether the character before is one that a mark could compose with."""
    out_of_order = 0 < flags & COMBINING_CLASS < before & COMBINING_CLASS
    return bool(flags & ALWAYS_CHANGES or out_of_order or (flags & MAY_COMPOSE and before))


@kernel
def find_unnormalized(state: State, text: Array, size: int, edges: Array) -> int:
    """Write where such places start and stop to `edges`, as many as fit, and return how many edges that is.

    NFC treats the text on each side of an edge on its own.
    """
    count = stop = 0
    for base in range(0, size, 64):
        # No other lead byte starts a character that has flags other than IS_BASE.
        suspects = between(text, base, 0xCC, 0xF4) & ~(
            between(text, base, 0xD0, 0xD1) | between(text, base, 0xE4, 0xE9)
        )
        while suspects:
            start = base + trailing_zeros(suspects)
            suspects &= suspects - 1
            flags = _flags(state, text, start) if stop <= start < size else 0
            if not flags & ~IS_BASE:
                continue
            if not _may_change(flags, _flags(state, text, character_start(text, start - 1)) if start else 0):
                continue
            stop = start
            while _flags(state, text, stop) & ~IS_BASE:
                stop += code_at(text, stop)[1]
            while (
                start
                and _flags(state, text, start) & ~IS_BASE
                and text[character_start(text, start - 1)] < ADDED_TOKEN
            ):
                start = character_start(text, start - 1)
            edges[count], edges[count + 1] = start, stop
            count += 2
            if count + 2 > size_of(edges):
                return count
    return count
