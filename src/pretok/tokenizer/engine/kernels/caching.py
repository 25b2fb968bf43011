"""Stage 3: the caches, which hold the ids of spans that were seen before."""

from typing import Any

from pretok.compiled.intrinsics import (
    either,
    inlined,
    load,
    prefetch,
    same,
    separate,
    store,
    times,
    top_bits,
)
from pretok.tokenizer.engine.kernels.lanes import fill, fold, hash_eight
from pretok.tokenizer.engine.layout import (
    AHEAD,
    ENTRY_COUNT,
    ENTRY_IDS,
    ENTRY_WORDS,
    KEY_BYTES,
    LONG_BITS,
    LONG_COUNT,
    LONG_IDS,
    LONG_KEY_BYTES,
    LONG_WORDS,
    MISS_SLOTS,
    MIX_PAIR,
    MOST_CACHED_IDS,
    SLICE_END,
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


@separate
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


@inlined
def first_miss_like(state: State, text: Array, miss: int) -> int:
    """An earlier miss of this window with the same bytes, or this one. New words come in bursts."""
    span = state.missed_spans[miss]
    start, length = state.cuts[span], state.cuts[span + 1] - state.cuts[span]
    slot = state.entries[span] // ENTRY_WORDS & MISS_SLOTS - 1
    original = state.last_misses[slot]
    if original < miss and length < KEY_BYTES and text[start + length - 1] < SLICE_END:
        other = state.missed_spans[original]
        other_key = key_of(state, text, state.cuts[other], state.cuts[other + 1] - state.cuts[other])
        if same(key_of(state, text, start, length), other_key):
            return int(original)
    state.last_misses[slot] = miss
    return miss


@inlined
def _long_slot(state: State, text: Array, start: int, length: int) -> tuple[int, int]:
    """A span's slot, and a tag that saves a trip to memory when the slot holds another."""
    mixed = 0
    for offset in range(0, length, KEY_BYTES):
        mixed = times(mixed, MIX_PAIR) ^ fold(key_of(state, text, start + offset, length - offset))
    return top_bits(mixed, min(state.cache_bits, LONG_BITS)), top_bits(mixed, LONG_BITS + 8) & 0xFF


@inlined
def look_up_long(state: State, text: Array, start: int, length: int, at: int) -> int:
    """Copy a span's ids from the cache of long spans to `state.hits[at:]`, and return their number, or 0."""
    if not MOST_CACHED_IDS < length < LONG_KEY_BYTES:
        return 0
    slot, tag = _long_slot(state, text, start, length)
    if state.long_tags[slot] != tag:
        return 0
    entry = slot * LONG_WORDS
    for offset in range(0, length + 1, KEY_BYTES):  # as far as the first filler
        if not same(
            key_of(state, text, start + offset, length - offset), load(state.long_cache, entry + offset // 4)
        ):
            return 0
    for word in range(0, LONG_WORDS - LONG_IDS, 8):
        store(state.hits, at + word, load(state.long_cache, entry + LONG_IDS + word))
    return int(state.long_cache[entry + LONG_COUNT])


@inlined
def remember(state: State, text: Array, span: int, ids: Array, first: int, count: int) -> None:
    start, length = state.cuts[span], state.cuts[span + 1] - state.cuts[span]
    if length >= LONG_KEY_BYTES or text[start + length - 1] >= SLICE_END:
        return
    if length < KEY_BYTES and count <= MOST_CACHED_IDS:
        entry = state.entries[span]
        store(state.cache, entry, key_of(state, text, start, length))
        store(state.cache, entry + ENTRY_IDS, load(ids, first))
        state.cache[entry + ENTRY_COUNT] = count
    elif count <= LONG_COUNT - LONG_IDS:
        slot, tag = _long_slot(state, text, start, length)
        entry, state.long_tags[slot] = slot * LONG_WORDS, tag
        for offset in range(0, length + 1, KEY_BYTES):
            store(state.long_cache, entry + offset // 4, key_of(state, text, start + offset, length - offset))
        for word in range(0, count, 8):
            store(state.long_cache, entry + LONG_IDS + word, load(ids, first + word))
        state.long_cache[entry + LONG_COUNT] = count
