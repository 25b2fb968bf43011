"""A uniform shuffle of any number of documents, as a radix sort on random keys.

A document's key depends only on the seed and its place in the input. Each round reads runs of
documents that fit in memory, and writes each run as one file, dealt into buckets by the next bits of
the keys. When buckets fit in memory too, the assemble step sorts each as it reads it.

A large job makes its first round while it is still encoding, so its parts are gone before they reach the disk.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from pretok.documents import Documents
from pretok.executors.scheduler import Scheduler
from pretok.ordering import scramble, shuffle_keys
from pretok.pipeline.job import Job
from pretok.pipeline.work import names
from pretok.pipeline.work.blocks import Block, BlockWriter, Schema
from pretok.pipeline.work.folder import Work
from pretok.pipeline.work.pieces import SHUFFLE_KEY, Bucket, Piece
from pretok.pipeline.writing.borders import Grouper
from pretok.reordering import Pool
from pretok.shards.packing import cut_long, pieces_of

RUN_BYTES = 64 << 20
BUCKET_BYTES = 64 << 20
DOCUMENT_BYTES = 48  # of offsets, keys and order, while a document is being sorted
MOST_BITS = 8  # of a round: a run's share of a bucket is 256 KiB or more
EARLY_BYTES = 1536 << 20  # A smaller job waits for its end, and can then do with fewer buckets.


class Run(Struct):
    checksum: str
    schema: Schema
    first: int | None  # as in its Deal
    documents: int  # that it was made from; packing may have cut them into more
    buckets: list[tuple[int, int, int]]  # each one's documents, tokens, and position in the file


class Round(Struct):
    """A finished round: its files replace all earlier ones."""

    number: int
    documents: int
    bits: list[int]  # of every round
    runs: list[int]  # how many, for each bucket of the round before

    def run_names(self, split: str) -> Iterator[list[str]]:
        numbers = itertools.count()
        for count in self.runs:
            yield [names.shuffle_run(split, self.number, next(numbers)) for _ in range(count)]


class Deal(NamedTuple):
    pieces: list[Piece]
    first: int | None  # the first document's place in the input, if the documents have no keys yet
    used_bits: int
    bits: int

    @property
    def documents(self) -> int:
        return sum(piece.last - piece.first for piece in self.pieces)


def _with_keys(job: Job, documents: Documents, first: int) -> Documents:
    """A document that best-fit packing would cut is cut now, so that its pieces are shuffled apart."""
    keys = shuffle_keys(first, len(documents), job.config.seed)
    if (pack := job.config.pack) and pack.method == "best_fit":
        parents, numbers = pieces_of(documents.lengths, pack.length)
        others = scramble(keys[parents] + numbers.astype(np.uint64), job.config.seed)
        documents, keys = cut_long(documents, pack.length), np.where(numbers, others, keys[parents])
    return dataclasses.replace(documents, per_document={**documents.per_document, SHUFFLE_KEY: keys})


def whole_run(job: Job, name: str) -> Run | None:
    run = job.work.load(name, Run)
    return run if run and job.work.is_intact(names.run_file(name), run.checksum) else None


def deal(job: Job, name: str, order: Deal) -> Run:
    # A lost run of the first round is encoded again. Later ones are all that is left of the round before.
    work, durable = job.work, order.first is None
    run = whole_run(job, name)
    if run and (run.first, run.documents, len(run.buckets)) == (order.first, order.documents, 1 << order.bits):
        return run
    batches = [batch for piece in order.pieces for batch in piece.batches(work)]
    if order.first is not None:
        places = itertools.accumulate(map(len, batches), initial=order.first)
        batches = [_with_keys(job, batch, place) for batch, place in zip(batches, places, strict=False)]
    pool, schema = Pool(batches), Schema.of(batches[0])
    del batches
    keys = pool.per_document[SHUFFLE_KEY]
    buckets = (keys << np.uint64(order.used_bits) >> np.uint64(64 - order.bits)).astype(np.uint8)
    ends = np.bincount(buckets, minlength=1 << order.bits).cumsum()
    blocks = []
    with work.create(names.run_file(name), durable) as sink:
        for members in np.split(buckets.argsort(kind="stable"), ends[:-1]):
            writer = BlockWriter(sink, names.run_file(name), schema)
            for batch in pool.take(members):
                writer.add(batch)
            blocks.append(writer.finish())
    run = Run(
        sink.checksum,
        schema,
        order.first,
        order.documents,
        [(block.documents, block.tokens, block.position) for block in blocks],
    )
    work.save(name, run, durable)
    return run


def dealt_documents(scheduler: Scheduler, work: Work, split: str) -> int:
    """How many of a split's first documents an earlier run has in whole files of the shuffle."""
    if done := work.load(names.shuffle_round(split), Round):
        runs = ((name,) for group in done.run_names(split) for name in group)
        if sum(run is None for run in scheduler.map(whole_run, runs)) == 0:
            return done.documents
        work.remove(names.shuffle_round(split))
    return sum(run.documents for run in _first_runs(scheduler, work, split))


def _saved_first_runs(work: Work, split: str) -> Iterator[tuple[str, Run]]:
    """The runs of the first round, for as long as each goes on where the last has ended."""
    place, buckets = 0, None
    for name in (names.shuffle_run(split, 0, number) for number in itertools.count()):
        if not (run := work.load(name, Run)) or run.first != place or buckets not in (None, len(run.buckets)):
            return
        yield name, run
        place, buckets = place + run.documents, len(run.buckets)


