"""Which row comes at each position. Positions count the rows of all ranks, so they suit any world size."""

import bisect
import functools
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pretok.fs.folders import checksum
from pretok.loader.rows import Rows, Windows, kind_of_rows
from pretok.loader.sampling import Mixture, Order
from pretok.shards.corpus import Corpus

Place = tuple[Rows, int]  # a row


class Stage(NamedTuple):
    """From this position on, the loader uses so many shards of each corpus. An append leads to a new stage."""

    position: int
    shards: tuple[int, ...]


class Source:
    """The rows that share a weight: those of one corpus, or of all in a list."""

    def __init__(self, parts: list[Rows], key: tuple[int, ...] | None) -> None:
        self._parts, self._before = parts, [0, *itertools.accumulate(part.size for part in parts)]
        # A short last window ends each epoch. So the others have the same order with it and without it.
        shuffled = self._before[-2] + (parts[-1].full if isinstance(parts[-1], Windows) else parts[-1].size)
        self.order = Order(self._before[-1], shuffled, key)

    def grow(self, taken: int, part: Rows, over: int) -> None:
        self._parts.append(part)
        self._before.append(self._before[-1] + part.size)
        self.order.grow(taken, self._before[-1], over)

    def __getitem__(self, taken: int) -> Place:
        index = self.order[taken]
        at = bisect.bisect_right(self._before, index) - 1
        return self._parts[at], index - self._before[at]


@dataclass(frozen=True)
class Schedule:
    corpora: Sequence[Corpus]
    mixture: Mixture  # with a weight for each corpus, or a single one for all
    seq_len: int
    pack: str | None
    seed: int | None  # None if nothing is shuffled
    stages: tuple[Stage, ...]
    pads: bool  # whether a short last window is padded, or left out
    is_old: bool = False  # whether it goes on from a state of version 1, which counts windows even of chat

    @functools.cached_property
    def kinds(self) -> list[type[Rows]]:
        return [Windows if self.is_old else kind_of_rows(each, self.seq_len, self.pack) for each in self.corpora]

    @functools.cached_property
    def sources(self) -> list[Source]:
        """Made on first use, because a state that is loaded before then may call for other rows."""
        is_pooled = len(self.mixture.shares) == 1
        parts = [self._rows(number, range(shards)) for number, shards in enumerate(self.stages[0].shards)]
        sources = [
            Source(group, None if self.seed is None else (self.seed, number))
            for number, group in enumerate([parts] if is_pooled else [[part] for part in parts])
        ]
        for before, stage in itertools.pairwise(self.stages):
            over = next(n for n in itertools.count() if self._end(sources, n + 1) >= stage.position)
            for number, added in enumerate(map(range, before.shards, stage.shards)):
                if added:
                    source = 0 if is_pooled else number
                    taken = self.mixture.taken(source, stage.position)
                    sources[source].grow(taken, self._rows(number, added), over)
        return sources

    def _rows(self, corpus: int, shards: range) -> Rows:
        rows = self.kinds[corpus](self.corpora[corpus], shards, self.seq_len)
        if isinstance(rows, Windows) and not self.pads:
            rows.size = rows.full
        return rows

    def __getitem__(self, position: int) -> Place:
        source, taken = self.mixture[position]
        return self.sources[source][taken]

    def end(self, epochs: int) -> int:
        """The position at which every source has been through so many epochs."""
        return self._end(self.sources, epochs)

    def _end(self, sources: list[Source], epochs: int) -> int:
        return max(self.mixture.reach(number, source.order.end(epochs)) for number, source in enumerate(sources))

    @property
    def epoch_rows(self) -> int:
        return max(self.mixture.reach(number, source.order.size) for number, source in enumerate(self.sources))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of all that the order depends on, but the stages. It does not depend on where the folders are."""
        files = [
            [file.xxh3_64 for shard in corpus.shards[:shards] for file in shard.files]
            for corpus, shards in zip(self.corpora, self.stages[-1].shards, strict=True)
        ]
        kinds = () if self.is_old else (kind.name for kind in self.kinds)
        return checksum(repr((files, self.mixture.shares, self.seq_len, self.seed, *kinds)).encode())


def first_stage(corpora: Sequence[Corpus]) -> Stage:
    return Stage(0, tuple(len(corpus.shards) for corpus in corpora))


class Steps:
    """Divides the positions from `start` on among steps. With a number of epochs, no step spans two of them."""

    def __init__(self, schedule: Schedule, start: int, rows: int, epochs: int | None) -> None:
        # This packs any rows that need it, even for an endless loader, before a DataLoader's workers copy them.
        ends = [schedule.end(epoch + 1) for epoch in range(epochs or 1)][: epochs or 0]
        self._rows, self._is_endless = rows, epochs is None
        self._borders = [start, *(end for end in ends if end > start)]
        counts = (-((first - last) // rows) for first, last in itertools.pairwise(self._borders))
        self._before = [0, *itertools.accumulate(counts)]
        self.count = sys.maxsize if self._is_endless else self._before[-1]

    def __getitem__(self, step: int) -> range:
        """The positions of a step, for all ranks. Past the last step there are none."""
        at = bisect.bisect_right(self._before, step) - 1
        first = self._borders[at] + (step - self._before[at]) * self._rows
        if self._is_endless:
            return range(first, first + self._rows)
        end = self._borders[min(at + 1, len(self._borders) - 1)]
        return range(min(first, end), min(first + self._rows, end))
