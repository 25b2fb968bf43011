"""The three ways in which some shards of a corpus become numbered rows of `seq_len` tokens."""

import itertools
import logging
from abc import ABC, abstractmethod

import numpy as np

from pretok.documents import offsets_of, steps
from pretok.errors import ConfigError
from pretok.loader.batch import Row
from pretok.shards.corpus import Corpus
from pretok.shards.packing import best_fit, pieces_of, window_tokens

log = logging.getLogger(__name__)
MANY_SHARDS = 1000


class Rows(ABC):
    name: str  # in the fingerprints of saved states
    size: int  # how many rows there are

    def __init__(self, corpus: Corpus, shards: range, seq_len: int) -> None:
        self.corpus, self.seq_len = corpus, seq_len
        self._start, self._stop = corpus.tokens_before[shards.start], corpus.tokens_before[shards.stop]

    @abstractmethod
    def read(self, index: int) -> Row: ...

    @abstractmethod
    def documents(self, index: int) -> list[int]:
        """The documents among a row's inputs, by their index in the corpus."""


class Windows(Rows):
    """One stream of tokens, cut into windows of seq_len + 1. A window's last token is the first of the next."""

    name = "concatenate"

    def __init__(self, corpus: Corpus, shards: range, seq_len: int) -> None:
        super().__init__(corpus, shards, seq_len)
        self._start = max(self._start - 1, 0)  # So the first token of appended shards is a target too.
        self.full, rest = divmod(self._stop - self._start - 1, seq_len)
        self.size = self.full + (rest > 0)

    def read(self, index: int) -> Row:
        start, done, stretches, ends = self._start + index * self.seq_len, 0, [], []
        for chunk, first, last, _ in self.corpus.stretches(start, min(start + self.seq_len + 1, self._stop)):
            stretches.append(chunk.tokens(first, last))
            ends += [each - first + done for each in chunk.ends_between(first, last)[1]]
            done += last - first
        return Row(stretches, ends, False)

    def documents(self, index: int) -> list[int]:
        start, found = self._start + index * self.seq_len, list[int]()
        for chunk, first, last, before in self.corpus.stretches(start, min(start + self.seq_len, self._stop)):
            number, ends = chunk.ends_between(first, last - 1)
            found += range(before + number, before + number + len(ends) + 1)
        return found


class StoredRows(Rows):
    """The rows of a packed output."""

    name = "stored"

    def __init__(self, corpus: Corpus, shards: range, seq_len: int) -> None:
        super().__init__(corpus, shards, seq_len)
        self._first = corpus.rows_before[shards.start]
        self.size = corpus.rows_before[shards.stop] - self._first

    def read(self, index: int) -> Row:
        chunk, (start, *ends), _ = self.corpus.row(self._first + index)
        return Row([chunk.tokens(start, ends[-1])], [end - start for end in ends], True)

    def documents(self, index: int) -> list[int]:
        _, borders, first = self.corpus.row(self._first + index)
        return list(range(first, first + len(borders) - 1))


class FittedRows(Rows):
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
        offsets = offsets_of(lengths)
        leaders = np.empty(len(lengths), np.int64)  # for each piece, the first piece of its row
        for first, last in steps(offsets, window_tokens(seq_len)):
            rows = best_fit(lengths[first:last], seq_len)
            leaders[first:last] = first + np.unique(rows, return_index=True)[1][rows]
        self._offsets, self._parents = offsets + self._start, parents + corpus.documents_before[shards.start]
        self._pieces = leaders.argsort(kind="stable")  # row by row
        self._borders = offsets_of(np.unique(leaders, return_counts=True)[1])
        self.size = len(self._borders) - 1

    def read(self, index: int) -> Row:
        pieces = self._pieces[self._borders[index] : self._borders[index + 1]]
        starts, stops = self._offsets[pieces].tolist(), self._offsets[pieces + 1].tolist()
        found = itertools.chain.from_iterable(map(self.corpus.stretches, starts, stops))
        stretches = [chunk.tokens(first, last) for chunk, first, last, _ in found]
        return Row(stretches, [*itertools.accumulate(len(ids) for ids, _ in stretches)], True)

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
