"""Stage 3: look spans up in a cache of the ids of spans seen before."""

from typing import Any

from pretok.tokenizer.engine.kernels.intrinsics import (
    either,
    fill,
    hash_eight,
    inlined,
    kernel,
    load,
    prefetch,
    same,
    store,
)
from pretok.tokenizer.engine.layout import (
    AHEAD,
    ENTRY_COUNT,
    ENTRY_IDS,
    ENTRY_WORDS,
    KEY_BYTES,
    WINDOW,
    Array,
    State,
)

KEY_LONGS = KEY_BYTES // 8


@inlined
def key_of(state: State, text: Array, start: int, length: int) -> Any:
    """The bytes, filled up with a byte that text never holds. Only a key with filler names its span."""
    return either(load(text, start), load(state.key_fillers, WINDOW - length))


@inlined
def _locate(state: State, text: Array, first: int, cache_bits: int) -> None:
    """Make eight spans' keys, and find their entries."""
    cuts, at = state.cuts, (first & 2 * AHEAD - 1) * KEY_LONGS
    for index in range(8):
        start = cuts[first + index]
        store(state.keys, at + KEY_LONGS * index, key_of(state, text, start, cuts[first + index + 1] - start))
    hash_eight(state.entries, first, state.keys, at, cache_bits, ENTRY_WORDS)


@kernel
def look_up(state: State, text: Array, spans: int) -> int:
    """Write the ids of known spans to `state.hits`, list the others, and return how many those are.

    No branch depends on the text, and memory is asked for each entry well before it is read.
    """
    cache, cache_bits = state.cache, state.cache_bits
    fill(state.cuts, spans + 1, state.cuts[spans])  # The last eight are filled up with empty spans, which miss.
    hits = misses = 0
    for first in range(-AHEAD, spans, 8):
        if first + AHEAD < spans:
            _locate(state, text, first + AHEAD, cache_bits)
        if first < 0:
            continue
        at = (first & 2 * AHEAD - 1) * KEY_LONGS
        for index in range(8):
            prefetch(cache, state.entries[first + index + AHEAD - 16])  # The newest are still being hashed.
            entry = state.entries[first + index]
            found = same(load(state.keys, at + KEY_LONGS * index), load(cache, entry))
            count = cache[entry + ENTRY_COUNT] & -found  # An unused entry counts no ids.
            store(state.hits, hits, load(cache, entry + ENTRY_IDS))
            state.missed_spans[misses] = first + index
            state.hits_before[misses] = hits
            hits += count
            misses += count == 0
    state.hits_before[misses] = hits
    return misses - (-spans & 7)
