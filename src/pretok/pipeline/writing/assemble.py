"""The assemble step: pieces become shards, which count as finished only in order."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import pyarrow as pa

from pretok import tables
from pretok.documents import Documents
from pretok.errors import ConfigError
from pretok.executors.scheduler import Scheduler, mostly_waits
from pretok.fs.folders import DiscardingFolder, Folder, LocalFolder
from pretok.pipeline.job import Job
from pretok.pipeline.work import names
from pretok.pipeline.work.pieces import Piece
from pretok.pipeline.writing.borders import Cutter, Grouper
from pretok.pipeline.writing.streaming import ShardStream
from pretok.shards import formats, metadata
from pretok.shards.manifest import Shard, Split
from pretok.shards.packing import pack

MOST_STREAMS = 3  # If that many have not caught up, further shards wait until they are full and go to workers.


class EarlierShards(NamedTuple):
    """What earlier runs have written of a split."""

    finished: list[Shard]
    unchecked: list[Shard]  # These follow, and are another version's: it may have made other documents.
    records: list[str]  # the names, in the work folder, of the records of both

    @property
    def documents(self) -> int:
        """How many have been used up."""
        return sum(shard.documents - shard.cuts for shard in self.finished)


@mostly_waits
def write_shard(job: Job, stem: str, pieces: list[Piece]) -> Shard:
    return _write(job, job.output, stem, pieces)


def check_shard(job: Job, stem: str, pieces: list[Piece], existing: Shard) -> Shard:
    """Make sure that a shard has the bytes that `write_shard` would give it, and leave it untouched."""
    written = _write(job, DiscardingFolder(), stem, pieces)
    if written != msgspec.structs.replace(existing, batches=written.batches):  # Older entries lack them.
        raise ConfigError(
            f"{job.output} was begun by another version of pretok, and its {existing.path} does not hold the "
            "documents that the input gives now: this version reads some records differently, or the input has "
            "changed\nUndo any change to the input, choose another output, or start afresh with --overwrite."
        )
    return written


def _write(job: Job, folder: Folder, stem: str, pieces: list[Piece]) -> Shard:
    batches = (batch for piece in pieces for batch in piece.batches(job.work))
    return _write_batches(job, folder, stem, batches, sum(piece.tokens for piece in pieces))


class _Arranged:
    """A shard's documents, packed if that was asked for. They can be gone through as often as `batches` can."""

    def __init__(self, job: Job, stem: str, batches: Iterable[Documents]) -> None:
        self.job, self.stem, self.batches = job, stem, batches
        self.metadata: list[pa.Table] = []

    def __iter__(self) -> Iterator[Documents]:
        batches, config, self.metadata = self.batches, self.job.config, []
        if config.pack and not self.job.keeps_rows:
            seed = (config.seed, self.stem) if config.shuffle else None
            batches = pack(batches, config.pack.length, config.pack.method, seed)
        for batch in batches:
            self.metadata.append(batch.metadata)
            yield batch


def _write_batches(job: Job, folder: Folder, stem: str, batches: Iterable[Documents], tokens: int) -> Shard:
    arranged = _Arranged(job, stem, batches)
    shard = formats.BY_NAME[job.plan.format].write(folder, stem, arranged, tokens, job.plan)
    if job.plan.has_metadata:
        shard.sidecars.append(metadata.write(folder, stem + metadata.SUFFIX, tables.join(arranged.metadata)))
    return shard


def _grouper(job: Job, earlier: EarlierShards) -> Grouper:
    limit, options = job.config.shard_tokens, job.config.pack
    if not options or options.method == "best_fit" or job.keeps_rows:
        return Grouper(job.work, limit, earlier.documents)
    rows = max(1, limit // options.length)
    return Cutter(job.work, rows * options.length, sum(shard.tokens for shard in earlier.finished))


class Assembler:
    """Makes one split's shards. A worker writes each once it is full, unless the driver can stream it."""

    def __init__(self, job: Job, scheduler: Scheduler, split: str, earlier: EarlierShards | None) -> None:
        earlier = earlier or EarlierShards([], [], [])
        self.job, self.scheduler, self.split, self.shards = job, scheduler, split, list(earlier.finished)
        self._unchecked = dict(enumerate(earlier.unchecked, len(self.shards)))
        self._grouper = _grouper(job, earlier)
        self._source: str | None = None  # of the open shard
        self._sources: dict[int, str | None] = {}  # of the planned ones
        self._planned: dict[int, list[Piece]] = {}
        self._written: dict[int, Shard] = {}
        self._streams: dict[int, ShardStream] = {}
        # A shuffle has all its pieces at once. In a URL's file, the header could not be corrected afterwards.
        self._may_stream = (
            scheduler.executor.is_local and isinstance(job.output, LocalFolder) and not job.config.shuffle
        )

    def add(self, piece: Piece, source: str | None = None) -> None:
        """A shard ends where `source` changes."""
        if source != self._source:
            self.flush()
            self._source = source
        for pieces in self._grouper.add(piece):
            self._plan(pieces)
        number = len(self.shards) + len(self._planned)
        if self._may_stream and self._grouper.open and number not in self._unchecked:
            if number not in self._streams and len(self._streams) < MOST_STREAMS:
                self._stream(number)
            if number in self._streams:
                self._streams[number].update(self._grouper.open, is_closed=False)

    def flush(self) -> None:
        for pieces in self._grouper.flush():
            self._plan(pieces)

    def submit_again(self) -> None:
        for number in sorted(self._planned.keys() - self._written.keys() - self._streams.keys()):
            self._submit(number)

    def cancel_streams(self, full_ones_too: bool) -> None:
        for number, stream in self._streams.items():
            if full_ones_too or number not in self._planned:
                stream.cancel()

    def result(self) -> Split:
        return Split(
            sum(shard.documents for shard in self.shards),
            sum(shard.tokens for shard in self.shards),
            self.shards,
        )

    def _plan(self, pieces: list[Piece]) -> None:
        number = len(self.shards) + len(self._planned)
        self._planned[number], self._sources[number] = pieces, self._source
        if number in self._streams:
            self._streams[number].update(pieces, is_closed=True)
        else:
            self._submit(number)

    def _stem(self, number: int) -> str:
        return f"{self.split}/shard-{self.job.first_shards.get(self.split, 0) + number:05d}"

    def _stream(self, number: int) -> None:
        def write(batches: Iterable[Documents]) -> Shard:
            return _write_batches(job, job.output, self._stem(number), batches, 0)

        def end(shard: Shard | None) -> None:
            del self._streams[number]
            if shard:
                self._commit(number, shard)

        job = self.job
        self._streams[number] = ShardStream(job.work, write)
        self.scheduler.watch(end, self._streams[number].future)

    def _submit(self, number: int) -> None:
        stem, pieces = self._stem(number), self._planned[number]
        commit = functools.partial(self._commit, number)
        if number in self._unchecked:
            self.scheduler.submit(stem, commit, check_shard, stem, pieces, self._unchecked[number])
        else:
            self.scheduler.submit(stem, commit, write_shard, stem, pieces)

    def _commit(self, number: int, shard: Shard) -> None:
        shard.source = self._sources.pop(number)
        shard.cuts = shard.documents - sum(piece.used_up for piece in self._planned[number])
        self._written[number] = shard
        while (number := len(self.shards)) in self._written:
            self.shards.append(self._written.pop(number))
            self.job.work.save(names.shard(self.split, number), self.shards[-1], durable=True)
            for piece in self._planned.pop(number):
                piece.release(self.job.work)
