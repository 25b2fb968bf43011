"""The three ways in which some shards of a corpus become numbered rows of `seq_len` tokens."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from pretok.documents import offsets_of, steps
from pretok.errors import ConfigError
from pretok.loader.batch import Batch
from pretok.shards.corpus import Corpus
from pretok.shards.formats.base import Chunk
from pretok.shards.packing import best_fit, pieces_of, window_tokens

log = logging.getLogger(__name__)
MANY_SHARDS = 1000


class Rows(ABC):
    name: str  # in the fingerprints of saved states
    size: int  # how many rows there are

    def __init__(self, corpus: Corpus, shards: range, seq_len: int) -> None:
        self.corpus, self.seq_len, self._count = corpus, seq_len, np.arange(seq_len)
        self._start, self._stop = corpus.tokens_before[shards.start], corpus.tokens_before[shards.stop]

    @abstractmethod
    def fill(self, index: int, batch: Batch, row: int) -> None:
        """Write row `index` into a row of a blank batch."""

    @abstractmethod
    def documents(self, index: int) -> list[int]:
        """The documents among a row's inputs, by their index in the corpus."""

    def _number(self, batch: Batch, row: int, ends: Iterable[int]) -> None:
        """Write the position ids of a row whose documents end at these places."""
        positions, start = batch.position_ids[row], 0
        for end in ends:
            if end >= self.seq_len:
                break
            positions[start:end] = self._count[: end - start]
            start = end
        positions[start:] = self._count[: self.seq_len - start]


class Windows(Rows):
    """One stream of tokens, cut into windows of seq_len + 1. A window's last token is the first of the next."""

    name = "concatenate"

    def __init__(self, corpus: Corpus, shards: range, seq_len: int) -> None:
        super().__init__(corpus, shards, seq_len)
        self._start = max(self._start - 1, 0)  # So the first token of appended shards is a target too.
        self.full, rest = divmod(self._stop - self._start - 1, seq_len)
        self.size = self.full + (rest > 0)

    def fill(self, index: int, batch: Batch, row: int) -> None:
        length, start, done = self.seq_len, self._start + index * self.seq_len, 0
        inputs, targets, ends = batch.inputs[row], batch.targets[row], []
        for chunk, first, last, _ in self.corpus.stretches(start, min(start + length + 1, self._stop)):
            ids, mask = chunk.tokens(first, last)
            end, skip = done + last - first, int(done == 0)
            inputs[done:end] = ids[: length - done]
            targets[done + skip - 1 : end - 1] = ids[skip:]
            if mask is not None:
                batch.loss_mask[row, done + skip - 1 : end - 1] = mask[skip:]
            ends += [each - first + done for each in chunk.ends_between(first, last)[1]]
            done = end
        self._number(batch, row, ends)
        if done <= length:
            inputs[done:] = targets[done - 1 :] = batch.loss_mask[row, done - 1 :] = 0

    def documents(self, index: int) -> list[int]:
        start, found = self._start + index * self.seq_len, list[int]()
        for chunk, first, last, before in self.corpus.stretches(start, min(start + self.seq_len, self._stop)):
            number, ends = chunk.ends_between(first, last - 1)
            found += range(before + number, before + number + len(ends) + 1)
        return found


class PackedRows(Rows):
    """Documents side by side, and then padding. No target lies in another document than its input."""

    def _lay_out(
        self, batch: Batch, row: int, stretches: Iterable[tuple[Chunk, int, int]], ends: list[int]
    ) -> None:
        inputs, targets, trained, done = batch.inputs[row], batch.targets[row], batch.loss_mask[row], 0
        for chunk, first, last in stretches:
            ids, mask = chunk.tokens(first, last)
            end = done + last - first
            inputs[done:end] = ids
            if mask is not None:
                trained[done : end - 1] = mask[1:]
            done = end
        inputs[done:] = trained[done:] = targets[-1] = 0
        targets[:-1] = inputs[1:]
        for end in ends:
            trained[end - 1] = 0
        self._number(batch, row, ends)


