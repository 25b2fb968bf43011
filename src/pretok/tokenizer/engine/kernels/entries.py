"""The kernels that Python calls, as C functions."""

from numba import types

from pretok.compiled.intrinsics import copy, kernel, part, size_of
from pretok.compiled.memory import BufferType, StateType
from pretok.tokenizer.engine import layout
from pretok.tokenizer.engine.kernels import decoding, encoding, merging, nfc, staging
from pretok.tokenizer.engine.layout import DOCUMENT_END, NFC, PADDING, REPLACE, SLICE, STAGED_BYTES, Array, State

STATE, INTEGER = StateType("state", layout.STATE), types.int64
BYTES, IDS, LONGS = BufferType(1), BufferType(4), BufferType(8)


@kernel
def _encode_staged(
    state: State,
    staged: Array,
    size: int,
    spare: Array,
    notes: Array,
    out: Array,
    ends: Array,
    scratch: Array,
    first_step: int,
    bos: int,
    eos: int,
) -> int:
    """Run the steps, and encode. Returns the number of ids, or -1 if Python must do something first.

    That is to normalize `state.to_normalize` bytes of `staged`, to make `state.scratch_needed` integers
    of scratch, or else to make more room in `out`.
    """
    text, state.to_normalize[0], state.scratch_needed[0] = staged, 0, 0
    is_in_staged = True
    for step in range(first_step, state.step_count):
        kind, new_size = state.steps[step], 0
        if kind == REPLACE:
            new_size = staging.replace(state, step, text, size, spare, notes)
        elif kind == SLICE:
            new_size = staging.slice_runs(state, text, size, spare, notes)
        elif kind != NFC:
            new_size = staging.add_spaces(kind, text, size, spare)
        elif nfc.find_unnormalized(state, text, size, part(scratch, 0, 2)):
            copy(staged, 0, text, 0, 0 if is_in_staged else size)
            state.to_normalize[0] = size
            return -1
        if new_size:
            text, spare, size, is_in_staged = spare, text, new_size, not is_in_staged
    if size + size_of(ends) + PADDING > size_of(out):  # A byte gives at most one id, and a document's end two.
        return -1
    text[size] = 0
    count = encoding.encode(state, part(text, 0, size + PADDING), out, ends, scratch, bos, eos)
    state.scratch_needed[0] = max(0, -count)
    return max(-1, count)


def encode(
    state: State,
    text: Array,
    offsets: Array,
    staged: Array,
    spare: Array,
    notes: Array,
    out: Array,
    edges: Array,
    scratch: Array,
    normalized: int,
    bos: int,
    eos: int,
) -> int:
    """Encode documents, whose ids go on from `out[edges[0]]`. Returns how many are done: see `_encode_staged`.

    To go on after NFC, `staged` holds the first documents again, in `normalized` bytes.
    """
    first, documents = 0, size_of(offsets) - 1
    while first < documents:
        count = 1
        while first + count < documents and offsets[first + count] - offsets[first] + count < STAGED_BYTES:
            count += 1
        ends, ids = part(edges, first + 1, count), part(out, edges[first], size_of(out) - edges[first])
        size, step = normalized or staging.stage(text, part(offsets, first, count + 1), staged), 0
        while normalized:
            normalized, step = normalized * (state.steps[step] != NFC), step + 1
        if (
            _encode_staged(
                state, staged, size, spare, part(notes, first, count), ids, ends, scratch, step, bos, eos
            )
            < 0
        ):
            break
        for document in range(count):
            ends[document] += edges[first]
        first += count
    return first


def encode_short(state: State, text: Array, bos: int, eos: int) -> int:
    """Encode one text into `state.short_ids`, with few arguments to convert."""
    size, staged = size_of(text), state.short_text
    copy(staged, 0, text, 0, size)
    staged[size], first_step = DOCUMENT_END, size & 0  # not a literal, for which Numba would compile once more
    return _encode_staged(
        state,
        staged,
        size + 1,
        state.short_spare,
        state.short_notes,
        state.short_ids,
        state.short_ends,
        state.short_scratch,
        first_step,
        bos,
        eos,
    )


def find_unnormalized(state: State, padded: Array, edges: Array) -> int:
    return nfc.find_unnormalized(state, padded, size_of(padded) - PADDING, edges)


def unmerged_hash(state: State, padded: Array) -> int:
    return merging.unmerged_hash(state, padded, 0, size_of(padded) - PADDING)


SIGNATURES = {
    encode: (STATE, BYTES, LONGS, BYTES, BYTES, BYTES, IDS, LONGS, LONGS, *[INTEGER] * 3),
    encode_short: (STATE, BYTES, INTEGER, INTEGER),
    find_unnormalized: (STATE, BYTES, LONGS),
    unmerged_hash: (STATE, BYTES),
    decoding.decode: (IDS, BYTES, LONGS, BYTES),
}
