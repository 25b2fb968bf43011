"""Tables with an entry for each code point."""

import functools
import sys
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from pretok.fs.cache import cached
from pretok.tokenizer.engine import layout
from pretok.tokenizer.engine.definition import Library, Splitter
from pretok.tokenizer.engine.layout import HEAD, IDEOGRAPH, NEWLINE, NUMBER, PREFIX, SPACE, SYMBOL, TAIL
from pretok.tokenizer.engine.native import source_hash

CODES = sys.maxunicode + 1
LETTERS, HEADS, TAILS = r"\p{L}", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
NUMBERS, SPACES, NEWLINES = r"\p{N}", r"\s", r"[\r\n]"


def codes_of(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


@functools.cache
def _assignable() -> str:
    """Every character of the planes that Unicode has begun to fill, but for those of private use."""
    return str(np.r_[0:0xD800, 0xE000:0x40000, 0xE0000:0xE1000].astype("<u4").data, "utf-32-le")


def _asked(library: Library, question: str, keep: Callable[[str], str]) -> NDArray[np.bool_]:
    def ask() -> bytes:
        found = np.zeros(CODES, np.bool_)
        found[codes_of(keep(_assignable()))] = True
        return np.packbits(found).tobytes()

    bits = cached("class", f"{source_hash()} {library.version} {question}", ask)
    return np.unpackbits(np.frombuffer(bits, np.uint8)).view(np.bool_)


def members(library: Library, regex: str) -> NDArray[np.bool_]:
    """Which code points are in a regex's class, for this library."""
    return _asked(library, regex, lambda text: library.matches(regex, text))


def _as_bits(classes: dict[int, NDArray[np.bool_]]) -> NDArray[np.uint8]:
    return functools.reduce(np.bitwise_or, (found.view(np.uint8) * np.uint8(bit) for bit, found in classes.items()))


def classes_hash(library: Library) -> str:
    """For a manifest: of the Unicode classes that the presets' patterns name, as this library knows them."""

    def build() -> bytes:
        found = [members(library, regex) for regex in (LETTERS, HEADS, TAILS, NUMBERS, SPACES, NEWLINES)]
        found.append(~(found[0] | found[3] | found[4]))
        return xxhash.xxh3_64_digest(_as_bits({1 << bit: each for bit, each in enumerate(found)}).data)

    return cached("class", f"{source_hash()} {library.version} hash", build).hex()


def splitter_classes(library: Library, splitter: Splitter) -> NDArray[np.uint8]:
    """The class bits that the kernels split by."""
    letters, numbers, spaces, newlines = (members(library, each) for each in (LETTERS, NUMBERS, SPACES, NEWLINES))
    if splitter.library_digits:
        numbers = _asked(library, "digits", library.digits)
    words = members(library, r"[\p{L}\p{M}]") if splitter.marks_are_letters else letters
    heads, tails = (members(library, HEADS), members(library, TAILS)) if splitter.cased else (words, words)
    ideographs = members(library, splitter.ideographs) if splitter.ideographs else np.zeros(CODES, np.bool_)
    if not splitter.isolated:  # They have a rule of their own, and take no part in words.
        heads, tails = heads & ~ideographs, tails & ~ideographs
    symbols = members(library, splitter.symbols) if splitter.symbols else ~(words | numbers | spaces)
    prefixes = ~(newlines | letters | numbers) & ~(symbols & bool(splitter.symbols))
    if not splitter.lines:
        prefixes = np.arange(CODES) == ord(" ")
    classes = {HEAD: heads, TAIL: tails, NUMBER: numbers, SPACE: spaces, NEWLINE: newlines}
    return _as_bits(classes | {SYMBOL: symbols, PREFIX: prefixes, IDEOGRAPH: ideographs})


def nfc_flags() -> NDArray[Any]:
    """What NFC may do to each character, in any version of Unicode.

    Python's version will do. Text that is normalized in it is so in all others, as Unicode promises,
    unless it has characters that Python does not know. Those count as changing.
    """

    def build() -> bytes:
        flags = np.full(CODES, layout.ALWAYS_CHANGES, np.uint16)
        known = [char for char in _assignable() if unicodedata.category(char) != "Cn"]
        flags[codes_of("".join(known))] = list(map(unicodedata.combining, known))
        for char in (char for char in known if not unicodedata.is_normalized("NFD", char)):
            parts = [int(part, 16) for part in unicodedata.decomposition(char).split()]
            if not unicodedata.is_normalized("NFC", char):
                flags[ord(char)] |= layout.ALWAYS_CHANGES
            elif parts:
                flags[[ord(char), parts[0]]] |= layout.IS_BASE
                flags[parts[1]] |= layout.MAY_COMPOSE
        flags[0x1161:0x11C3] = layout.ALWAYS_CHANGES  # Hangul's vowels and finals, which compose by a formula
        return flags.tobytes()

    return np.frombuffer(cached("nfc", f"{source_hash()} {unicodedata.unidata_version}", build), np.uint16)
