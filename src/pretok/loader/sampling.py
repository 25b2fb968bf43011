"""Shuffling and mixing as functions of an index, so that any position is reached in constant time."""

import functools
from collections.abc import Sequence
from fractions import Fraction

import xxhash

ROUNDS = 6
SMALLEST_HALF = 4  # bits; a Feistel network on fewer is far from uniform
LOW_64 = (1 << 64) - 1


@functools.lru_cache(maxsize=256)
def _round_keys(key: tuple[int, ...]) -> list[int]:
    return [xxhash.xxh3_64_intdigest(f"{key} {round_}".encode()) for round_ in range(ROUNDS)]


def permute(index: int, size: int, key: tuple[int, ...]) -> int:
    """Where a keyed permutation of range(size) sends an index.

    A Feistel network permutes a range of 4**k numbers, whatever its round function. Applying it
    again until the result is below `size` permutes range(size).
    """
    half = max(SMALLEST_HALF, ((size - 1).bit_length() + 1) // 2)
    while True:
        left, right = divmod(index, 1 << half)
        for round_key in _round_keys(key):
            mixed = (right + round_key) * 0xBF58476D1CE4E5B9 & LOW_64
            mixed = (mixed ^ mixed >> 32) * 0x94D049BB133111EB & LOW_64
            left, right = right, left ^ mixed >> 64 - half
        if (index := left << half | right) < size:
            return index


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
