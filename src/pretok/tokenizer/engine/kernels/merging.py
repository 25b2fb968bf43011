"""Stage 5: byte-pair merging. The pair whose token has the lowest number merges first, the leftmost among equals.

One pretoken's merges wait on each other and on memory, so short pretokens are queued and merged together:
each round does one merge in every pretoken, with no branch that depends on the text.
"""

from pretok.compiled.intrinsics import inlined, kernel, prefetch, separate, times, top_bits
from pretok.tokenizer.engine.kernels.caching import key_of
from pretok.tokenizer.engine.kernels.lanes import fill, fold, least
from pretok.tokenizer.engine.kernels.utf8 import code_at
from pretok.tokenizer.engine.layout import (
    ID_BITS,
    KEY_BYTES,
    LANE_BITS,
    MIX_PAIR,
    MIX_PILOT,
    MOST_PRETOKENS,
    NO_ID,
    PILOT_SHIFT,
    ROW_SIZES,
    VECTOR_LANES,
    WIDEST_ROW,
    Array,
    State,
)

LANE_MASK = WIDEST_ROW - 1
NO_MERGE = NO_ID << LANE_BITS
POSITION_BITS = 40


@inlined
def _pair_slot(state: State, pair: int, pair_bits: int) -> int:
    """The pair table is a perfect hash: a pair is in this slot or in none."""
    mixed = times(pair, MIX_PAIR)
    pilot = state.pilots[top_bits(mixed, pair_bits - PILOT_SHIFT)]
    return top_bits(times(mixed ^ pilot, MIX_PILOT), pair_bits)


@inlined
def _merged_at(state: State, pair: int, slot: int) -> int:
    return min(int(state.pairs[slot]) ^ pair << ID_BITS, NO_ID)


@kernel
def _merged(state: State, left: int, right: int) -> int:
    """The id that two neighbours merge into, or NO_ID."""
    pair = left << ID_BITS | right
    return _merged_at(state, pair, _pair_slot(state, pair, state.pair_bits))


@kernel
def unmerged_hash(state: State, text: Array, start: int, stop: int) -> int:
    return top_bits(fold(key_of(state, text, start, min(stop - start, KEY_BYTES))), state.unmerged_bits)


@inlined
def unmerged_token(state: State, text: Array, start: int, stop: int) -> int:
    """The id of a pretoken that is a token which merging would not arrive at, or NO_ID."""
    if not state.unmerged_bits:
        return NO_ID
    slot = unmerged_hash(state, text, start, stop)
    while state.unmerged_lengths[slot]:
        if state.unmerged_lengths[slot] == stop - start:
            at, spelling = start, state.unmerged_starts[slot] - start
            while at < stop and text[at] == state.unmerged_bytes[spelling + at]:
                at += 1
            if at == stop:
                return int(state.unmerged_ids[slot])
        slot = slot + 1 & (1 << state.unmerged_bits) - 1
    return NO_ID


@inlined
def true_id(state: State, number: int) -> int:
    """While merging, tokens are numbered in the order of their merges. Most tokenizers' ids are in that order."""
    return int(state.true_ids[number]) if state.renumbered else number


@separate
def _first_tokens(state: State, text: Array, at: int, stop: int, out: Array, count: int) -> int:
    """Append the tokens that merging starts from, and return the new count.

    In SentencePiece these are characters, or else their bytes. Elsewhere a byte that has no token is dropped.
    """
    while at < stop:
        token, width = state.byte_ids[text[at]], 1
        if token == NO_ID and state.sentencepiece:
            if text[at] >= 0xC0:
                code, width = code_at(text, at)
                token = state.character_ids[code] ^ NO_ID  # so that an empty table means "none"
            if token == NO_ID:
                token, width = state.fallback_ids[text[at]], 1
        out[count] = token
        count += token != NO_ID
        at += width
    return count


@inlined
def _is_bytewise(state: State, text: Array, start: int, stop: int) -> bool:
    """Whether each byte is a token, as it nearly always is."""
    while state.lacks_bytes and start < stop and state.byte_ids[text[start]] != NO_ID:
        start += 1
    return start == stop or not state.lacks_bytes


@inlined
def queue_pretoken(state: State, text: Array, start: int, stop: int, row: int) -> int:
    """Lay a pretoken out in the lanes from `row` on, and return the first lane after its row."""
    bytewise = _is_bytewise(state, text, start, stop)
    length = stop - start if bytewise else _first_tokens(state, text, start, stop, state.ids, row) - row
    size = (length >= 16) + (length >= 32) + (length >= 64) + (length >= 128)
    end = row + (VECTOR_LANES << size)
    for block in range(row, end, VECTOR_LANES):
        fill(state.candidates, block, NO_MERGE)
        fill(state.forward, block, 1)
        fill(state.backward, block, 1)
    # NO_ID merges with nothing: it fences the pretoken in, here and in the lane before the next row.
    state.ids[row + length] = state.ids[end - 1] = NO_ID
    if bytewise:
        for offset in range(length - 1):
            byte, lane = text[start + offset], row + offset
            state.ids[lane] = state.byte_ids[byte]
            state.candidates[lane] = state.byte_pairs[byte << 8 | text[start + offset + 1]] << LANE_BITS | offset
        state.ids[row + length - 1] = state.byte_ids[text[stop - 1]]
    else:
        for lane in range(row, row + length - 1):
            state.candidates[lane] = _merged(state, state.ids[lane], state.ids[lane + 1]) << LANE_BITS | lane - row
    state.rows[size * MOST_PRETOKENS + state.row_counts[size]] = row
    state.row_counts[size] += 1
    return end


