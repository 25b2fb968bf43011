"""Builds the tables that merging reads, from a vocabulary and its merges."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.documents import offsets_of
from pretok.tokenizer.engine.characters import codes_of
from pretok.tokenizer.engine.definition import BPE
from pretok.tokenizer.engine.layout import ID_BITS, MIX_PAIR, MIX_PILOT, NO_ID, PILOT_SHIFT

Tables = dict[str, NDArray[Any]]  # by the name of their field in STATE
NEVER = 1 << 30  # the priority of a pair that does not merge


def merge_tables(bpe: BPE, sentencepiece: bool) -> tuple[Tables, list[bytes], list[bytes]]:
    """The tables, the tokens that merging makes, and those that can only be found whole."""
    texts: Collection[Any] = [token.decode() for token in bpe.tokens] if sentencepiece else bpe.tokens
    ids, lengths = np.fromiter(bpe.tokens.values(), np.int64), np.fromiter(map(len, texts), np.int64)
    # Merging starts from units, which are characters in SentencePiece and otherwise bytes.
    units = codes_of("".join(texts)) if sentencepiece else np.frombuffer(b"".join(texts), np.uint8)
    unit_ids = np.full(max(256, int(units.max()) + 1), NO_ID)
    unit_ids[units[offsets_of(lengths)[:-1][lengths == 1]]] = ids[lengths == 1]
    left, right, merged = _last_merges(unit_ids[units], lengths, bpe.merges).T

    is_made = np.isin(ids, merged).tolist()
    made = [token for token, found in zip(bpe.tokens, is_made, strict=True) if found]
    unmerged = [token for token, found in zip(bpe.tokens, is_made, strict=True) if not found and len(token) > 1]

    # The kernels merge the pair whose token has the lowest number, so tokens are numbered in that order.
    numbers, true_ids = np.arange(NO_ID + 1), np.arange(ids.max() + 1)
    numbers[merged], true_ids[np.sort(merged)] = np.sort(merged), merged
    pilots, pairs = _perfect_hash(numbers[left] << ID_BITS | numbers[right], numbers[merged])
    byte_ids = np.where(np.arange(256) < (0x80 if sentencepiece else 0x100), unit_ids[:256], NO_ID)
    bytes_of, byte_pairs = np.full(NO_ID + 1, -1), np.full(256 * 256, NO_ID)
    bytes_of[byte_ids] = np.arange(256)
    of_bytes = (bytes_of[left] >= 0) & (bytes_of[right] >= 0)
    byte_pairs[(bytes_of[left] << 8 | bytes_of[right])[of_bytes]] = numbers[merged[of_bytes]]
    tables = {"byte_pairs": byte_pairs, "pilots": pilots, "pairs": pairs}
    if sentencepiece:
        fallback_ids = np.array(bpe.fallback_ids)
        byte_ids[:0x80] = np.where(byte_ids == NO_ID, fallback_ids, byte_ids)[:0x80]
        tables |= {"fallback_ids": numbers[fallback_ids], "character_ids": numbers[unit_ids] ^ NO_ID}
    if (np.diff(merged) < 0).any():
        tables["true_ids"] = true_ids
    return tables | {"byte_ids": numbers[byte_ids]}, made, unmerged if bpe.ignore_merges else []


def _last_merges(units: NDArray[Any], lengths: NDArray[Any], merges: NDArray[Any]) -> NDArray[Any]:
    """For each token that merging makes: its two parts and itself, in the order of priority.

    Wherever merging makes a token, it makes it from the same two parts as when the token stands alone.
    So all tokens are merged here, side by side, and no other pair is ever needed.
    """
    merges = np.vstack([merges, [NO_ID, NO_ID, NO_ID, NEVER]])
    # Of a pair that is listed twice, the last entry counts.
    pairs, rows = np.unique((merges[:, 0] << ID_BITS | merges[:, 1])[::-1], return_index=True)
    merges, none = merges[::-1][rows], len(pairs) - 1

    def find(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
        at = pairs.searchsorted(wanted := left << ID_BITS | right)
        return np.where(pairs[at] == wanted, at, none)

    units, lengths = np.insert(units, offsets_of(lengths)[1:], NO_ID), lengths + 1  # NO_ID ends each token.
    candidates, last = find(units, np.roll(units, -1)), []
    while len(units):
        best = np.minimum.reduceat(merges[candidates, 3] << 32 | np.arange(len(units)), offsets_of(lengths)[:-1])
        merging = best >> 32 != NEVER
        at, going_on = best[merging] & 0xFFFFFFFF, merging & (lengths > 3)
        last.append(candidates[at[lengths[merging] == 3]])
        units[at] = merges[candidates[at], 2]
        candidates[at - 1], candidates[at] = find(units[at - 1], units[at]), find(units[at], units[at + 2])
        kept = going_on.repeat(lengths)
        kept[at + 1] = False
        units, candidates, lengths = units[kept], candidates[kept], lengths[going_on] - 1
    used: NDArray[Any] = merges[np.concatenate(last)]
    return used[used[:, 3].argsort(), :3]


def _perfect_hash(pairs: NDArray[Any], merged: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give each bucket of pairs a pilot that sends its pairs to free slots (Pibiri and Trani's PTHash)."""
    bits = max(8, (len(pairs) * 5 // 4).bit_length())
    mixed = pairs.astype(np.uint64) * np.uint64(MIX_PAIR)
    buckets = (mixed >> np.uint64(64 - bits + PILOT_SHIFT)).astype(np.int64)
    sizes, pilots = np.bincount(buckets)[buckets], np.zeros(1 << bits - PILOT_SHIFT, np.uint16)
    free = (1 << 3 * ID_BITS) - 1  # NO_ID and NO_ID make NO_ID
    table, entries = np.full(1 << bits, free), pairs << ID_BITS | merged
    for size in np.unique(sizes)[::-1]:  # The largest buckets are the hardest to place.
        members = np.flatnonzero(sizes == size)
        waiting = members[buckets[members].argsort()].reshape(-1, size)
        while len(waiting):
            slots = (mixed[waiting] ^ pilots[buckets[waiting]]) * np.uint64(MIX_PILOT) >> np.uint64(64 - bits)
            trying = (table[slots] == free).all(1)
            table[slots[trying]] = entries[waiting[trying]]  # Where two want one slot, one of them gets it.
            placed = (table[slots] == entries[waiting]).all(1)
            lost = slots[trying & ~placed]
            table[lost[table[lost] == entries[waiting[trying & ~placed]]]] = free
            waiting = waiting[~placed]
            pilots[buckets[waiting[:, 0]]] += 1
    return pilots, table
