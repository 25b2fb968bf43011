"""The encode step: a task becomes parts, each with a receipt. Running a task twice does no harm."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import xxhash
from msgspec import Struct

from pretok.errors import PretokError
from pretok.fs.sinks import Sink
from pretok.pipeline.job import Fate, Job
from pretok.pipeline.work import Block, BlockWriter, Work
from pretok.sources.files import BadFile, Records
from pretok.sources.reading import Unreachable
from pretok.sources.tasks import Task

# A part is the most that a crash costs a worker: seconds, even for a slow tokenizer.
PART_BYTES = 32 << 20
RECORD_BYTES = 32  # what a record weighs beside its text
SKIPPED_SUFFIX = "skipped"  # of the file that lists a part's skipped records
SKIPPED_AT_ONCE = 4096


class Problem(Struct):
    extent: int  # within the task
    cause: str
    place: int | None = None  # counted from the extent's start
    unit: str = "line"


class Skipped(Struct, array_like=True):
    """Some bad records that have one cause. They wait on disk, as a small file can hold millions."""

    extent: int
    cause: str
    unit: str
    places: list[int]
    rows: list[int]  # within the part


class Receipt(Struct):
    digest: str  # of the records as read, to tell later whether a file that was touched has changed
    last: bool
    stored: float
    lines: int  # of the last extent, so far
    text_bytes: int
    fates: dict[int, int]  # how many records had each
    blocks: dict[str, Block]
    checksums: dict[str, str]  # of the part's files, by suffix
    failure: Problem | None  # what stopped the task; such a receipt is never saved
    rows: tuple[bytes, bytes] | None  # each record's fate and size, where max_tokens may cut the part

    @property
    def has_skipped(self) -> bool:
        return any(fate & Fate.BAD for fate in self.fates)


def skipped_records(work: Work, part: str) -> Iterator[Skipped]:
    with open(work.path(f"{part}.{SKIPPED_SUFFIX}"), "rb") as file:
        yield from map(msgspec.json.Decoder(Skipped).decode, file)


def saved_receipts(work: Work, task: Task, first: int = 0) -> Iterator[Receipt]:
    key = task.key
    for number in itertools.count(first):
        if not (receipt := work.load(f"{key}-{number}", Receipt)):
            return
        yield receipt
        if receipt.last:
            return


def parts(job: Job, task: Task, encoding: bool = True, may_retry: bool = False) -> Iterator[Receipt]:
    key, numbers = task.key, itertools.count()
    part = _Part(job, f"{key}-{next(numbers)}", encoding)
    try:
        try:
            for part.extent, extent in enumerate(task.extents):
                for batch in job.read(extent):
                    part.add(batch)
                    if part.failure:
                        yield part.finish(last=True)
                        return
                    if part.weight >= PART_BYTES:
                        yield part.finish(last=False)
                        part = _Part(job, f"{key}-{next(numbers)}", encoding, part.extent, batch.end)
        except BadFile as error:
            part.failure = Problem(part.extent, str(error), error.place, error.unit)
        except Unreachable as error:
            if may_retry:
                raise
            part.failure = Problem(part.extent, f"{error}; run again to resume")
        yield part.finish(last=True)
    except BaseException as error:
        part.files.__exit__(type(error), error, None)
        raise


class _Part:
    def __init__(self, job: Job, name: str, encoding: bool, extent: int = 0, lines: int = 0) -> None:
        self.job, self.name, self.extent, self.lines = job, name, extent, lines
        self.saved = job.work.load(name, Receipt) if encoding else None
        self.encoding = encoding and not self.saved
        self.files = contextlib.ExitStack()
        self.sinks: dict[str, Sink] = {}
        self.writers: dict[str, BlockWriter] = {}
        self.hash = xxhash.xxh3_128()
        self.weight = self.rows = 0
        self.stored = 0.0
        self.fates: list[Any] = [np.empty(0, np.uint16)]
        self.sizes: list[Any] = [np.empty(0, np.uint32)]
        self.failure: Problem | None = None

    def add(self, batch: Records) -> None:
        content = batch.content()
        for data in content:
            self.hash.update(data)
        self.weight += memoryview(content[0]).nbytes + RECORD_BYTES * len(batch.values)
        self.stored, self.lines = self.stored + batch.stored, batch.end
        if not self.encoding:
            if batch.bad and self.job.config.on_error == "fail" and not self.saved:
                self.failure = Problem(self.extent, batch.bad[min(batch.bad)])
            return
        encoded = self.job.encode(batch)
        if batch.bad and self.job.config.on_error == "fail":
            row = min(batch.bad)
            # Where no record is good the config is wrong, and skipping would hide that.
            advice = "\nMend it, or set on_error=skip; either way, running again resumes."
            cause = batch.bad[row] + (advice if encoded.splits or self.writers else "")
            self.failure = Problem(self.extent, cause, batch.places[row], batch.unit)
            # What precedes the record still counts: max_tokens may cut the input before it.
            encoded = self.job.encode(batch.before(row))
        elif batch.bad:
            self._skip(batch)
        self.fates.append(encoded.fates)
        self.sizes.append(encoded.sizes)
        self.rows += len(encoded.fates)
        for split, documents in encoded.splits.items():
            if split not in self.writers:
                self.writers[split] = BlockWriter(self._sink(split), f"{self.name}.{split}")
            self.writers[split].add(documents)

    def _sink(self, suffix: str) -> Sink:
        if suffix not in self.sinks:
            self.sinks[suffix] = self.files.enter_context(
                self.job.work.create(f"{self.name}.{suffix}", durable=False)
            )
        return self.sinks[suffix]

    def _skip(self, batch: Records) -> None:
        for cause, alike in itertools.groupby(sorted(batch.bad), batch.bad.get):
            while rows := list(itertools.islice(alike, SKIPPED_AT_ONCE)):
                places = [int(batch.places[row]) for row in rows]
                skipped = Skipped(self.extent, str(cause), batch.unit, places, [self.rows + row for row in rows])
                self._sink(SKIPPED_SUFFIX).write(msgspec.json.encode(skipped) + b"\n")
        batch.bad.clear()  # Readers hold on to a batch while they make the next.

    def finish(self, last: bool) -> Receipt:
        self.hash.update(b"%d %d" % (last, self.lines) + b" failed" * bool(self.failure))
        if self.saved and not self.failure:
            if self.saved.digest != self.hash.hexdigest():
                raise PretokError(
                    "the input gave other records when it was read again; start afresh with --overwrite"
                )
            return self.saved
        fates, sizes = np.concatenate(self.fates), np.concatenate(self.sizes)
        receipt = Receipt(
            digest=self.hash.hexdigest(),
            last=last,
            stored=self.stored,
            lines=self.lines,
            text_bytes=int(sizes.sum()),
            fates=tally(fates),
            blocks={split: writer.finish() for split, writer in self.writers.items()},
            checksums={suffix: sink.checksum for suffix, sink in self.sinks.items()},
            failure=self.failure,
            rows=(fates.tobytes(), sizes.tobytes()) if self.job.config.max_tokens else None,
        )
        self.files.close()
        if self.encoding and not self.failure:
            self.job.work.save(self.name, receipt)
        return receipt


def tally(fates: Any) -> dict[int, int]:
    return {fate: count for fate, count in enumerate(np.bincount(fates).tolist()) if count}
