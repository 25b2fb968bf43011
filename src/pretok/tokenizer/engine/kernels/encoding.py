"""The loop over windows of staged text, which runs stages 2 to 5 and writes the ids in order."""

from pretok.compiled.intrinsics import inlined, load, part, separate, size_of, store
from pretok.tokenizer.engine.kernels.caching import first_miss_like, look_up, look_up_long, remember
from pretok.tokenizer.engine.kernels.cutting import cut_window
from pretok.tokenizer.engine.kernels.merging import (
    merge_long,
    merge_queued,
    queue_pretoken,
    read_row,
    true_id,
    unmerged_token,
)
from pretok.tokenizer.engine.kernels.splitting import pretoken_end
from pretok.tokenizer.engine.kernels.utf8 import code_at
from pretok.tokenizer.engine.layout import (
    ADDED_TOKEN,
    DOCUMENT_END,
    LANES,
    NO_ID,
    NO_MARKER,
    PADDING,
    SLICE_END,
    VECTOR_LANES,
    WIDEST_ROW,
    WINDOW,
    Array,
    State,
)

# `state.pretoken_rows` holds a pretoken's row, or one of these.
UNQUEUED = LANES  # the end of a slice or document, a byte without a token, or a pretoken too long for a row
KNOWN = LANES + 1  # plus the id of a pretoken that needs no merging


@separate
def _queue_misses(state: State, text: Array, misses: int, open_ended: bool) -> int:
    """Split the missed spans into pretokens, queue these for merging, and return the longest one's length.

    A span that repeats an earlier miss gets no pretokens. Nor does one that the cache of long spans holds.
    """
    pretokens = longest = 0
    row, found = VECTOR_LANES, state.hits_before[misses]
    state.ids[row - 1] = NO_ID
    for miss in range(misses):
        span = state.missed_spans[miss]
        start, stop = state.cuts[span], state.cuts[span + 1]
        state.originals[miss] = original = first_miss_like(state, text, miss)
        if original < miss:
            continue
        state.miss_starts[miss] = found
        state.miss_counts[miss] = count = look_up_long(state, text, start, stop - start, found)
        found += count
        while start < stop and not count:
            end = pretoken_end(state, text, start, size_of(text) - PADDING if open_ended else stop)
            if text[start] >= ADDED_TOKEN:
                known = code_at(text, start)[0] if text[start] < SLICE_END else NO_ID
            elif end - start > 1:
                known = unmerged_token(state, text, start, end)
            else:
                known = state.byte_ids[text[start]]
                known = known if known == NO_ID else true_id(state, known)
            state.pretoken_ends[pretokens] = end
            if known != NO_ID:
                state.pretoken_rows[pretokens] = KNOWN + known
            elif 1 < end - start < WIDEST_ROW:
                state.pretoken_rows[pretokens] = row
                row = queue_pretoken(state, text, start, end, row)
            else:
                state.pretoken_rows[pretokens] = UNQUEUED
                longest = max(longest, end - start)
            pretokens += 1
            start = end
        if open_ended:
            state.cuts[1] = start
    return longest


@inlined
def _append(source: Array, start: int, size: int, out: Array, count: int, step: int) -> int:
    """Copies in steps of whole vectors, and so a little too much."""
    for offset in range(0, size, step):
        for vector in range(0, step, 8):
            store(out, count + offset + vector, load(source, start + offset + vector))
    return count + size


@inlined
def _mark(out: Array, count: int, marker: int) -> int:
    out[count] = marker
    return count + (marker != NO_MARKER)


@separate
def encode(state: State, staged: Array, out: Array, ends: Array, scratch: Array, bos: int, eos: int) -> int:
    """Write each document's ids to `out`, and where they end to `ends`. Returns the number of ids.

    A negative result is minus the size that `scratch` must have for a long pretoken.
    """
    size = size_of(staged) - PADDING
    position = documents = 0
    count = _mark(out, 0, bos)
    while position < size:
        text = part(staged, position, size_of(staged) - position)
        spans = cut_window(state, text, min(size - position, WINDOW))
        # With no cut in a whole window, the span runs on to the end of the pretoken that crosses its edge.
        open_ended = spans == 0
        if open_ended:
            spans, state.cuts[1] = 1, WINDOW
        misses = look_up(state, text, spans)
        longest = _queue_misses(state, text, misses, open_ended)
        merge_queued(state)
        if 4 * longest > size_of(scratch):
            return -4 * longest

        hits = pretoken = 0
        for miss in range(misses):
            count = _append(state.hits, hits, state.hits_before[miss] - hits, out, count, 64)
            hits, span, original, first = (
                state.hits_before[miss],
                state.missed_spans[miss],
                state.originals[miss],
                count,
            )
            if original < miss:
                count = _append(out, state.miss_starts[original], state.miss_counts[original], out, count, 8)
                continue
            start, stop = state.cuts[span], state.cuts[span + 1]
            if state.miss_counts[miss]:
                count = _append(state.hits, state.miss_starts[miss], state.miss_counts[miss], out, count, 32)
                state.miss_starts[miss] = first
                continue
            while start < stop:
                end, row = state.pretoken_ends[pretoken], state.pretoken_rows[pretoken]
                if row < UNQUEUED:
                    count = read_row(state, row, out, count)
                elif row >= KNOWN:
                    count = _mark(out, count, row - KNOWN)
                elif text[start] == DOCUMENT_END:
                    ends[documents] = count = _mark(out, count, eos)
                    documents += 1
                    count = _mark(out, count, bos)
                elif text[start] != SLICE_END:
                    count = merge_long(state, text, start, end, out, count, scratch)
                pretoken += 1
                start = end
            state.miss_starts[miss], state.miss_counts[miss] = first, count - first
            remember(state, text, span, out, first, count - first)
        count = _append(state.hits, hits, state.hits_before[misses] - hits, out, count, 64)
        position += state.cuts[spans]
    return count - (bos != NO_MARKER)