@inlined
def _choose(state: State, rows: int, count: int, width: int) -> int:
    """Find each row's best candidate, drop the rows that have none, and return how many are left."""
    unfinished = 0
    for index in range(count):
        row = state.rows[rows + index]
        best = least(state.candidates, row, width)
        state.rows[rows + unfinished] = row
        state.chosen[unfinished] = best
        unfinished += best < NO_MERGE
    return unfinished


@inlined
def _join(state: State, rows: int, count: int) -> None:
    """Make each row's chosen merge, and note the two pairs that it brings about."""
    ids, forward, backward = state.ids, state.forward, state.backward
    for index in range(count):
        best = state.chosen[index]
        merged, lane = best >> LANE_BITS, state.rows[rows + index] + (best & LANE_MASK)
        right = lane + forward[lane]
        before, after = lane - backward[lane], right + forward[right]
        state.new_pairs[2 * index] = ids[before] << ID_BITS | merged
        state.new_pairs[2 * index + 1] = merged << ID_BITS | ids[after]
        state.new_lanes[2 * index], state.new_lanes[2 * index + 1] = before, lane
        ids[lane] = merged
        forward[lane] = backward[after] = after - lane
        state.candidates[right] = NO_MERGE


@inlined
def _rank(state: State, rows: int, count: int) -> None:
    """Look the new pairs up, having asked memory for all of them first."""
    pair_bits = state.pair_bits
    for index in range(2 * count):
        state.new_slots[index] = slot = _pair_slot(state, state.new_pairs[index], pair_bits)
        prefetch(state.pairs, slot)
    for index in range(2 * count):
        merged, lane = (
            _merged_at(state, state.new_pairs[index], state.new_slots[index]),
            state.new_lanes[index],
        )
        state.candidates[lane] = merged << LANE_BITS | lane - state.rows[rows + (index >> 1)] & LANE_MASK


@separate
def merge_queued(state: State) -> None:
    for size in range(ROW_SIZES):
        rows, count = size * MOST_PRETOKENS, state.row_counts[size]
        state.row_counts[size] = 0
        while count:
            count = _choose(state, rows, count, VECTOR_LANES << size)
            _join(state, rows, count)
            _rank(state, rows, count)


@inlined
def read_row(state: State, lane: int, out: Array, count: int) -> int:
    first = count
    while state.ids[lane] != NO_ID:
        for _ in range(4):  # Few rows have more tokens, so the loop's end is easy to predict.
            out[count] = token = state.ids[lane]
            count += token != NO_ID
            lane += state.forward[lane] * (token != NO_ID)
    if state.renumbered:
        for at in range(first, count):
            out[at] = state.true_ids[out[at]]
    return count


@kernel
def _enter(tree: Array, length: int, position: int, merged: int) -> None:
    """Put a candidate in a leaf of the tournament tree, whose root is the best of all."""
    node, best = length + position, merged << POSITION_BITS | position
    while node and tree[node] != best:
        tree[node] = best
        best = min(best, tree[node ^ 1])
        node >>= 1


@separate
def merge_long(state: State, text: Array, start: int, stop: int, out: Array, count: int, scratch: Array) -> int:
    """Merge a pretoken of any length in n log n time. `scratch` holds four integers for each byte."""
    length = _first_tokens(state, text, start, stop, out, count) - count
    if not length:
        return count
    following, preceding = 2 * length, 3 * length  # where the links start in scratch, after the tree
    for node in range(2 * length):
        scratch[node] = NO_ID << POSITION_BITS
    for at in range(length):
        scratch[following + at], scratch[preceding + at] = at + 1, at - 1
        if at:
            _enter(scratch, length, at - 1, _merged(state, out[count + at - 1], out[count + at]))
    while scratch[1] >> POSITION_BITS != NO_ID:
        merged, at = scratch[1] >> POSITION_BITS, scratch[1] & (1 << POSITION_BITS) - 1
        right = scratch[following + at]
        before, after = scratch[preceding + at], scratch[following + right]
        out[count + at] = merged
        scratch[following + at] = after
        rightward = NO_ID
        if after < length:
            scratch[preceding + after] = at
            rightward = _merged(state, merged, out[count + after])
        _enter(scratch, length, right, NO_ID)
        _enter(scratch, length, at, rightward)
        if before >= 0:
            _enter(scratch, length, before, _merged(state, out[count + before], merged))
    first, at = count, 0
    while at < length:
        out[count] = true_id(state, out[first + at])
        count += 1
        at = scratch[following + at]
    return count
