"""Taking documents from several batches, in a new order."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok import tables
from pretok.documents import Documents, joined_columns, offsets_of, steps, to_arrow

STEP_TOKENS = 1 << 18  # They stay in the processor's cache.
LONG = 256  # tokens; copying one such document costs more than a step of a Python loop


class Pool:
    """The documents of some batches, numbered through."""

    def __init__(self, batches: Iterable[Documents]) -> None:
        self._batches = list(batches)
        self.lengths = np.concatenate([batch.lengths for batch in self._batches])
        if self.lengths.sum() < LONG * len(self.lengths):  # Arrow takes short ones faster, but only from one array.
            self._batches = [Documents.join(self._batches)]
        self.per_document = dict(joined_columns([batch.per_document for batch in self._batches]))
        self._owners = np.repeat(np.arange(len(self._batches), dtype=np.int32), list(map(len, self._batches)))
        self._starts = np.concatenate([batch.offsets[:-1] for batch in self._batches])
        metadata = [batch.metadata for batch in self._batches]
        self._metadata = None if metadata[0] is None else tables.join(metadata).combine_chunks()

    def take(self, indices: NDArray[Any]) -> Iterator[Documents]:
        """In small batches."""
        for first, last in steps(offsets_of(self.lengths[indices]), STEP_TOKENS):
            yield self._take(indices[first:last])

    def _take(self, indices: NDArray[Any]) -> Documents:
        first, lengths = self._batches[0], self.lengths[indices]
        if len(self._batches) == 1:
            tokens = Documents(first.ids, first.offsets, first.per_token).take(indices)
            ids, per_token = tokens.ids, tokens.per_token
        else:
            starts, owners = self._starts[indices], self._owners[indices].tolist()
            spans = list(map(slice, starts.tolist(), (starts + lengths).tolist()))
            ids = _gather([batch.ids for batch in self._batches], owners, spans)
            per_token = {
                name: _gather([each.per_token[name] for each in self._batches], owners, spans)
                for name in first.per_token
            }
        per_document = {name: values[indices] for name, values in self.per_document.items()}
        metadata = None if self._metadata is None else self._metadata.take(to_arrow(indices))
        return Documents(ids, offsets_of(lengths), per_token, per_document, metadata)


def _gather(arrays: list[NDArray[Any]], owners: list[int], spans: list[slice]) -> NDArray[Any]:
    """Memoryviews are sliced and joined in half the time that arrays are."""
    views = {owner: arrays[owner].data for owner in set(owners)}
    joined = bytearray().join([views[owner][span] for owner, span in zip(owners, spans, strict=True)])
    return np.frombuffer(joined, arrays[0].dtype)
