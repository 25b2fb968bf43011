"""Stage 4: split a span that the cache lacks into pretokens, exactly as the pattern does.

Each function takes the position where a match starts and returns where it ends. The patterns, and the
traits that stand for each, are in splitters.py.
"""

from pretok.compiled.intrinsics import between, inlined, kernel, trailing_zeros
from pretok.tokenizer.engine.kernels.utf8 import after_mark, code_at
from pretok.tokenizer.engine.layout import (
    ADDED_TOKEN,
    CONTRACTIONS_ALONE,
    END_OF_TEXT,
    HEAD,
    IDEOGRAPH,
    NEWLINE,
    NUMBER,
    PREFIX,
    SPACE,
    SYMBOL,
    TAIL,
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
    if text[at] >= ADDED_TOKEN:
        return END_OF_TEXT, at + 1
    code, width = code_at(text, at)
    return state.classes[code], at + width


@kernel
def _run(state: State, text: Array, at: int, stop: int, wanted: int) -> int:
    """Characters of one class. If `wanted` has an isolated class too they must have that, and otherwise none."""
    telling = wanted | state.isolated
    while True:
        classes, following = _character(state, text, at, stop)
        if classes & telling != wanted:
            return at
        at = following


@inlined
def _skip(at: int, stop: int, wanted: int) -> int:
    """Past the bytes that a vector compare has found. That spares most words a loop of uncertain length."""
    return min(at + trailing_zeros(~wanted), stop)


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
    """HEAD* TAIL+, or else HEAD+, and then any contraction."""
    last_tail = 0
    while True:
        classes, following = _character(state, text, at, stop)
        if not classes & HEAD:
            break
        at = following
        if classes & TAIL:
            last_tail = at
    if classes & TAIL:
        at = _run(state, text, _skip(following, stop, between(text, following, 0x61, 0x7A)), stop, TAIL)
    elif last_tail:  # The pattern backtracks to the last character that can be a tail.
        at = last_tail
    return _contraction(text, at, stop, True) if state.contractions else at


@kernel
def _whitespace(state: State, text: Array, start: int, stop: int) -> int:
    at = last = after_newline = start
    while True:
        classes, following = _character(state, text, at, stop)
        if not classes & SPACE:
            break
        last, at = at, following
        if classes & NEWLINE:
            after_newline = at
    if state.trailing_space and classes == END_OF_TEXT:
        return at
    if state.lines and after_newline > start:
        return after_newline
    before_text = classes != 0 and not classes & (END_OF_TEXT | state.isolated)
    return last if before_text and last > start else at


@kernel
def _unmatched(state: State, text: Array, at: int, stop: int, isolated: int) -> int:
    """What lies between two matches is a pretoken too. Its last character may be the prefix of a word."""
    while True:
        classes, following = _character(state, text, at, stop)
        if classes != PREFIX | isolated or _run(state, text, following, stop, TAIL | isolated) > following:
            return at
        at = following


@inlined
def _is_ascii_letter(text: Array, at: int, stop: int) -> bool:
    return at < stop and 0x61 <= text[at] | LOWER_CASE_BIT <= 0x7A


@kernel
def pretoken_end(state: State, text: Array, start: int, stop: int) -> int:
    """Where the pretoken that begins at `start` ends. A mark is a pretoken of its own."""
    if text[start] >= ADDED_TOKEN:
        return after_mark(text, start)
    if state.sentencepiece:
        end = start + 1
        while end < stop and state.byte_joins[text[end - 1] << 8 | text[end]]:
            end += 1
        return end

    first, end = _character(state, text, start, stop)
    second, isolated = _character(state, text, end, stop)[0], first & state.isolated
    if second & state.isolated != isolated:  # An earlier split has parted the two.
        second = END_OF_TEXT
    if text[start] == APOSTROPHE and state.contractions == CONTRACTIONS_ALONE:
        contraction = _contraction(text, start, stop, state.lines != 0)
        if contraction > start:
            return contraction
    if first & IDEOGRAPH and not isolated:
        return _run(state, text, end, stop, IDEOGRAPH)
    if first & NUMBER and state.digits:
        for _ in range(state.digits - 1):
            classes, following = _character(state, text, end, stop)
            end = following if classes & NUMBER else end
        return end
    if first & (HEAD | TAIL) or (first & PREFIX and second & (HEAD | TAIL)):
        if state.cased:
            return _cased_word(state, text, start if first & (HEAD | TAIL) else end, stop)
        if not isolated:
            end = _skip(end, stop, between(text, end, 0x41, 0x5A) | between(text, end, 0x61, 0x7A))
        return _run(state, text, end, stop, TAIL | isolated)
    if state.punctuation_leads and first & SYMBOL and text[start] < 0x80 and _is_ascii_letter(text, end, stop):
        while _is_ascii_letter(text, end, stop):
            end += 1
        return end

    leading = second if text[start] == BLANK else first  # past an optional space
    if leading & NUMBER and not state.digits:
        return _run(state, text, end, stop, NUMBER)
    if leading & SYMBOL:
        end = _run(state, text, end, stop, SYMBOL | isolated)
        slash = SLASH if state.slashes else LINE_FEED
        while (
            state.lines
            and not isolated
            and end < stop
            and (text[end] == LINE_FEED or text[end] == RETURN or text[end] == slash)
        ):
            end += 1
        return end
    return _whitespace(state, text, start, stop) if first & SPACE else _unmatched(state, text, end, stop, isolated)
