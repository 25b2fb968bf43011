"""The kernels that Python calls, as C functions."""

from typing import Any

from numba import cfunc, types

from pretok.tokenizer.engine.kernels import encoding, merging, spelling, staging
from pretok.tokenizer.engine.kernels.intrinsics import OPTIONS, copy, part, size_of
from pretok.tokenizer.engine.kernels.memory import BufferType, StateType
from pretok.tokenizer.engine.layout import DOCUMENT_END, PADDING, Array, State

STATE, INTEGER = StateType("state"), types.int64
BYTES, IDS, LONGS = BufferType(1), BufferType(4), BufferType(8)


def encode(state: State, staged: Array, out: Array, ends: Array, scratch: Array, bos: int, eos: int) -> int:
    return encoding.encode(state, staged, out, ends, scratch, bos, eos)


def encode_short(state: State, text: Array, bos: int, eos: int) -> int:
    """Encode one text that needs no slicing into `state.short_ids`, with few arguments to convert."""
    size = size_of(text)
    staged = part(state.short_text, 0, size + 1 + PADDING)
    copy(staged, 0, text, 0, size)
    staged[size], staged[size + 1] = DOCUMENT_END, 0
    return encoding.encode(state, staged, state.short_ids, state.short_ends, state.short_scratch, bos, eos)


def whole_hash(state: State, padded: Array) -> int:
    return merging.whole_hash(state, padded, 0, size_of(padded) - PADDING)


def compile_all() -> dict[str, Any]:
    signatures: dict[Any, tuple[Any, ...]] = {
        staging.stage: (BYTES, LONGS, BYTES, BYTES, INTEGER, INTEGER),
        staging.rewrite_breaks: (BYTES, LONGS, BYTES, LONGS),
        encode: (STATE, BYTES, IDS, LONGS, LONGS, INTEGER, INTEGER),
        encode_short: (STATE, BYTES, INTEGER, INTEGER),
        whole_hash: (STATE, BYTES),
        spelling.spell: (IDS, BYTES, LONGS, BYTES),
    }
    return {entry.__name__: cfunc(INTEGER(*kinds), **OPTIONS)(entry) for entry, kinds in signatures.items()}
