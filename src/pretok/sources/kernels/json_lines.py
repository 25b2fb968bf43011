"""Taking one field's text from JSON Lines.

This accepts only strict JSON in which the field is there once, as a string or null. It leaves any other line to
Python, which reads it or explains what is wrong. The text has been checked to be UTF-8.
"""

import numpy as np

from pretok.compiled.intrinsics import between, equal, inlined, kernel, size_of, trailing_zeros
from pretok.compiled.memory import Array
from pretok.sources.kernels.moving import copy_64, word_at

UNSURE = -1
QUOTE, BACKSLASH, COMMA, COLON, SPACE, TAB, RETURN, NEWLINE = b'"\\,: \t\r\n'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST = b"{}[]"
MINUS, PLUS, POINT, ZERO, NINE, LETTER_E, LETTER_U = b"-+.09eu"
NULL, TRUE, ALSE, FALS = (int.from_bytes(word, "little") for word in (b"null", b"true", b"alse", b"fals"))
DEEPEST, LONGEST_NUMBER = 60, 100

ESCAPES, HEX_DIGITS = np.zeros(256, np.int64), np.full(256, -1)
ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inlined
def _code_unit(text: Array, at: int) -> int:
    """The number in an escape such as \\u20ac. It is negative if there is none."""
    if text[at] != BACKSLASH or text[at + 1] != LETTER_U:
        return UNSURE
    high = HEX_DIGITS[text[at + 2]] << 12 | HEX_DIGITS[text[at + 3]] << 8
    return int(high | HEX_DIGITS[text[at + 4]] << 4 | HEX_DIGITS[text[at + 5]])


@inlined
def _put_character(out: Array, to: int, code: int) -> int:
    if code < 0x80:
        out[to] = code
        return to + 1
    if code < 0x800:
        out[to] = 0xC0 | code >> 6
    elif code < 0x10000:
        out[to], out[to + 1] = 0xE0 | code >> 12, 0x80 | code >> 6 & 0x3F
        to += 1
    else:
        out[to], out[to + 1], out[to + 2] = 0xF0 | code >> 18, 0x80 | code >> 12 & 0x3F, 0x80 | code >> 6 & 0x3F
        to += 2
    out[to + 1] = 0x80 | code & 0x3F
    return to + 2


@inlined
def _string(text: Array, at: int, out: Array, to: int) -> tuple[int, int]:
    """Unescape from after an opening quote. Returns the places after the closing quote and after the output."""
    while True:
        base = at
        marks = equal(text, base, QUOTE) | equal(text, base, BACKSLASH) | between(text, base, 0, 0x1F)
        while marks:
            copy_64(out, to, text, at)
            mark = base + trailing_zeros(marks)
            at, to = mark, to + mark - at
            if text[at] != BACKSLASH:
                return at + 1 if text[at] == QUOTE else UNSURE, to
            if not ESCAPES[text[at + 1]]:
                break
            out[to] = ESCAPES[text[at + 1]]
            at, to, marks = at + 2, to + 1, marks & ~(3 * (marks & -marks))
        if not marks:
            copy_64(out, to, text, at)
            at, to = max(at, base + 64), to + max(0, base + 64 - at)
            continue
        while True:
            code, at = _code_unit(text, at), at + 6
            if 0xD800 <= code < 0xDC00 and 0xDC00 <= _code_unit(text, at) < 0xE000:
                code, at = 0x10000 + (code - 0xD800 << 10) + _code_unit(text, at) - 0xDC00, at + 6
            elif code < 0 or 0xD800 <= code < 0xE000:
                return UNSURE, to
            to = _put_character(out, to, code)
            if text[at] != BACKSLASH or text[at + 1] != LETTER_U:
                break


@inlined
def _after_spaces(text: Array, at: int) -> int:
    while text[at] == SPACE or text[at] == TAB or text[at] == RETURN:
        at += 1
    return at


@kernel
def _after_digits(text: Array, start: int) -> int:
    at = start
    while ZERO <= text[at] <= NINE:
        at += 1
    return at if 0 < at - start < LONGEST_NUMBER else UNSURE


@inlined
def _after_scalar(text: Array, at: int) -> int:
    """The end of a number, true, false or null."""
    word = word_at(text, at)
    if word == NULL or word == TRUE:
        return at + 4
    if word == FALS and word_at(text, at + 1) == ALSE:
        return at + 5
    at += text[at] == MINUS
    at = at + 1 if text[at] == ZERO else _after_digits(text, at)
    if at != UNSURE and text[at] == POINT:
        at = _after_digits(text, at + 1)
    if at != UNSURE and text[at] | 0x20 == LETTER_E:
        at = _after_digits(text, at + 1 + (text[at + 1] == PLUS or text[at + 1] == MINUS))
    return at


