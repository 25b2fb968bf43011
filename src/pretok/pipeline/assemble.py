"""The assemble step: pieces become shards, which count as finished only in order."""

import functools
from typing import NamedTuple

from pretok.errors import ConfigError
from pretok.executors.scheduler import Scheduler, mostly_waits
from pretok.fs.folders import DiscardingFolder, Folder
from pretok.pipeline.borders import Grouper
from pretok.pipeline.job import Job
from pretok.pipeline.work import names
from pretok.pipeline.work.pieces import Piece
from pretok.shards import formats
from pretok.shards.manifest import Shard, Split


class EarlierShards(NamedTuple):
    """What earlier runs have written of a split."""

    finished: list[Shard]
    unchecked: list[Shard]  # These follow, and are another version's: it may have made other documents.
    records: list[str]  # the names, in the work folder, of the records of both

    @property
    def documents(self) -> int:
        return sum(shard.documents for shard in self.finished)


@mostly_waits
def write_shard(job: Job, stem: str, pieces: list[Piece]) -> Shard:
    return _write(job, job.output, stem, pieces)


def check_shard(job: Job, stem: str, pieces: list[Piece], existing: Shard) -> Shard:
    """Make sure that a shard has the bytes that `write_shard` would give it, and leave it untouched."""
    if _write(job, DiscardingFolder(), stem, pieces) != existing:
        raise ConfigError(
            f"{job.output} was begun by another version of pretok, and its {existing.path} does not hold the "
            "documents that the input gives now: this version reads some records differently, or the input has "
            "changed\nUndo any change to the input, choose another output, or start afresh with --overwrite."
        )
    return existing


def _write(job: Job, folder: Folder, stem: str, pieces: list[Piece]) -> Shard:
    batches = (batch for piece in pieces for batch in piece.batches(job.work))
    tokens = sum(piece.tokens for piece in pieces)
    return formats.BY_NAME[job.plan.format].write(folder, stem, batches, tokens, job.plan)


class Assembler:
    """Makes one split's shards."""

    def __init__(self, job: Job, scheduler: Scheduler, split: str, earlier: EarlierShards | None) -> None:
        earlier = earlier or EarlierShards([], [], [])
        self.job, self.scheduler, self.split, self.shards = job, scheduler, split, list(earlier.finished)
        self._unchecked = dict(enumerate(earlier.unchecked, len(self.shards)))
        self._grouper = Grouper(job.work, job.config.shard_tokens, skip=earlier.documents)
        self._planned: dict[int, list[Piece]] = {}
        self._written: dict[int, Shard] = {}

    def add(self, piece: Piece) -> None:
        for pieces in self._grouper.add(piece):
            self._plan(pieces)

    def flush(self) -> None:
        for pieces in self._grouper.flush():
            self._plan(pieces)

    def submit_again(self) -> None:
        for number in sorted(self._planned.keys() - self._written.keys()):
            self._submit(number)

    def result(self) -> Split:
        return Split(
            sum(shard.documents for shard in self.shards),
            sum(shard.tokens for shard in self.shards),
            self.shards,
        )

    def _plan(self, pieces: list[Piece]) -> None:
        number = len(self.shards) + len(self._planned)
        self._planned[number] = pieces
        self._submit(number)

    def _submit(self, number: int) -> None:
        stem, pieces = f"{self.split}/shard-{number:05d}", self._planned[number]
        commit = functools.partial(self._commit, number)
        if number in self._unchecked:
            self.scheduler.submit(stem, commit, check_shard, stem, pieces, self._unchecked[number])
        else:
            self.scheduler.submit(stem, commit, write_shard, stem, pieces)

    def _commit(self, number: int, shard: Shard) -> None:
        self._written[number] = shard
        while (number := len(self.shards)) in self._written:
            self.shards.append(self._written.pop(number))
            self.job.work.save(names.shard(self.split, number), self.shards[-1], durable=True)
            for piece in self._planned.pop(number):
                piece.release(self.job.work)
