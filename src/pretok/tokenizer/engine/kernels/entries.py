"""The kernels that Python calls, as C functions."""

from typing import Any

from numba import cfunc, types

from pretok.tokenizer.engine.kernels import encoding, merging, spelling, staging
from pretok.tokenizer.engine.kernels.intrinsics import OPTIONS, copy, part, size_of
from pretok.tokenizer.engine.kernels.memory import BufferType, StateType
from pretok.tokenizer.engine.layout import DOCUMENT_END, PADDING, Array, State

STATE, INTEGER = StateType("state"), types.int64
BYTES, IDS, LONGS = BufferType(1), BufferType(4), BufferType(8)
STAGED_BYTES = 1 << 16  # a batch is staged in steps, so that its text stays in the processor's cache


def stage(text: Array, offsets: Array, staged: Array, sliced: Array, max_run: int, max_chunk: int) -> int:
    """`encode` calls the same kernel, which this way is compiled once."""
    return staging.stage(text, offsets, staged, sliced, max_run, max_chunk)


def encode(
    state: State,
    text: Array,
    offsets: Array,
    staged: Array,
    sliced: Array,
    out: Array,
    edges: Array,
    scratch: Array,
    max_run: int,
    max_chunk: int,
    bos: int,
    eos: int,
) -> int:
    """Stage and encode documents, whose ids go on from `out[edges[0]]`. Returns how many are done.

    That is all of them, unless a long piece needs more scratch: then `scratch[0]` says how much.
    """
    first, documents = 0, size_of(offsets) - 1
    while first < documents:
        count = 1
        while first + count < documents and offsets[first + count] - offsets[first] < STAGED_BYTES:
            count += 1
        step, ends = part(offsets, first, count + 1), part(edges, first + 1, count)
        size = staging.stage(text, step, staged, part(sliced, first, count), max_run, max_chunk)
        staged[size], ids = 0, part(out, edges[first], size_of(out) - edges[first])
        result = encoding.encode(state, part(staged, 0, size + PADDING), ids, ends, scratch, bos, eos)
        if result < 0:
            scratch[0] = -result
            break
        for document in range(count):
            ends[document] += edges[first]
        first += count
    return first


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
        stage: (BYTES, LONGS, BYTES, BYTES, INTEGER, INTEGER),
        staging.rewrite_breaks: (BYTES, LONGS, BYTES, LONGS),
        encode: (STATE, BYTES, LONGS, BYTES, BYTES, IDS, LONGS, LONGS, *[INTEGER] * 4),
        encode_short: (STATE, BYTES, INTEGER, INTEGER),
        whole_hash: (STATE, BYTES),
        spelling.spell: (IDS, BYTES, LONGS, BYTES),
    }
    return {entry.__name__: cfunc(INTEGER(*kinds), **OPTIONS)(entry) for entry, kinds in signatures.items()}
