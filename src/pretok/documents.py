"""Batches of texts and of token ids, as flat arrays with offsets: Arrow's layout, in NumPy.

Arrow arrays are built from buffers here because `pa.array` imports pandas, which takes every
worker a quarter of a second.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok import tables

Offsets = NDArray[np.int64]
Columns = Mapping[str, NDArray[Any]]
LOSS_MASK = "loss_mask"  # chat's column: a uint8 for each token, which is 1 if the token is trained on
ENDS_ROW = "ends_row"  # packing's column: a bool for each document, which is true of the last one in a row
UNTRAINED = -100  # the label that PyTorch's losses ignore


def offsets_of(lengths: NDArray[Any]) -> Offsets:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def steps(offsets: Offsets, limit: int) -> Iterator[tuple[int, int]]:
    """Divide items into ranges of at most `limit` elements in all. A larger item gets a range of its own."""
    first = 0
    while first < len(offsets) - 1:
        last = max(first + 1, int(offsets.searchsorted(offsets[first] + limit, "right")) - 1)
        yield first, last
        first = last


def to_arrow(values: NDArray[Any]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def from_arrow(array: pa.Array, dtype: Any, extra: int = 0) -> NDArray[Any]:
    """An array's values, without a copy. With `extra=1`, the offsets of an array of strings or lists."""
    return np.frombuffer(array.buffers()[1], dtype, len(array) + extra, array.offset * np.dtype(dtype).itemsize)


def take(values: NDArray[Any], offsets: Offsets, indices: NDArray[Any]) -> NDArray[Any]:
    """The items at these indices, joined. Arrow copies them as if they were strings."""
    taken = Texts(values.view(np.uint8), offsets * values.itemsize).to_arrow().take(to_arrow(indices))
    return Texts.from_arrow(taken).bytes().view(values.dtype)


