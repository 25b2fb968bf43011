"""Builds the encoder's tables from a vocabulary and from the installed tiktoken's Unicode classes."""

import functools
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import tiktoken
from numpy.typing import NDArray

from pretok.cache import cached
from pretok.tokenizer.engine import layout
from pretok.tokenizer.engine.layout import ID_BITS, MIX_PAIR, MIX_PILOT, NO_ID, PILOT_SHIFT
from pretok.tokenizer.engine.native import source_hash
from pretok.tokenizer.reference import last_merge
from pretok.tokenizer.vocabulary import Vocabulary

CLASS_PATTERNS = {
    layout.LETTER: r"\p{L}",
    layout.HEAD: r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    layout.TAIL: r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
    layout.NUMBER: r"\p{N}",
    layout.SPACE: r"\s",
    layout.NEWLINE: r"[\r\n]",
}
LOW_64 = (1 << 64) - 1
# Where two characters of three bytes meet within a token, which may hold only a part of either.
BORDER = re.compile(rb"(?=((?:[\xe3-\xef][\x80-\xbf]|^[\x80-\xbf]?)[\x80-\xbf])([\xe3-\xef][\x80-\xbf]{0,2}))")


@functools.cache
def character_classes() -> bytes:
    """A byte of class bits for each code point. Unicode versions differ, so tiktoken itself is asked."""

    def ask_tiktoken() -> bytes:
        codes = np.r_[0:0xD800, 0xE000:0x110000].astype("<u4")
        everything = codes.tobytes().decode("utf-32-le")
        ranks = {bytes([byte]): byte for byte in range(256)}
        classes = np.zeros(0x110000, np.uint8)
        for bit, pattern in CLASS_PATTERNS.items():
            # Encoding drops whatever the pattern does not match.
            probe = tiktoken.Encoding("probe", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
            members = bytes(probe.encode_ordinary(everything)).decode()
            classes[np.frombuffer(members.encode("utf-32-le"), "<u4")] |= bit
        classes[classes & (layout.LETTER | layout.NUMBER | layout.SPACE) == 0] |= layout.SYMBOL
        return classes.tobytes()

    return cached("classes", f"{source_hash()} {tiktoken.__version__}", ask_tiktoken)


def set_bits() -> NDArray[np.intp]:
    """For each byte, eight positions that start with those of its set bits."""
    return (~np.arange(256)[:, None] >> np.arange(8) & 1).argsort(kind="stable").ravel()


def merge_tables(vocabulary: Vocabulary) -> dict[str, NDArray[Any]]:
    """The fields of STATE that depend on the vocabulary, and the tokens that no merge makes."""
    names = ("byte_ids", "byte_pairs", "pilots", "pairs", "ties_after", "ties_before", "unmerged")

    def build() -> bytes:
        file = io.BytesIO()
        for table in _build(vocabulary.ranks):
            np.save(file, table)
        return file.getvalue()

    file = io.BytesIO(cached("tables", f"{source_hash()} {tiktoken.__version__} {vocabulary.sha256}", build))
    return {name: np.load(file) for name in names}


def _build(ranks: dict[bytes, int]) -> tuple[NDArray[Any], ...]:
    byte_ids = np.array([ranks[bytes([byte])] for byte in range(256)], np.uint32)
    byte_pairs = np.full(256 * 256, NO_ID, np.uint32)
    merges, unmerged = {}, []
    for token, rank in ranks.items():
        if len(token) == 2:
            byte_pairs[token[0] << 8 | token[1]] = rank
        elif len(token) > 2:
            # Wherever a token is made, it is made from the same two parts as when it stands alone.
            if parts := last_merge(token, ranks):
                merges[ranks[parts[0]] << ID_BITS | ranks[parts[1]]] = rank
            else:
                unmerged.append(token)
    listed = np.frombuffer("\n".join(f"{token.hex()} {ranks[token]}" for token in unmerged).encode(), np.uint8)
    return byte_ids, byte_pairs, *_perfect_hash(merges), *_ties(ranks, unmerged), listed


def _ties(tokens: Iterable[bytes], unmerged: list[bytes]) -> NDArray[np.uint64]:
    """`ties_after` and `ties_before`. Tokens share bits, which can only cost a cut."""
    classes = np.frombuffer(character_classes(), np.uint8, 0x10000)
    after, before = ties = np.full((2, 0x10000), LOW_64, np.uint64)
    caseless = classes == layout.LETTER | layout.HEAD | layout.TAIL
    after[caseless], before[caseless] = layout.TIE_LEFT_LETTER, layout.TIE_RIGHT_LETTER
    ties[:, classes == layout.SYMBOL] = layout.TIE_SYMBOL

    def code(data: bytes) -> int:
        return functools.reduce(lambda bits, byte: bits << 6 | byte & 0x3F, data, 0) & 0xFFFF

    borders = {border for token in tokens if not token.isascii() for border in BORDER.findall(token)}
    bits = dict(zip(sorted({right for _, right in borders}), itertools.cycle(layout.TOKEN_TIES)))
    for left, right in borders:
        after[code(left) :: 64 ** len(left)] |= np.uint64(1 << bits[right])
    for right, bit in bits.items():
        before[code(right.ljust(3, b"\x80")) :][: 64 ** (3 - len(right))] |= np.uint64(1 << bit)
    for token in unmerged:  # A fragment that spelled one of these would be taken for it.
        for side, edge in ((after, token[-3:]), (before, token[:3])):
            if layout.FIRST_WIDE <= edge[0] <= layout.LAST_WIDE:
                side[code(edge)] = LOW_64
    return ties


def _perfect_hash(merges: dict[int, int]) -> tuple[NDArray[np.uint16], NDArray[np.int64]]:
    """Give each bucket of pairs a pilot that sends its pairs to free slots (Pibiri and Trani's PTHash)."""
    bits = max(8, (len(merges) * 5 // 4).bit_length())
    buckets = defaultdict(list)
    for pair, rank in merges.items():
        mixed = pair * MIX_PAIR & LOW_64
        buckets[mixed >> 64 - bits + PILOT_SHIFT].append((mixed, pair << ID_BITS | rank))
    free = (1 << 3 * ID_BITS) - 1  # NO_ID and NO_ID make NO_ID
    pilots, table = np.zeros(1 << bits - PILOT_SHIFT, np.uint16), [free] * (1 << bits)
    for bucket, members in sorted(buckets.items(), key=lambda item: -len(item[1])):
        for pilot in itertools.count():
            slots = {}
            for mixed, entry in members:
                slot = ((mixed ^ pilot) * MIX_PILOT & LOW_64) >> 64 - bits
                if table[slot] != free or slot in slots:
                    break
                slots[slot] = entry
            else:
                break
        pilots[bucket] = pilot
        for slot, entry in slots.items():
            table[slot] = entry
    return pilots, np.array(table, np.int64)
