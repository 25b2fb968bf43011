"""The assemble step: pieces become shards, which count as finished only in order."""

import functools
import itertools

from pretok.executors.scheduler import Scheduler, mostly_waits
from pretok.pipeline.borders import Packer, Piece
from pretok.pipeline.job import Job
from pretok.shards import formats
from pretok.shards.manifest import Shard, Split


def _stem(split: str, number: int) -> str:
    return f"{split}/shard-{number:05d}"


@mostly_waits
def write_shard(job: Job, stem: str, pieces: list[Piece]) -> Shard:
    batches = (batch for piece in pieces for batch in piece.batches(job.work))
    tokens = sum(piece.tokens for piece in pieces)
    return formats.BY_NAME[job.plan.format].write(job.output, stem, batches, tokens, job.plan)


def finished_shards(job: Job, split: str) -> list[Shard]:
    """The shards that an earlier run synced, up to the first that is gone."""
    shards: list[Shard] = []
    sizes = functools.cache(lambda: {f"{split}/{name}": size for name, size in job.output.list(split).items()})
    for number in itertools.count():
        shard = job.work.load(f"{split}-{number}", Shard)
        if not shard or any(sizes().get(file.path) != file.bytes for file in shard.files):
            break
        shards.append(shard)
    return shards


def forget_shards(job: Job, split: str, first: int) -> None:
    """Remove the records of shards that will be written again."""
    names = (f"{split}-{number}" for number in itertools.count(first))
    for name in itertools.takewhile(lambda name: job.work.size(name) is not None, names):
        job.work.remove(name)


class Assembler:
    """Makes one split's shards."""

    def __init__(self, job: Job, scheduler: Scheduler, split: str, finished: list[Shard]) -> None:
        self.job, self.scheduler, self.split, self.shards = job, scheduler, split, finished
        self._packer = Packer(job.work, job.config.shard_tokens, skip=sum(shard.documents for shard in finished))
        self._planned: dict[int, list[Piece]] = {}
        self._written: dict[int, Shard] = {}

    def add(self, piece: Piece) -> None:
        for pieces in self._packer.add(piece):
            self._plan(pieces)

    def flush(self) -> None:
        for pieces in self._packer.flush():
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
        stem = _stem(self.split, number)
        self.scheduler.submit(
            stem, functools.partial(self._commit, number), write_shard, stem, self._planned[number]
        )

    def _commit(self, number: int, shard: Shard) -> None:
        self._written[number] = shard
        while (number := len(self.shards)) in self._written:
            self.shards.append(self._written.pop(number))
            self.job.work.save(f"{self.split}-{number}", self.shards[-1], durable=True)
            for piece in self._planned.pop(number):
                piece.release(self.job.work)
