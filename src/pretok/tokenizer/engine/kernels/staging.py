"""Stage 1: copy documents into one padded buffer, and rewrite them there by the tokenizer's steps.

A step reads `size` bytes of `text` and writes to `target`. It returns the new size, or 0 if it has found
nothing to change. That is the usual case, and costs no copy.
"""

from pretok.compiled.intrinsics import (
    between,
    copy,
    count_ones,
    equal,
    inlined,
    kernel,
    load,
    separate,
    size_of,
    store,
    trailing_zeros,
)
from pretok.tokenizer.engine.kernels.utf8 import (
    after_mark,
    character_start,
    code_at,
    count_documents,
    is_space,
    next_mark,
)
from pretok.tokenizer.engine.layout import (
    ADDED_TOKEN,
    DOCUMENT_END,
    LENGTH_SHIFT,
    SLICE_END,
    SLICED,
    SPACE_ALWAYS,
    SPACE_IF_FIRST,
    SPELLS_SPECIAL,
    STAYS_TEXT,
    STRIPS_LEFT,
    STRIPS_RIGHT,
    Array,
    State,
)

BLANK = 0x20


@inlined
def stage(text: Array, offsets: Array, staged: Array) -> int:
    size = 0
    for document in range(size_of(offsets) - 1):
        length = offsets[document + 1] - offsets[document]
        copy(staged, size, text, offsets[document], length)
        staged[size + length] = DOCUMENT_END
        size += length + 1
    return size


@inlined
def _append(target: Array, written: int, text: Array, start: int, stop: int) -> int:
    """Copies whole vectors, and so a little too much."""
    for offset in range(0, stop - start, 64):
        store(target, written + offset, load(text, start + offset))
        store(target, written + offset + 32, load(text, start + offset + 32))
    return written + stop - start


@inlined
def _longest_match(state: State, node: int, text: Array, at: int) -> tuple[int, int]:
    """The replacement for the longest string of a trie that starts at a position, and its end. 0 for none."""
    found = end = 0
    while node:
        node = state.trie[node + state.columns[text[at]]]
        at += 1
        if state.trie[node]:
            found, end = state.trie[node], at
    return state.replacements[found], end


@inlined
def _filtered(state: State, at: int, text: Array, base: int) -> int:
    """Where a filter's first byte stands before one in its range."""
    second = between(text, base + 1, state.filters[at + 1], state.filters[at + 2])
    return equal(text, base, state.filters[at]) & second


@separate
def replace(state: State, step: int, text: Array, size: int, target: Array, notes: Array) -> int:
    """Replace strings, leftmost and then longest. An added token is replaced by the mark that holds its id."""
    written = copied = searched = document = counted = 0
    first, last, base = state.first_filters[step], state.first_filters[step + 1], 0
    while base < size:
        starts = 0
        while last == first + 3 and base + 64 < size and not _filtered(state, first, text, base):
            base += 64  # Most tokenizers have one filter, which few places pass.
        for at in range(first, last, 3):
            starts |= _filtered(state, at, text, base)
        while starts and searched - base < 64:
            start = base + trailing_zeros(starts & -1 << max(searched - base, 0))
            if start >= min(size, base + 64):
                break
            replacement, end = _longest_match(state, state.roots[step], text, start)
            searched = max(start + 1, end)
            if replacement & STAYS_TEXT:
                document, counted = document + count_documents(text, counted, start), start
                notes[document] |= SPELLS_SPECIAL
            elif replacement:
                while (
                    replacement & STRIPS_LEFT
                    and start > copied
                    and is_space(text, character_start(text, start - 1))
                ):
                    start = character_start(text, start - 1)
                while replacement & STRIPS_RIGHT and is_space(text, searched):
                    searched += code_at(text, searched)[1]
                written, copied = _append(target, written, text, copied, start), searched
                for index in range(4):
                    target[written + index] = replacement >> 8 * index
                written += replacement >> LENGTH_SHIFT & 0xFF
        base += 64
    return _append(target, written, text, copied, size) if copied else 0


@kernel
def add_spaces(kind: int, text: Array, size: int, target: Array) -> int:
    """Put a space before each stretch of text between marks, or before some of them."""
    written = start = 0
    is_first = True
    while start < size:
        if text[start] < ADDED_TOKEN and (kind == SPACE_ALWAYS or text[start] != BLANK):
            target[written] = BLANK
            written += is_first or kind != SPACE_IF_FIRST
        mark = next_mark(text, start)
        written, is_first = _append(target, written, text, start, after_mark(text, mark)), text[mark] >= SLICE_END
        start = after_mark(text, mark)
    return written


@inlined
def _is_blank(text: Array, at: int) -> bool:
    """Python's `str.isspace`, which slicing is defined by."""
    return is_space(text, at) or 0x1C <= text[at] <= 0x1F


@kernel
def _skip_characters(text: Array, at: int, stop: int, count: int) -> int:
    if stop - at <= count:
        return stop
    while count >= 64 and at + 64 <= stop:
        count -= 64 - count_ones(between(text, at, 0x80, 0xBF))
        at += 64
    while at < stop and (count > 0 or text[at] & 0xC0 == 0x80):
        count -= int(text[at] & 0xC0 != 0x80)
        at += 1
    return at


@kernel
def _slice_end(text: Array, run: int, stop: int, max_run: int) -> int:
    """Where the first run longer than `max_run` characters is cut, or `stop` if there is none."""
    while stop - run > max_run:
        # Leap ahead and walk back to the start of the run there. Ordinary text is hardly looked at.
        at = character_start(text, run + max_run)
        spaces = _is_blank(text, at)
        while at > run and _is_blank(text, character_start(text, at - 1)) == spaces:
            at = character_start(text, at - 1)
        if at == run:
            cut = _skip_characters(text, run, stop, max_run)
            while at < stop and _is_blank(text, at) == spaces:
                if at == cut:
                    return cut
                at += code_at(text, at)[1]
        run = at
    return stop


@separate
def slice_runs(state: State, text: Array, size: int, target: Array, notes: Array) -> int:
    """Put SLICE_END where `reference.slices` cuts each stretch of text between marks."""
    written = copied = start = document = 0
    while size - start > min(state.max_run, state.max_chunk):
        mark, chunk_end = next_mark(text, start), start
        while start < mark:
            if start == chunk_end:
                chunk_end = _skip_characters(text, start, mark, state.max_chunk)
            start = _slice_end(text, start, chunk_end, state.max_run)
            if start < mark:
                written, copied = _append(target, written, text, copied, start) + 1, start
                target[written - 1] = SLICE_END
                notes[document] |= SLICED
        document += text[mark] == DOCUMENT_END
        start = after_mark(text, mark)
    return _append(target, written, text, copied, size) if copied else 0
