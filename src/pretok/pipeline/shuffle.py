"""A uniform shuffle of any number of documents, as a radix sort on random keys.

A document's key depends only on the seed and its place in the input. Each round reads runs of
documents that fit in memory, and writes each run as one file, dealt into buckets by the next bits of
the keys. When buckets fit in memory too, the assemble step sorts each as it reads it.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import xxhash
from msgspec import Struct
from numpy.typing import NDArray

from pretok.documents import Documents
from pretok.executors.scheduler import Scheduler
from pretok.pipeline.borders import Grouper
from pretok.pipeline.job import Job
from pretok.pipeline.work import names
from pretok.pipeline.work.blocks import Block, BlockWriter, Schema
from pretok.pipeline.work.folder import Work
from pretok.pipeline.work.pieces import SHUFFLE_KEY, Bucket, Piece

RUN_BYTES = 64 << 20
BUCKET_BYTES = 64 << 20
DOCUMENT_BYTES = 48  # of offsets, keys and order, while a document is being sorted
MOST_BITS = 8  # of a round: a run's share of a bucket is 256 KiB or more
SYNC_ABOVE = 16 << 30  # A smaller job is encoded again in less time than a crash may cost.


class Run(Struct):
    checksum: str
    schema: Schema
    buckets: list[tuple[int, int, int]]  # each one's documents, tokens, and position in the file


class Round(Struct):
    """A finished round: its files replace all earlier ones."""

    number: int
    documents: int
    bits: list[int]  # of every round
    durable: bool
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
    durable: bool


def shuffle_keys(first: int, count: int, seed: int) -> NDArray[np.uint64]:
    """Two keyed rounds of SplitMix64's finalizer. It is a bijection, so no two documents tie."""
    keys = np.arange(first, first + count, dtype=np.uint64)
    for round_ in range(2):
        keys += np.uint64(xxhash.xxh3_64_intdigest(f"{seed} {round_}".encode()))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys


def whole_run(job: Job, name: str) -> Run | None:
    run = job.work.load(name, Run)
    return run if run and job.work.is_intact(names.run_file(name), run.checksum) else None


def deal(job: Job, name: str, order: Deal) -> Run:
    work = job.work
    if run := whole_run(job, name):
        return run
    documents = Documents.join(batch for piece in order.pieces for batch in piece.batches(work))
    if order.first is not None:
        columns = {
            **documents.per_document,
            SHUFFLE_KEY: shuffle_keys(order.first, len(documents), job.config.seed),
        }
        documents = dataclasses.replace(documents, per_document=columns)
    keys, schema = documents.per_document[SHUFFLE_KEY], Schema.of(documents)
    buckets = (keys << np.uint64(order.used_bits) >> np.uint64(64 - order.bits)).astype(np.uint8)
    ends = np.bincount(buckets, minlength=1 << order.bits).cumsum()
    blocks = []
    with work.create(names.run_file(name), order.durable) as sink:
        for members in np.split(buckets.argsort(kind="stable"), ends[:-1]):
            writer = BlockWriter(sink, names.run_file(name), schema)
            for batch in documents.take_in_steps(members):
                writer.add(batch)
            blocks.append(writer.finish())
    run = Run(sink.checksum, schema, [(block.documents, block.tokens, block.position) for block in blocks])
    work.save(name, run, order.durable)
    return run


def dealt_documents(scheduler: Scheduler, work: Work, split: str) -> int:
    """How many of a split's first documents an earlier run has in whole files of the shuffle."""
    if done := work.load(names.shuffle_round(split), Round):
        runs = ((name,) for group in done.run_names(split) for name in group)
        if sum(run is None for run in scheduler.map(whole_run, runs)) == 0:
            return done.documents
        work.remove(names.shuffle_round(split))
    return sum(_first_runs(scheduler, work, split))


def _first_runs(scheduler: Scheduler, work: Work, split: str) -> list[int]:
    """The documents in each run of the first round, up to the first run that is not whole."""
    saved = itertools.takewhile(work.size, (names.shuffle_run(split, 0, number) for number in itertools.count()))
    runs = scheduler.map(whole_run, ((name,) for name in saved))
    counts = [sum(documents for documents, _, _ in run.buckets) if run else 0 for run in runs]
    return list(itertools.takewhile(bool, counts))


def shuffled(scheduler: Scheduler, work: Work, split: str, pieces: list[Piece]) -> Iterator[Piece]:
    """The pieces' documents in their shuffled order."""
    documents, tokens = sum(piece.last for piece in pieces), sum(piece.tokens for piece in pieces)
    assert isinstance(pieces[0].whole, Block)
    size = tokens * pieces[0].whole.schema.token_bytes + documents * DOCUMENT_BYTES
    bits = max(1, math.ceil(math.log2(size / BUCKET_BYTES)))
    rounds = -(-bits // MOST_BITS)
    done = work.load(names.shuffle_round(split), Round) or Round(
        -1, documents, [(bits + n) // rounds for n in range(rounds)], size > SYNC_ABOVE, []
    )
    run_tokens = max(1, tokens * RUN_BYTES // size)

    while done.number + 1 < len(done.bits):
        new = Round(done.number + 1, documents, done.bits, done.durable, [])
        if new.number == 0:
            deals, begun = itertools.tee(
                _deals(work, split, [pieces], new, run_tokens, _first_runs(scheduler, work, split))
            )
            # Parts go as they are dealt, so that the next run takes their place in the page cache.
            for _, (_, order) in zip(scheduler.map(deal, deals), begun, strict=True):
                for piece in order.pieces:
                    piece.release(work)
        else:
            groups = ([*map(Piece.of, blocks)] for blocks in _buckets(work, split, done))
            for _ in scheduler.map(deal, _deals(work, split, groups, new, run_tokens, [])):
                pass
        work.save(names.shuffle_round(split), new, new.durable)
        for name in itertools.chain.from_iterable(done.run_names(split)):
            work.remove(name)
            work.remove(names.run_file(name))
        done = new
    for blocks in _buckets(work, split, done):
        yield Piece.of(Bucket(tuple(blocks), sum(b.documents for b in blocks), sum(b.tokens for b in blocks)))


def _deals(
    work: Work, split: str, groups: Iterable[list[Piece]], new: Round, run_tokens: int, dealt: list[int]
) -> Iterator[tuple[str, Deal]]:
    """A round's calls. Notes in `new` how many each group has. `dealt` is the first round's earlier runs."""
    numbers, place, used = itertools.count(len(dealt)), sum(dealt), sum(new.bits[: new.number])
    for group in groups:
        grouper = Grouper(work, run_tokens, skip=sum(dealt))
        new.runs.append(len(dealt))
        for run in itertools.chain(*map(grouper.add, group), grouper.flush()):
            order = Deal(run, None if new.number else place, used, new.bits[new.number], new.durable)
            yield names.shuffle_run(split, new.number, next(numbers)), order
            place += sum(piece.last - piece.first for piece in run)
            new.runs[-1] += 1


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
