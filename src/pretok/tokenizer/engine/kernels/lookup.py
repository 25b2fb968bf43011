"""Stage 3: look spans up in a cache of the ids of spans seen before."""

from typing import Any

from pretok.tokenizer.engine.kernels.intrinsics import (
    either,
    fold,
    inlined,
    kernel,
    load,
    prefetch,
    same,
    store,
    top_bits,
)
from pretok.tokenizer.engine.layout import (
    ENTRY_COUNT,
    ENTRY_IDS,
    ENTRY_WORDS,
    KEY_BYTES,
    LOOKAHEAD,
    MOST_CACHED_IDS,
    SLICE_END,
    Array,
    State,
)


@inlined
def key_of(state: State, text: Array, start: int, stop: int) -> Any:
    """The bytes, filled up with a byte that text never holds. Only a key with filler names its span."""
    return either(load(text, start), load(state.key_fillers, max(KEY_BYTES - (stop - start), 0)))


@kernel
def look_up(state: State, text: Array, spans: int) -> int:
    """Write the ids of known spans to `state.hits`, list the others, and return how many those are.

    No branch depends on the text, so the processor works on many spans at once.
    """
    cache, cuts, cache_bits = state.cache, state.cuts, state.cache_bits
    for span in range(spans):
        state.entries[span] = (
            top_bits(fold(key_of(state, text, cuts[span], cuts[span + 1])), cache_bits) * ENTRY_WORDS
        )
    for span in range(LOOKAHEAD):
        prefetch(cache, state.entries[span])
    hits = misses = 0
    for span in range(spans):
        prefetch(cache, state.entries[span + LOOKAHEAD])
        entry = state.entries[span]
        found = same(key_of(state, text, cuts[span], cuts[span + 1]), load(cache, entry))
        count = cache[entry + ENTRY_COUNT] & -found  # An unused entry counts no ids.
        store(state.hits, hits, load(cache, entry + ENTRY_IDS))
        state.missed_spans[misses] = span
        state.hits_before[misses] = hits
        hits += count
        misses += count == 0
    state.hits_before[misses] = hits
    return misses


@inlined
def remember(state: State, text: Array, span: int, ids: Array, first: int, count: int) -> None:
    start, stop = state.cuts[span], state.cuts[span + 1]
    if stop - start < KEY_BYTES and count <= MOST_CACHED_IDS and text[stop - 1] < SLICE_END:
        entry = state.entries[span]
        store(state.cache, entry, key_of(state, text, start, stop))
        store(state.cache, entry + ENTRY_IDS, load(ids, first))
        state.cache[entry + ENTRY_COUNT] = count
