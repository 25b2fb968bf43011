"""Packing documents into rows of at most some length."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.documents import ENDS_ROW, Documents, Offsets, offsets_of, regroup
from pretok.ordering import shuffle_keys
from pretok.reordering import Pool

# Documents are packed a window at a time. Each window leaves about half a row empty.
WINDOW_TOKENS, FEWEST_WINDOW_ROWS = 1 << 22, 256


def window_tokens(length: int) -> int:
    return length * max(WINDOW_TOKENS // length, FEWEST_WINDOW_ROWS)


def best_fit(lengths: NDArray[Any], length: int) -> Offsets:
    """Each document's row: from the longest down, each goes in the fullest row that has room for it.

    No document may be empty, or longer than a row. This is best-fit decreasing, as in Ding and others,
    "Fewer Truncations Improve Language Modeling" (2024).
    """
    sizes, counts = np.unique(lengths[lengths < length], return_counts=True)
    opened = len(lengths) - int(counts.sum())  # Those that fill a row come first.
    unfilled: list[int] = []  # sorted; each is a row's room in the high bits, and its number in the low 32
    rows, placed = list(range(opened)), [1] * opened
    for size, count in zip(sizes[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while count:
            if (at := bisect.bisect_left(unfilled, size << 32)) < len(unfilled):
                room, row = divmod(unfilled.pop(at), 1 << 32)
            else:
                room, row, opened = length, opened, opened + 1
            # The row stays the best one for as long as this size fits in it.
            fitting = room // size if room < size * count else count
            rows.append(row)
            placed.append(fitting)
            count -= fitting
            if room := room - fitting * size:
                bisect.insort(unfilled, room << 32 | row)
    result = np.empty(len(lengths), np.int64)
    rooms = (length - lengths.astype(np.int64)).astype(np.min_scalar_type(length))  # NumPy sorts 16 bits by radix.
    result[rooms.argsort(kind="stable")] = np.repeat(rows, placed)
    return result


def pieces_of(lengths: Offsets, length: int) -> tuple[Offsets, Offsets]:
    """For each piece of documents that are cut to a row's length: its document, and its number within that."""
    counts = -(-lengths // length)
    parents = np.repeat(np.arange(len(lengths)), counts)
    return parents, np.arange(len(parents)) - offsets_of(counts)[parents]


def cut_long(documents: Documents, length: int) -> Documents:
    """Cut each document that is longer than a row into whole rows and a rest."""
    parents, numbers = pieces_of(documents.lengths, length)
    return documents.cut(documents.offsets[parents] + numbers * length)


def _concatenated(batches: Iterable[Documents], length: int) -> Iterator[Documents]:
    """Cut at the end of each row."""
    done = 0
    for batch, following in itertools.pairwise(itertools.chain(batches, [None])):
        assert batch
        pieces = batch.cut(np.union1d(batch.offsets[:-1], np.arange(-done % length, len(batch.ids), length)))
        ends_row = (done + pieces.offsets[1:]) % length == 0
        ends_row[-1] |= following is None
        yield dataclasses.replace(pieces, per_document={ENDS_ROW: ends_row})
        done += len(batch.ids)


def pack(batches: Iterable[Documents], length: int, method: str, seed: object) -> Iterator[Documents]:
    """The documents row by row, with the column ENDS_ROW. The rows are shuffled, unless `seed` is None."""
    is_best_fit = method == "best_fit"
    cut = (cut_long(batch, length) for batch in batches) if is_best_fit else _concatenated(batches, length)
    if not is_best_fit and seed is None:
        yield from cut
        return
    for number, window in enumerate(map(Pool, regroup(cut, window_tokens(length)))):
        rows = best_fit(window.lengths, length) if is_best_fit else offsets_of(window.lengths)[:-1] // length
        if seed is None:  # Rows go in the order of their first documents.
            keys: NDArray[Any] = np.unique(rows, return_index=True)[1]
        else:
            keys = shuffle_keys(0, int(rows.max()) + 1, (seed, number))
            if not is_best_fit and window.lengths.sum() % length:  # The one short row stays the last.
                keys[-1] = np.iinfo(np.uint64).max
        order = keys[rows].argsort(kind="stable")
        ends_row = np.empty(len(order), np.bool_)
        ends_row[order] = np.append(np.diff(rows[order]) != 0, True)
        window.per_document = {ENDS_ROW: ends_row}
        yield from window.take(order)
