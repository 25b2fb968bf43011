"""Stage 4: split a span that the cache lacks into pieces, exactly as the pattern does.

Each function takes the position where a match starts and returns where it ends. The patterns
themselves are in presets.py.
"""

from pretok.tokenizer.engine.kernels.intrinsics import inlined, kernel
from pretok.tokenizer.engine.kernels.staging import decode
from pretok.tokenizer.engine.layout import (
    CL100K,
    END_OF_TEXT,
    GPT2,
    HEAD,
    LETTER,
    NEWLINE,
    NUMBER,
    O200K,
    SINGLE_DIGITS,
    SLICE_END,
    SPACE,
    SYMBOL,
    TAIL,
    ZHINAO,
    Array,
    State,
)

BLANK, APOSTROPHE, SLASH, LINE_FEED, RETURN = b" '/\n\r"
D, E, L, M, R, S, T, V = b"delmrstv"
LOWER_CASE_BIT = 0x20
LONG_S = 0xC5BF  # U+017F, which is an "s" when case is ignored


@inlined
def _character(state: State, text: Array, at: int, stop: int) -> tuple[int, int]:
    """The classes of the character at a position (none at `stop`), and where the next one starts."""
    if at >= stop:
        return 0, at
    if text[at] < 0x80:
        return state.classes[text[at]], at + 1
    if text[at] >= SLICE_END:
        return END_OF_TEXT, at + 1
    code, width = decode(text, at)
    return state.classes[code], at + width


@kernel
def _run(state: State, text: Array, at: int, stop: int, classes: int) -> int:
    while True:
        found, following = _character(state, text, at, stop)
        if not found & classes:
            return at
        at = following


@kernel
def _contraction(text: Array, at: int, stop: int, any_case: bool) -> int:
    """'s, 't, 'm, 'd, 're, 've or 'll, if there is one."""
    if at + 1 >= stop or text[at] != APOSTROPHE:
        return at
    fold = LOWER_CASE_BIT if any_case else 0
    first, second = text[at + 1] | fold, text[at + 2] | fold
    if first == S or first == T or first == M or first == D:
        return at + 2
    pair = ((first == R or first == V) and second == E) or (first == L and second == L)
    long_s = any_case and text[at + 1] << 8 | text[at + 2] == LONG_S
    return at + 3 if at + 2 < stop and (pair or long_s) else at


@kernel
def _cased_word(state: State, text: Array, at: int, stop: int) -> int:
    """o200k's HEAD* TAIL+, or else HEAD+, and then a contraction."""
    last_tail = 0
    while True:
        classes, following = _character(state, text, at, stop)
        if not classes & HEAD:
            break
        at = following
        if classes & TAIL:
            last_tail = at
    if classes & TAIL:
        at = _run(state, text, following, stop, TAIL)
    elif last_tail:  # The pattern backtracks to the last character that can be a tail.
        at = last_tail
    return _contraction(text, at, stop, True)


@kernel
def _whitespace(state: State, text: Array, start: int, stop: int) -> int:
    pattern = state.pattern
    at = last = after_newline = start
    while True:
        classes, following = _character(state, text, at, stop)
        if pattern == ZHINAO and text[at] == BLANK and text[at + 1] == BLANK:
            classes = END_OF_TEXT  # The text before a space token is encoded on its own.
        if not classes & SPACE:
            break
        last, at = at, following
        if classes & NEWLINE:
            after_newline = at
    if pattern == CL100K and classes == END_OF_TEXT:
        return at
    if pattern != GPT2 and after_newline > start:
        return after_newline
    before_text = classes != 0 and classes != END_OF_TEXT
    return last if before_text and last > start else at


@inlined
def _space_token(text: Array, start: int) -> int:
    """Zhinao's 8, 4, 3 or 2 spaces."""
    count = 2
    while count < 8 and text[start + count] == BLANK:
        count += 1
    return start + (count if count == 8 else min(count, 4))


@kernel
def piece_end(state: State, text: Array, start: int, stop: int) -> int:
    """Where the piece that begins at `start` ends. An end-of-text byte is a piece of its own."""
    pattern = state.pattern
    first, second_start = _character(state, text, start, stop)
    if first == END_OF_TEXT:
        return second_start
    second, third_start = _character(state, text, second_start, stop)
    if text[start] == APOSTROPHE and pattern != O200K:
        end = _contraction(text, start, stop, pattern != GPT2)
        if end > start:
            return end
    leading = second if text[start] == BLANK else first  # past an optional space

    if pattern == GPT2:
        if leading & (LETTER | NUMBER | SYMBOL):
            return _run(state, text, second_start, stop, leading & (LETTER | NUMBER | SYMBOL))
        return _whitespace(state, text, start, stop)

    if first & NUMBER:
        if pattern >= SINGLE_DIGITS or not second & NUMBER:
            return second_start
        third, end = _character(state, text, third_start, stop)
        return end if third & NUMBER else third_start
    if pattern == O200K:
        if first & (HEAD | TAIL):
            return _cased_word(state, text, start, stop)
        if second & (HEAD | TAIL) and not first & NEWLINE:
            return _cased_word(state, text, second_start, stop)
    elif first & LETTER or (second & LETTER and not first & NEWLINE):
        return _run(state, text, second_start, stop, LETTER)
    if leading & SYMBOL:
        end = _run(state, text, second_start, stop, SYMBOL)
        slash = SLASH if pattern == O200K else LINE_FEED
        while end < stop and (text[end] == LINE_FEED or text[end] == RETURN or text[end] == slash):
            end += 1
        return end
    if pattern == ZHINAO and text[start] == BLANK and text[start + 1] == BLANK:
        return _space_token(text, start)
    return _whitespace(state, text, start, stop)