def _first_runs(scheduler: Scheduler, work: Work, split: str) -> Iterator[Run]:
    """Those of them that come before the first that is not whole."""
    checked = list(scheduler.map(whole_run, ((name,) for name, _ in _saved_first_runs(work, split))))
    return filter(None, itertools.takewhile(bool, checked))


def files_within(work: Work, split: str, documents: int) -> Iterator[str]:
    """The files of the shuffle that hold nothing but some of a split's first documents."""
    for name, run in _saved_first_runs(work, split):
        if (run.first or 0) + run.documents <= documents:
            yield from (name, names.run_file(name))


class Shuffler:
    """Takes one split's pieces in the input's order, and gives back their documents in a random one."""

    def __init__(self, scheduler: Scheduler, work: Work, split: str) -> None:
        self.scheduler, self.work, self.split = scheduler, work, split
        self.documents = self.tokens = self.size = 0
        self._round = work.load(names.shuffle_round(split), Round)
        earlier = [] if self._round else list(_first_runs(scheduler, work, split))
        # Of the first round: its bits, the runs planned and the documents in them, and the runs that are done.
        self._bits = len(earlier[0].buckets).bit_length() - 1 if earlier else 0
        self._runs = self._done = len(earlier)
        self._place = sum(run.documents for run in earlier)
        self._waiting: list[Piece] = []
        self._grouper: Grouper | None = None
        self._dealing: dict[int, Deal] = {}
        self._dealt: set[int] = set()

    def add(self, piece: Piece) -> None:
        assert isinstance(piece.whole, Block)
        self.documents, self.tokens = self.documents + piece.last, self.tokens + piece.tokens
        self.size += piece.tokens * piece.whole.schema.token_bytes + piece.last * DOCUMENT_BYTES
        self.size += piece.whole.metadata_bytes * piece.last // piece.whole.documents
        if not self._round:
            self._waiting.append(piece)
            if self.size > EARLY_BYTES:
                self._deal_waiting(MOST_BITS, flush=False)

    def finish(self) -> Iterator[Piece]:
        bits = max(1, math.ceil(math.log2(self.size / BUCKET_BYTES)))
        if not (done := self._round):
            self.scheduler.drain()
            for number in self._dealing.keys() - self._dealt:  # They were abandoned when max_tokens was reached.
                self._submit(number)
            self._deal_waiting(min(bits, MOST_BITS), flush=True)
            self.scheduler.drain()
            left = max(0, bits - self._bits)
            rounds = -(-left // MOST_BITS)
            done = Round(
                0, self.documents, [self._bits, *((left + n) // rounds for n in range(rounds))], [self._runs]
            )
            self.work.save(names.shuffle_round(self.split), done)
        while done.number + 1 < len(done.bits):
            done = self._next_round(done)
        for blocks in _buckets(self.work, self.split, done):
            yield Piece.of(Bucket(tuple(blocks), sum(b.documents for b in blocks), sum(b.tokens for b in blocks)))

    def _new_grouper(self, skip: int = 0) -> Grouper:
        return Grouper(self.work, max(1, self.tokens * RUN_BYTES // self.size), skip)

    def _deal_waiting(self, bits: int, flush: bool) -> None:
        self._bits, self._grouper = self._bits or bits, self._grouper or self._new_grouper(skip=self._place)
        waiting, self._waiting = self._waiting, []
        for pieces in itertools.chain(*map(self._grouper.add, waiting), self._grouper.flush() if flush else ()):
            self._dealing[self._runs] = order = Deal(pieces, self._place, 0, self._bits)
            self._runs, self._place = self._runs + 1, self._place + order.documents
            self._submit(self._runs - 1)

    def _submit(self, number: int) -> None:
        name = names.shuffle_run(self.split, 0, number)
        self.scheduler.submit(name, functools.partial(self._release, number), deal, name, self._dealing[number])

    def _release(self, number: int, _: Run) -> None:
        """Parts go as they are dealt, so that the next run takes their place in the page cache."""
        self._dealt.add(number)
        while self._done in self._dealt:
            self._dealt.remove(self._done)
            for piece in self._dealing.pop(self._done).pieces:
                piece.release(self.work)
            self._done += 1

    def _next_round(self, done: Round) -> Round:
        new, numbers = Round(done.number + 1, done.documents, done.bits, []), itertools.count()

        def deals() -> Iterator[tuple[str, Deal]]:
            for blocks in _buckets(self.work, self.split, done):
                grouper = self._new_grouper()
                runs = [*itertools.chain(*(grouper.add(Piece.of(block)) for block in blocks), grouper.flush())]
                new.runs.append(len(runs))
                for pieces in runs:
                    name = names.shuffle_run(self.split, new.number, next(numbers))
                    yield name, Deal(pieces, None, sum(new.bits[: new.number]), new.bits[new.number])

        for _ in self.scheduler.map(deal, deals()):
            pass
        self.work.save(names.shuffle_round(self.split), new, durable=True)
        for name in itertools.chain.from_iterable(done.run_names(self.split)):
            self.work.remove(name)
            self.work.remove(names.run_file(name))
        return new


def _buckets(work: Work, split: str, done: Round) -> Iterator[list[Block]]:
    for group in done.run_names(split):
        # Arrays, because the first round of a huge corpus has a hundred million blocks.
        tables = []
        for name in group:
            if not (run := work.load(name, Run)):
                raise OSError(f"{work.path(name)} is missing")
            schema = run.schema
            tables.append(np.array(run.buckets, np.uint32))
        for bucket in range(1 << done.bits[done.number]):
            blocks = (
                Block(names.run_file(name), schema, *table[bucket].tolist())
                for name, table in zip(group, tables, strict=True)
            )
            if filled := [block for block in blocks if block.documents]:
                yield filled
