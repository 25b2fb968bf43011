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
    ENTRY_COUNT,
    ENTRY_IDS,
    ENTRY_WORDS,
    GROUP,
    KEY_BYTES,
    VECTOR_LANES,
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
    """Make a group's keys, and find their entries."""
    cuts, keys, half = state.cuts, state.keys, (first & GROUP) * KEY_LONGS
    for index in range(GROUP):
        start = cuts[first + index]
        store(keys, half + KEY_LONGS * index, key_of(state, text, start, cuts[first + index + 1] - start))
    for index in range(0, GROUP, 8):
        hash_eight(state.entries, first + index, keys, half + KEY_LONGS * index, cache_bits, ENTRY_WORDS)


@kernel
def look_up(state: State, text: Array, spans: int) -> int:
    """Write the ids of known spans to `state.hits`, list the others, and return how many those are.

    No branch depends on the text, and each group asks memory for the next one's entries.
    """
    cache, cache_bits = state.cache, state.cache_bits
    for spare in range(0, GROUP, VECTOR_LANES):  # The last group is filled up with empty spans.
        fill(state.cuts, spans + 1 + spare, state.cuts[spans])
    hits = misses = 0
    for first in range(-GROUP, spans, GROUP):
        if first + GROUP < spans:
            _locate(state, text, first + GROUP, cache_bits)
        if first < 0:
            continue
        half = (first & GROUP) * KEY_LONGS
        for index in range(min(GROUP, spans - first)):
            prefetch(cache, state.entries[first + index + GROUP])
            entry = state.entries[first + index]
            found = same(load(state.keys, half + KEY_LONGS * index), load(cache, entry))
            count = cache[entry + ENTRY_COUNT] & -found  # An unused entry counts no ids.
            store(state.hits, hits, load(cache, entry + ENTRY_IDS))
            state.missed_spans[misses] = first + index
            state.hits_before[misses] = hits
            hits += count
            misses += count == 0
    state.hits_before[misses] = hits
    return misses
