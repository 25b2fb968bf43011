"""The loop over windows of staged text, which runs stages 2 to 5 and writes the ids in order."""

from pretok.tokenizer.engine.kernels.cutting import cut_window
from pretok.tokenizer.engine.kernels.intrinsics import inlined, kernel, load, part, size_of, store
from pretok.tokenizer.engine.kernels.lookup import look_up
from pretok.tokenizer.engine.kernels.merging import (
    merge_long,
    merge_queued,
    queue_piece,
    read_row,
    whole_token,
)
from pretok.tokenizer.engine.kernels.recalling import earlier_twin, recall_long, remember
from pretok.tokenizer.engine.kernels.scanning import piece_end
from pretok.tokenizer.engine.layout import (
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

# `state.piece_rows` holds a piece's row, or one of these.
UNQUEUED = LANES  # an end-of-text byte, or a piece too long for a row
KNOWN = LANES + 1  # plus the id of a piece that needs no merging


@kernel
def _queue_misses(state: State, text: Array, misses: int, open_ended: bool) -> int:
    """Split the missed spans into pieces, queue these for merging, and return the longest one's length.

    A span with an earlier twin gets no pieces, and nor does one that is recalled, which gets a count.
    """
    pieces = longest = 0
    row, recalled = VECTOR_LANES, state.hits_before[misses]
    state.ids[row - 1] = NO_ID
    for miss in range(misses):
        span = state.missed_spans[miss]
        start, stop = state.cuts[span], state.cuts[span + 1]
        state.twins[miss] = twin = earlier_twin(state, text, miss)
        if twin < miss:
            continue
        state.miss_starts[miss] = recalled
        state.miss_counts[miss] = count = recall_long(state, text, start, stop - start, recalled)
        recalled += count
        while start < stop and not count:
            end = piece_end(state, text, start, size_of(text) - PADDING if open_ended else stop)
            if end - start > 1:
                known = whole_token(state, text, start, end)
            else:
                known = state.byte_ids[text[start]] if text[start] < SLICE_END else NO_ID
            state.piece_ends[pieces] = end
            if known != NO_ID:
                state.piece_rows[pieces] = KNOWN + known
            elif 1 < end - start < WIDEST_ROW:
                state.piece_rows[pieces] = row
                row = queue_piece(state, text, start, end, row)
            else:
                state.piece_rows[pieces] = UNQUEUED
                longest = max(longest, end - start)
            pieces += 1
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


@kernel
def encode(state: State, staged: Array, out: Array, ends: Array, scratch: Array, bos: int, eos: int) -> int:
    """Write each document's ids to `out`, and where they end to `ends`. Returns the number of ids.

    A negative result is minus the size that `scratch` must have for a long piece.
    """
    size = size_of(staged) - PADDING
    position = documents = 0
    count = _mark(out, 0, bos)
    while position < size:
        text = part(staged, position, size_of(staged) - position)
        spans = cut_window(state, text, min(size - position, WINDOW))
        # With no cut in a whole window, the span runs on to the end of the piece that crosses its edge.
        open_ended = spans == 0
        if open_ended:
            spans, state.cuts[1] = 1, WINDOW
        misses = look_up(state, text, spans)
        longest = _queue_misses(state, text, misses, open_ended)
        merge_queued(state)
        if 4 * longest > size_of(scratch):
            return -4 * longest

        hits = piece = 0
        for miss in range(misses):
            count = _append(state.hits, hits, state.hits_before[miss] - hits, out, count, 64)
            hits, span, twin, first = state.hits_before[miss], state.missed_spans[miss], state.twins[miss], count
            if twin < miss:
                count = _append(out, state.miss_starts[twin], state.miss_counts[twin], out, count, 8)
                continue
            start, stop = state.cuts[span], state.cuts[span + 1]
            if state.miss_counts[miss]:
                count = _append(state.hits, state.miss_starts[miss], state.miss_counts[miss], out, count, 32)
                state.miss_starts[miss] = first
                continue
            while start < stop:
                end, row = state.piece_ends[piece], state.piece_rows[piece]
                if row < UNQUEUED:
                    count = read_row(state, row, end - start, out, count)
                elif row >= KNOWN:
                    count = _mark(out, count, row - KNOWN)
                elif text[start] == DOCUMENT_END:
                    ends[documents] = count = _mark(out, count, eos)
                    documents += 1
                    count = _mark(out, count, bos)
                elif text[start] != SLICE_END:
                    count = merge_long(state, text, start, end, out, count, scratch)
                piece += 1
                start = end
            state.miss_starts[miss], state.miss_counts[miss] = first, count - first
            remember(state, text, span, out, first, count - first)
        count = _append(state.hits, hits, state.hits_before[misses] - hits, out, count, 64)
        position += state.cuts[spans]
    return count - (bos != NO_MARKER)
