"""Stage 1: copy documents into one padded buffer, marking where each slice and document ends."""

from pretok.tokenizer.engine.kernels.intrinsics import (
    between,
    copy,
    count_ones,
    inlined,
    kernel,
    size_of,
    trailing_zeros,
)
from pretok.tokenizer.engine.layout import DOCUMENT_END, SLICE_END, Array


@inlined
def decode(text: Array, at: int) -> tuple[int, int]:
    """The code point that starts at a position of valid UTF-8, and its width in bytes."""
    lead = text[at]
    if lead < 0x80:
        return lead, 1
    rest = text[at + 1] & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | rest, 2
    rest = rest << 6 | text[at + 2] & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | rest, 3
    return (lead & 0x07) << 18 | rest << 6 | text[at + 3] & 0x3F, 4


@kernel
def _is_space(text: Array, at: int) -> bool:
    """Python's `str.isspace`, which slicing is defined by."""
    code, _ = decode(text, at)
    if code < 0x80:
        return 0x09 <= code <= 0x0D or 0x1C <= code <= 0x20
    if 0x2000 <= code <= 0x200A or 0x2028 <= code <= 0x2029:
        return True
    return code == 0x85 or code == 0xA0 or code == 0x1680 or code == 0x202F or code == 0x205F or code == 0x3000


@inlined
def _character_start(text: Array, at: int) -> int:
    while text[at] & 0xC0 == 0x80:
        at -= 1
    return at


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
        at = _character_start(text, run + max_run)
        spaces = _is_space(text, at)
        while at > run and _is_space(text, _character_start(text, at - 1)) == spaces:
            at = _character_start(text, at - 1)
        if at == run:
            cut = _skip_characters(text, run, stop, max_run)
            while at < stop and _is_space(text, at) == spaces:
                if at == cut:
                    return cut
                at += decode(text, at)[1]
        run = at
    return stop


@kernel
def stage(text: Array, offsets: Array, staged: Array, sliced: Array, max_run: int, max_chunk: int) -> int:
    """Returns the staged length, and notes in `sliced` which documents were cut."""
    size = 0
    for document in range(size_of(offsets) - 1):
        start, stop = offsets[document], offsets[document + 1]
        chunk_end = start
        sliced[document] = 0
        while True:
            if start == chunk_end:
                chunk_end = _skip_characters(text, start, stop, max_chunk)
            end = _slice_end(text, start, chunk_end, max_run)
            copy(staged, size, text, start, end - start)
            size += end - start + 1
            if end == stop:
                break
            staged[size - 1] = SLICE_END
            sliced[document] = 1
            start = end
        staged[size - 1] = DOCUMENT_END
    return size


def rewrite_breaks(text: Array, offsets: Array, rewritten: Array, new_offsets: Array) -> int:
    """Turn each `<br>` and `[br]` into a newline."""
    size = 0
    for document in range(size_of(offsets) - 1):
        start, stop = offsets[document], offsets[document + 1]
        at = start
        while at + 4 <= stop:
            if at + 66 <= size_of(text):
                leap = trailing_zeros(between(text, at + 1, 0x62, 0x62) & between(text, at + 2, 0x72, 0x72))
                if leap:
                    at += leap
                    continue
            brackets = text[at] << 8 | text[at + 3]
            if text[at + 1] << 8 | text[at + 2] == 0x6272 and (brackets == 0x3C3E or brackets == 0x5B5D):
                copy(rewritten, size, text, start, at - start)
                size += at - start + 1
                rewritten[size - 1] = 0x0A
                start = at + 4
            at += 1
        copy(rewritten, size, text, start, stop - start)
        size += stop - start
        new_offsets[document + 1] = size
    return size
