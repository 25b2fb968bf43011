"""Ways to spare a missed span its merging, and what is remembered of one that was merged."""

from pretok.tokenizer.engine.kernels.intrinsics import fold, inlined, load, same, store, times, top_bits
from pretok.tokenizer.engine.kernels.lookup import key_of
from pretok.tokenizer.engine.layout import (
    ENTRY_COUNT,
    ENTRY_IDS,
    ENTRY_WORDS,
    KEY_BYTES,
    LONG_BITS,
    LONG_COUNT,
    LONG_IDS,
    LONG_KEY_BYTES,
    LONG_WORDS,
    MIX_PAIR,
    MOST_CACHED_IDS,
    SLICE_END,
    TWINS,
    Array,
    State,
)


@inlined
def earlier_twin(state: State, text: Array, miss: int) -> int:
    """An earlier miss of this window with the same bytes, or this one. New words come in bursts."""
    span = state.missed_spans[miss]
    start, length = state.cuts[span], state.cuts[span + 1] - state.cuts[span]
    slot = state.entries[span] // ENTRY_WORDS & TWINS - 1
    twin = state.last_misses[slot]
    if twin < miss and length < KEY_BYTES and text[start + length - 1] < SLICE_END:
        other = state.missed_spans[twin]
        other_key = key_of(state, text, state.cuts[other], state.cuts[other + 1] - state.cuts[other])
        if same(key_of(state, text, start, length), other_key):
            return int(twin)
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
def recall_long(state: State, text: Array, start: int, length: int, at: int) -> int:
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
