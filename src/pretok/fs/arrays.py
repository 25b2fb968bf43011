"""An array that lies in a remote file, with as much of NumPy's interface as reading shards takes."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.fs.ranges import RangedFile

PAGE_BYTES = 1024  # Tables are fetched and cached in pages, which are small beside a row of tokens.
GUESSES = 4  # After so many, every other step of a search halves its range.


class RemoteArray:
    """Slices and views fetch nothing. `np.asarray` fetches the values; `tolist` takes them from cached pages."""

    def __init__(self, file: RangedFile, start: int, stop: int, dtype: Any = np.uint8) -> None:
        self.file, self.start, self.stop, self.dtype = file, start, stop, np.dtype(dtype)
        self.itemsize: int = self.dtype.itemsize

    def __len__(self) -> int:
        return (self.stop - self.start) // self.itemsize

    def __getitem__(self, items: slice) -> RemoteArray:
        first, last, _ = items.indices(len(self))
        start = self.start + first * self.itemsize
        return RemoteArray(self.file, start, start + max(0, last - first) * self.itemsize, self.dtype)

    def view(self, dtype: Any) -> RemoteArray:
        return RemoteArray(self.file, self.start, self.stop, dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(np.frombuffer(self.file.fetch(self.start, self.stop), self.dtype), dtype)

    def cached(self) -> NDArray[Any]:
        """All the values, in one request that is not made again."""
        return np.frombuffer(self.file.cached(self.start, self.stop), self.dtype)

    def tolist(self) -> list[int]:
        values: list[int] = []
        while len(values) < len(self):
            values += self._page(len(values))[1].tolist()
        return values

    def item(self, index: int) -> int:
        return self[index : index + 1].tolist()[0]

    def between(self, low: int, high: int, largest: int) -> tuple[int, list[int]]:
        """In a rising array that ends with `largest`: how many are at most `low`, and the rest up to `high`."""
        first = self._count_up_to(low, largest)
        values: list[int] = []
        while first + len(values) < len(self):
            page = self[first + len(values) :]._page(0)[1]
            values += page[page <= high].tolist()
            if page[-1] >= high:
                break
        return first, values

    def _count_up_to(self, value: int, largest: int) -> int:
        """An interpolation search. It takes two or three pages, where a binary search would take ten."""
        low, high, below, above = 0, len(self), 0, largest
        for guess in itertools.count():
            if low >= high:
                break
            halves = guess >= GUESSES and guess % 2 == 0
            step = (high - low) // 2 if halves else (high - low) * (value - below) // max(above - below, 1)
            first, page = self._page(min(low + step, high - 1))
            if value < page[0]:
                high, above = first, int(page[0])
            elif value >= page[-1]:
                low, below = first + len(page), int(page[-1])
            else:
                return first + int(page.searchsorted(value, "right"))
        return low

    def _page(self, index: int) -> tuple[int, NDArray[Any]]:
        """The values in the page that holds an index, and the index of the first of them."""
        start = (self.start + index * self.itemsize) // PAGE_BYTES * PAGE_BYTES
        data = self.file.cached(start, min(start + PAGE_BYTES, self.file.size))
        first = max(start, self.start)
        values = np.frombuffer(data[first - start : self.stop - start], self.dtype)
        return (first - self.start) // self.itemsize, values
