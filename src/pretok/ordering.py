"""Random orders that depend on a seed alone, and not on NumPy's version."""

import numpy as np
import xxhash
from numpy.typing import NDArray


def scramble(keys: NDArray[np.uint64], seed: object) -> NDArray[np.uint64]:
    """Two keyed rounds of SplitMix64's finalizer. It is a bijection, so no two keys tie."""
    for round_ in range(2):
        keys = keys + np.uint64(xxhash.xxh3_64_intdigest(f"{seed} {round_}".encode()))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys


def shuffle_keys(first: int, count: int, seed: object) -> NDArray[np.uint64]:
    """Sorting by these shuffles the places from `first` on."""
    return scramble(np.arange(first, first + count, dtype=np.uint64), seed)


def spread_order(count: int, seed: object) -> NDArray[np.intp]:
    """A random order of range(count), in which the first few are spread evenly, however many are taken.

    It alternates between the two halves of the range, within each half between its halves, and so on. At each
    such fork a coin decides which half comes first. This is Owen's scrambling of the van der Corput sequence.
    """
    bits = (count - 1).bit_length() + 1
    places = (np.arange(count, dtype=np.uint64) << np.uint64(bits)) // np.uint64(max(count, 1))
    keys = np.zeros(count, np.uint64)
    for depth in range(bits):
        half = places >> np.uint64(bits - depth - 1)
        coin = scramble(half >> np.uint64(1), (seed, depth)) >> np.uint64(63)
        keys |= ((half ^ coin) & np.uint64(1)) << np.uint64(depth)
    return keys.argsort()