def repair(text: str) -> str:
    """Replace each lone surrogate with U+FFFD, as tiktoken does."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass(frozen=True)
class Texts:
    """Text i is data[offsets[i]:offsets[i + 1]]. The offsets need not start at 0."""

    data: NDArray[np.uint8]
    offsets: Offsets

    @classmethod
    def from_bytes(cls, texts: Iterable[bytes]) -> Texts:
        data = io.BytesIO()
        lengths = np.fromiter(map(data.write, texts), np.int64)
        return cls(np.frombuffer(data.getvalue(), np.uint8), offsets_of(lengths))

    @classmethod
    def from_strings(cls, texts: Sequence[str]) -> Texts:
        try:
            return cls.from_bytes(map(str.encode, texts))
        except UnicodeEncodeError:
            return cls.from_strings([repair(text) if isinstance(text, str) else text for text in texts])

    @classmethod
    def from_arrow(cls, array: pa.Array) -> Texts:
        """From any string or binary type. A null becomes an empty text. UTF-8 is not checked."""
        if pa.types.is_dictionary(array.type):  # Cast first: 32-bit offsets overflow at 2 GiB.
            array = array.dictionary.cast(pa.large_binary()).take(array.indices)
        narrow = array.type in (pa.string(), pa.binary())
        if not narrow and array.type not in (pa.large_string(), pa.large_binary()):
            array = array.cast(pa.large_binary())
        if not len(array):
            return cls.from_bytes([])
        offsets = from_arrow(array, np.int32 if narrow else np.int64, extra=1).astype(np.int64)
        texts = cls(np.frombuffer(array.buffers()[2] or b"", np.uint8), offsets)
        if array.null_count:  # In Arrow, a null may still have bytes between its offsets.
            return texts.keeping(from_arrow(array.is_valid().cast(pa.uint8()), np.bool_))
        return texts

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> Texts:
        first, last, _ = rows.indices(len(self))
        return Texts(self.data, self.offsets[first : last + 1])

    def __iter__(self) -> Iterator[memoryview]:
        data, offsets = self.data.data, self.offsets.tolist()
        return map(data.__getitem__, map(slice, offsets, offsets[1:]))

    @property
    def size(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    @property
    def lengths(self) -> Offsets:
        return self.offsets[1:] - self.offsets[:-1]

    def bytes(self) -> NDArray[np.uint8]:
        return self.data[self.offsets[0] : self.offsets[-1]]

    def to_arrow(self, kind: pa.DataType | None = None) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(kind or pa.large_binary(), len(self), buffers)

    def steps(self, limit: int) -> Iterator[Texts]:
        return (self[first:last] for first, last in steps(self.offsets, limit))

    def keeping(self, wanted: NDArray[np.bool_]) -> Texts:
        """The same rows, with all but the wanted ones emptied."""
        if not self.lengths[~wanted].any():
            return self
        return Texts(take(self.data, self.offsets, np.flatnonzero(wanted)), offsets_of(self.lengths * wanted))

    def without(self, rows: Iterable[int]) -> Texts:
        return self.keeping(np.isin(np.arange(len(self)), list(rows), invert=True))

    def without_empty(self) -> Texts:
        return self if self.lengths.all() else Texts(self.data, self.offsets[np.append(True, self.lengths > 0)])

    def invalid(self) -> dict[int, UnicodeDecodeError]:
        """The rows that are not UTF-8."""
        try:
            self.to_arrow(pa.large_string()).validate(full=True)
            return {}
        except pa.ArrowInvalid:
            errors = {}
            for row, text in enumerate(self):
                try:
                    str(text, "utf-8")
                except UnicodeDecodeError as error:
                    errors[row] = error
            return errors


def holds_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return holds_text(kind.value_type)
    strings = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
    binaries = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in strings or kind in binaries or bool(pa.types.is_fixed_size_binary(kind))


def joined_columns(batches: list[Columns]) -> Columns:
    """Fails if a batch lacks a column that another has."""
    names = {name: None for columns in batches for name in columns}
    return {name: np.concatenate([columns[name] for columns in batches]) for name in names}


@dataclass(frozen=True)
class Documents:
    """Document i is ids[offsets[i]:offsets[i + 1]]. The offsets start at 0.

    A column holds a value for each token, or for each document. Slicing, joining and reordering keep the columns.
    """

    ids: NDArray[Any]
    offsets: Offsets
    per_token: Columns = field(default_factory=dict)
    per_document: Columns = field(default_factory=dict)
    metadata: pa.Table | None = None  # a row for each document

    @classmethod
    def from_lists(cls, lists: Sequence[Any]) -> Documents:
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        ids = np.concatenate([np.empty(0, np.uint32), *lists], dtype=np.uint32, casting="unsafe")
        return cls(ids, offsets_of(lengths))

    @classmethod
    def join(cls, batches: Iterable[Documents]) -> Documents:
        parts = list(batches)
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.ids for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
            joined_columns([part.per_token for part in parts]),
            joined_columns([part.per_document for part in parts]),
            None if parts[0].metadata is None else tables.join([part.metadata for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> Documents:
        first, last, _ = rows.indices(len(self))
        start, stop = self.offsets[first], self.offsets[last]
        return self._select(self.offsets[first : last + 1] - start, lambda values: values[start:stop], rows)

    def _select(self, offsets: Offsets, tokens: Callable[[NDArray[Any]], NDArray[Any]], rows: Any) -> Documents:
        """Apply `tokens` to the ids and to each per-token column, and index each per-document column by `rows`."""
        metadata = self.metadata
        if metadata is not None:
            metadata = metadata[rows] if isinstance(rows, slice) else metadata.take(to_arrow(rows))
        return Documents(
            tokens(self.ids),
            offsets,
            {name: tokens(values) for name, values in self.per_token.items()},
            {name: values[rows] for name, values in self.per_document.items()},
            metadata,
        )

    @property
    def lengths(self) -> Offsets:
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, indices: NDArray[Any]) -> Documents:
        lengths = self.offsets[indices + 1] - self.offsets[indices]
        return self._select(offsets_of(lengths), lambda values: take(values, self.offsets, indices), indices)

    def between(self, starts: Offsets, stops: Offsets) -> Documents:
        """Trim document i to ids[starts[i]:stops[i]]. Both count from the start of the batch."""
        edges = np.append(np.column_stack([starts, stops]).ravel(), len(self.ids))
        kept = 2 * np.arange(len(self))
        return self._select(offsets_of(stops - starts), lambda values: take(values, edges, kept), slice(None))

    def cut(self, starts: Offsets) -> Documents:
        """The same tokens as more documents, which start here. Each piece has the columns of its document."""
        if len(starts) == len(self):
            return self
        parents = self.offsets.searchsorted(starts, "right") - 1
        return self._select(np.append(starts, len(self.ids)), lambda values: values, parents)

    def astype(self, dtype: str) -> Documents:
        same_width = np.dtype(dtype).itemsize == self.ids.itemsize
        return replace(self, ids=self.ids.view(dtype) if same_width else self.ids.astype(dtype))

    def marked(self, bos: int | None, eos: int | None) -> Documents:
        """Add bos before each document and eos after it, unless None. There must be no per-token columns."""
        if bos is None and eos is None:
            return self
        markers, count = np.array([bos or 0, eos or 0], self.ids.dtype), len(self)
        pool = Documents.join([Documents(self.ids, self.offsets), Documents(markers, np.arange(3))])
        pieces = np.column_stack([np.full(count, count), np.arange(count), np.full(count, count + 1)])
        wanted = pieces[:, [bos is not None, True, eos is not None]]
        row = pool.take(wanted.ravel())
        return replace(self, ids=row.ids, offsets=row.offsets[:: wanted.shape[1]].copy())

    def to_arrow(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(to_arrow(self.offsets), to_arrow(self.ids))


def regroup(batches: Iterable[Documents], tokens: int) -> Iterator[list[Documents]]:
    """Regroup documents, wherever the given batches end. Each group ends with the document or row that fills it."""
    pending: list[Documents] = []
    room = tokens
    for batch in batches:
        ends = np.arange(1, len(batch) + 1)
        ends = ends[batch.per_document[ENDS_ROW]] if ENDS_ROW in batch.per_document else ends
        first, offsets = 0, batch.offsets[ends]
        while (at := int(offsets.searchsorted(batch.offsets[first] + room))) < len(ends):
            yield [*pending, batch[first : ends[at]]]
            pending, room, first = [], tokens, int(ends[at])
        if first < len(batch):
            pending.append(batch[first:])
            room -= len(pending[-1].ids)
    if pending:
        yield pending