class StoredRows(PackedRows):
    """The rows of a packed output."""

    name = "stored"

    def __init__(self, corpus: Corpus, shards: range, seq_len: int) -> None:
        super().__init__(corpus, shards, seq_len)
        self._first = corpus.rows_before[shards.start]
        self.size = corpus.rows_before[shards.stop] - self._first

    def fill(self, index: int, batch: Batch, row: int) -> None:
        chunk, (start, *ends), _ = self.corpus.row(self._first + index)
        self._lay_out(batch, row, [(chunk, start, ends[-1])], [end - start for end in ends])

    def documents(self, index: int) -> list[int]:
        _, borders, first = self.corpus.row(self._first + index)
        return list(range(first, first + len(borders) - 1))


class FittedRows(PackedRows):
    """Rows that are packed here, by best fit. That takes the length of every document.

    Saved states count these rows, so the same lengths must give the same rows in every release.
    """

    name = "best_fit"

    def __init__(self, corpus: Corpus, shards: range, seq_len: int) -> None:
        super().__init__(corpus, shards, seq_len)
        if len(shards) > MANY_SHARDS:
            log.warning(
                "Reading all %d indexes of %s to pack it; `pack` it once instead.", len(shards), corpus.folder
            )
        lengths = np.concatenate(list(corpus.lengths(shards)))
        if corpus.manifest.loss_mask and (longest := int(lengths.max())) > seq_len:
            raise ConfigError(
                f"{corpus.folder} has conversations longer than seq_len {seq_len} "
                f"({np.count_nonzero(lengths > seq_len):,} of {len(lengths):,}). Raise seq_len to {longest}, or "
                f"make the output with chat.max_length={seq_len}, or pass pack='concatenate' to cut them"
            )
        parents, numbers = pieces_of(lengths, seq_len)
        lengths = np.minimum(lengths[parents] - numbers * seq_len, seq_len)
        offsets, leaders = (
            offsets_of(lengths),
            np.empty(len(lengths), np.int64),
        )  # the first piece of each one's row
        for first, last in steps(offsets, window_tokens(seq_len)):
            rows = best_fit(lengths[first:last], seq_len)
            leaders[first:last] = first + np.unique(rows, return_index=True)[1][rows]
        self._offsets, self._parents = offsets + self._start, parents + corpus.documents_before[shards.start]
        self._pieces = leaders.argsort(kind="stable")  # row by row
        self._borders = offsets_of(np.unique(leaders, return_counts=True)[1])
        self.size = len(self._borders) - 1

    def fill(self, index: int, batch: Batch, row: int) -> None:
        pieces = self._pieces[self._borders[index] : self._borders[index + 1]]
        starts, stops = self._offsets[pieces].tolist(), self._offsets[pieces + 1].tolist()
        stretches = [next(self.corpus.stretches(*piece))[:3] for piece in zip(starts, stops, strict=True)]
        self._lay_out(batch, row, stretches, [*itertools.accumulate(last - first for _, first, last in stretches)])

    def documents(self, index: int) -> list[int]:
        found: list[int] = self._parents[self._pieces[self._borders[index] : self._borders[index + 1]]].tolist()
        return found


def kind_of_rows(corpus: Corpus, seq_len: int, pack: str | None) -> type[Rows]:
    if pack not in (None, "best_fit", "concatenate"):
        raise ConfigError(f"pack must be 'best_fit' or 'concatenate', not {pack!r}")
    if length := corpus.manifest.row_length:
        if length == seq_len and pack in (None, corpus.manifest.settings["pack"]["method"]):
            return StoredRows
        if pack is None:
            raise ConfigError(
                f"{corpus.folder} is packed into rows of {length} tokens, so seq_len must be {length}, not "
                f"{seq_len}. For other rows, pass pack='best_fit' or pack='concatenate' to pack its documents anew"
            )
    return FittedRows if pack == "best_fit" or (pack is None and corpus.manifest.loss_mask) else Windows
