"""Characters and marks in staged text."""

from pretok.compiled.intrinsics import between, count_ones, equal, inlined, kernel, trailing_zeros
from pretok.tokenizer.engine.layout import ADDED_TOKEN, DOCUMENT_END, SLICE_END, Array


@inlined
def code_at(text: Array, at: int) -> tuple[int, int]:
    """The code point that starts at a position, or the id of an added token, and its width in bytes."""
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


@inlined
def character_start(text: Array, at: int) -> int:
    while text[at] & 0xC0 == 0x80:
        at -= 1
    return at


@kernel
def is_space(text: Array, at: int) -> bool:
    """Unicode's White_Space. A mark is none."""
    if text[at] < 0x80 or text[at] >= ADDED_TOKEN:
        return 0x09 <= text[at] <= 0x0D or text[at] == 0x20
    code, _ = code_at(text, at)
    if 0x2000 <= code <= 0x200A or 0x2028 <= code <= 0x2029:
        return True
    return code == 0x85 or code == 0xA0 or code == 0x1680 or code == 0x202F or code == 0x205F or code == 0x3000


@inlined
def next_mark(text: Array, at: int) -> int:
    """There always is one, as staged text ends with one."""
    while True:
        marks = between(text, at, ADDED_TOKEN, DOCUMENT_END)
        if marks:
            return at + trailing_zeros(marks)
        at += 64


@inlined
def after_mark(text: Array, at: int) -> int:
    return at + (1 if text[at] >= SLICE_END else 4)


@kernel
def count_documents(text: Array, start: int, stop: int) -> int:
    count = 0
    for at in range(start, stop, 64):
        ends = equal(text, at, DOCUMENT_END)
        count += count_ones(ends if stop - at >= 64 else ends & (1 << stop - at) - 1)
    return count