@inlined
def _is_name(out: Array, start: int, stop: int, field: Array, first: int, last: int) -> bool:
    if stop - start != last - first:
        return False
    while start < stop and out[start] == field[first]:
        start, first = start + 1, first + 1
    return start == stop


@inlined
def _record(
    text: Array, at: int, field: Array, names: Array, out: Array, to: int, rest: Array, cut: int
) -> tuple[int, int]:
    """Read one line, and write its field's text. Returns the places of the line feed and after the output.

    Where that text lies between its quotes is noted in `rest`, from `cut` on.
    """
    levels, found = size_of(names) - 1, 0  # how many names lead to the field, and how many have been seen
    depth, objects = 0, 0  # the lists and objects that are open, and a bit for each that is an object
    on_path = 0  # how many of those lead to the field
    is_key, is_wanted = False, True  # what comes next; the record itself leads to the field
    while True:
        at = _after_spaces(text, at)
        byte, is_field = text[at], is_wanted and found == levels
        if is_wanted and not (byte == QUOTE or word_at(text, at) == NULL if is_field else byte == OPEN_OBJECT):
            return UNSURE, to
        if byte == QUOTE:  # Other strings are unescaped too, and then overwritten.
            start = at + 1
            at, end = _string(text, start, out, to)
            if at == UNSURE:
                return UNSURE, to
            if is_field:
                to, rest[cut], rest[cut + 1] = end, start, at - 1
            elif is_key:
                if depth == 1 < levels and _is_name(out, to, end, field, 0, size_of(field)):
                    return UNSURE, to  # a key with the dots in it
                is_wanted = depth == on_path and _is_name(out, to, end, field, names[depth - 1], names[depth] - 1)
                at = _after_spaces(text, at)
                if text[at] != COLON or (is_wanted and found >= depth):
                    return UNSURE, to
                at, found, is_key = at + 1, found + is_wanted, False
                continue
        elif is_key:
            return UNSURE, to
        elif byte == OPEN_OBJECT or byte == OPEN_LIST:
            if depth == DEEPEST:
                return UNSURE, to
            is_key = byte == OPEN_OBJECT
            depth, objects, on_path, is_wanted = depth + 1, objects << 1 | is_key, on_path + is_wanted, False
            at = _after_spaces(text, at + 1)
            if text[at] != (CLOSE_OBJECT if is_key else CLOSE_LIST):
                continue
        else:
            at = _after_scalar(text, at)
            if at == UNSURE:
                return UNSURE, to
        at = _after_spaces(text, at)
        while text[at] == (CLOSE_OBJECT if objects & 1 else CLOSE_LIST):
            at, depth, objects = _after_spaces(text, at + 1), depth - 1, objects >> 1
            on_path = min(on_path, depth)
            if not depth:
                return at if text[at] == NEWLINE and found == levels else UNSURE, to
        if text[at] != COMMA:
            return UNSURE, to
        at, is_key, is_wanted = at + 1, objects & 1 == 1, False


def json_texts(
    text: Array, size: int, field: Array, names: Array, out: Array, offsets: Array, ends: Array, rest: Array
) -> int:
    """Read lines, each with its line feed. Returns how many it is unsure of; these get no text.

    `names` has where each dotted part of `field` starts, and one more. `ends` gets where each line ends, from its
    second item on. That is negative for a line that is left to Python. `rest` gets the start and the stop of
    each stretch between the texts that were taken: one more stretch than there are lines.
    """
    at, line, unsure = 0, 0, 0
    offsets[0] = ends[0] = rest[0] = 0
    while at < size:
        cut = 2 * line + 1
        rest[cut] = rest[cut + 1] = at
        end, to = _record(text, at, field, names, out, offsets[line], rest, cut)
        if end == UNSURE:
            rest[cut] = rest[cut + 1] = at
            while not equal(text, at, NEWLINE):
                at += 64
            at += trailing_zeros(equal(text, at, NEWLINE)) + 1
            offsets[line + 1], ends[line + 1], unsure = offsets[line], -at, unsure + 1
        else:
            at = end + 1
            offsets[line + 1], ends[line + 1] = to, at
        line += 1
    rest[2 * line + 1] = size
    return unsure
