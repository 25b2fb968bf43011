"""Shuffling and mixing as functions of an index, so that any position is reached in constant time."""

import functools
import sys
from array import array
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import xxhash

ROUNDS = 6
SMALLEST_HALF = 4  # bits; a Feistel network on fewer is far from uniform


@functools.lru_cache(maxsize=1024)
def _rounds(key: tuple[int, ...], bits: int) -> list[array[int]]:
    """Each round's function as a table, which has about as many entries as the square root of the size."""
    keys = [[xxhash.xxh3_64_intdigest(f"{key} {round_}".encode())] for round_ in range(ROUNDS)]
    mixed = (np.arange(1 << bits, dtype=np.uint64) + np.array(keys, np.uint64)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ mixed >> 32) * 0x94D049BB133111EB
    return [array("I", table.tobytes()) for table in (mixed >> 64 - bits).astype(np.uint32)]


def permute(index: int, size: int, key: tuple[int, ...]) -> int:
    """Where a keyed permutation of range(size) sends an index.

    A Feistel network permutes a range of 4**k numbers, whatever its round function. Applying it
    again until the result is below `size` permutes range(size).
    """
    half = max(SMALLEST_HALF, ((size - 1).bit_length() + 1) // 2)
    rounds, (left, right) = _rounds(key, half), divmod(index, 1 << half)
    while True:
        for table in rounds:
            left, right = right, left ^ table[right]
        if (index := left << half | right) < size:
            return index


class Order:
    """The rows of one source, epoch after epoch. `order[n]` is the row that follows n others."""

    def __init__(self, size: int, shuffled: int, key: tuple[int, ...] | None) -> None:
        """Each epoch shuffles the first `shuffled` rows, and ends with the rest. Without a key it shuffles none."""
        self.size, self._key = size, key
        self._epoch = self._origin = 0  # the epoch in which the source last grew, and the rows before that epoch
        self._over = 0  # the epochs of the whole mix that were over then
        self._spans = self._later_spans = [(0, shuffled)]  # what is shuffled in that epoch, and in later ones

    def __getitem__(self, taken: int) -> int:
        later, index = divmod(taken - self._origin, self.size)
        if self._key is not None:
            for first, last in self._later_spans if later else self._spans:
                if first <= index < last:
                    index = first + permute(index - first, last - first, (*self._key, self._epoch + later))
        return index

    def grow(self, taken: int, size: int, over: int = sys.maxsize) -> None:
        """Shuffle new rows in among those that the epoch has left. An epoch that has just ended gets them too."""
        later = max(taken - self._origin - 1, 0) // self.size
        self._epoch, self._origin = self._epoch + later, self._origin + later * self.size
        self._spans = [(taken - self._origin, size), *(self._later_spans if later else self._spans)]
        self._later_spans, self.size, self._over = [(0, size)], size, min(over, self._epoch)

    def end(self, epochs: int) -> int:
        """How many rows have been taken when so many epochs are over. 0 if that was before the source grew.

        A source that was repeating in a mix when it grew has still to give its new rows in that epoch of the mix.
        """
        return self._origin + (epochs - self._over) * self.size if epochs > self._over else 0


class Mixture:
    """Assigns each position to a source, so that in any stretch the sources' shares are close to their weights."""

    def __init__(self, weights: Sequence[float]) -> None:
        exact = [Fraction(str(weight)) for weight in weights]
        # Each source takes its share of the positions that those before it have left.
        self.shares = [(weight / sum(exact[index:])).as_integer_ratio() for index, weight in enumerate(exact)]

    def __getitem__(self, position: int) -> tuple[int, int]:
        """The source at a position, and how many earlier positions that source has had."""
        for source, (part, whole) in enumerate(self.shares):
            earlier, remainder = divmod(position * part, whole)
            if remainder + part >= whole:
                return source, earlier
            position -= earlier
        raise AssertionError("the last source takes all that is left")

    def taken(self, source: int, position: int) -> int:
        """How many of the positions before this one a source has."""
        for part, whole in self.shares[:source]:
            position -= position * part // whole
        part, whole = self.shares[source]
        return position * part // whole

    def reach(self, source: int, taken: int) -> int:
        """The first position before which a source has had so many."""
        part, whole = self.shares[source]
        position = -(-taken * whole // part)
        for part, whole in reversed(self.shares[:source]):
            position = max((position - 1) * whole // (whole - part) + 1, 0)
        return position
