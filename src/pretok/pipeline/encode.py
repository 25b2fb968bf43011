"""The encode step: a task becomes parts, each with a receipt. Running a task twice does no harm."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pretok.documents import Offsets, Texts
from pretok.errors import PretokError
from pretok.fs.network import with_retries
from pretok.fs.sinks import Sink
from pretok.pipeline.job import EncodedRecords, Job
from pretok.pipeline.work import names
from pretok.pipeline.work.blocks import BlockWriter, Schema
from pretok.pipeline.work.digests import PartDigest, flagged_lengths
from pretok.pipeline.work.names import Part
from pretok.pipeline.work.receipts import Problem, Receipt, Skipped, tally
from pretok.sources.files import BadFile, Records
from pretok.sources.joining import join_small
from pretok.sources.reading import Unreachable
from pretok.sources.tasks import Task

# A part is the most that a crash costs a worker: seconds, even for a slow tokenizer.
PART_BYTES = 32 << 20
RECORD_BYTES = 32  # what a record weighs beside its text
SKIPPED_AT_ONCE = 4096
MOST_THREADS = 4  # that encode for one task; a reader can feed no more
THREADS_AFTER_BYTES = 40 << 20  # A shorter task is over before another thread's cache is warm.
PROGRESS_SECONDS = 0.4


def encode_task(job: Job, task: Task) -> list[Receipt]:
    """All of a task's receipts. If the network fails, another try goes on after the last whole part."""
    if _is_streamed(task):
        with contextlib.suppress(Unreachable):
            return with_retries(lambda: _wanted_parts(job, task, may_retry=True))
    return _wanted_parts(job, task, may_retry=False)


def _wanted_parts(job: Job, task: Task, may_retry: bool) -> list[Receipt]:
    """A weighted source's task stops once the source has its share."""
    receipts: list[Receipt] = []
    with contextlib.closing(parts(job, task, may_retry=may_retry)) as coming:
        while job.work.size(names.full(task.source)) is None and (receipt := next(coming, None)):
            receipts.append(receipt)
    return receipts


def count_unchanged_parts(job: Job, task: Task) -> int:
    """How many of a task's first saved parts have the records that the input gives now."""

    def count() -> int:
        now = parts(job, task, encoding=False, may_retry=True)
        return sum(itertools.takewhile(bool, map(Receipt.has_same_input, job.work.receipts(task), now)))

    return _reading_again(task, count)


def digest_task(job: Job, task: Task) -> list[str]:
    """The digests that a task's parts would have now."""
    return _reading_again(task, lambda: [each.digest for each in parts(job, task, encoding=False, may_retry=True)])


def _is_streamed(task: Task) -> bool:
    """Remote files retry by themselves. A streamed dataset can only be read again from its start."""
    return task.extents[0].file.type == "streamed"


def _reading_again[Result](task: Task, read: Callable[[], Result]) -> Result:
    """A failure of the network must not pass for a change of the input."""
    try:
        return with_retries(read) if _is_streamed(task) else read()
    except Unreachable as error:
        raise PretokError(f"{task}: {error}") from None


class _Portion(NamedTuple):
    """Some records, all of one part."""

    writer: _PartWriter
    batch: Records
    content: Texts
    lengths: Offsets  # for the digest; encoding may find more bad records
    fills_part: bool


def parts(job: Job, task: Task, encoding: bool = True, may_retry: bool = False) -> Generator[Receipt]:
    writers = (_PartWriter(job, task, number, encoding) for number in itertools.count())
    waiting = deque([next(writers)])  # Reading may be a part ahead of writing.
    problem, index = None, 0

    def batches() -> Iterator[tuple[int, Records]]:
        nonlocal index
        for index, extent in enumerate(task.extents):
            yield from zip(itertools.repeat(index), job.read(extent))

    def portions() -> Iterator[_Portion]:
        """A part ends with the record that brings it to PART_BYTES, wherever the reader's batches end."""
        nonlocal problem
        room = PART_BYTES
        try:
            for batch in join_small(batches()):
                content = batch.content()
                while content.size + RECORD_BYTES * len(content) >= room:
                    rows = int((content.lengths + RECORD_BYTES).cumsum().searchsorted(room)) + 1
                    head, batch = batch.divide(rows)
                    first, content = content[: len(head.values)], content[len(head.values) :]
                    waiting.append(next(writers))
                    yield _Portion(waiting[-2], head, first, flagged_lengths(head, first), True)
                    room = PART_BYTES
                room -= content.size + RECORD_BYTES * len(content)
                yield _Portion(waiting[-1], batch, content, flagged_lengths(batch, content), False)
        except BadFile as error:
            problem = Problem(index, str(error), error.place, error.unit)
        except Unreachable as error:
            if may_retry:
                raise
            problem = Problem(index, str(error))

    try:
        for portion, encoded in _encoded(job, portions()):
            portion.writer.add(portion, encoded)
            if portion.writer.failure:
                break
            if portion.fills_part:
                yield portion.writer.finish(last=False)
                waiting.popleft()
        else:
            waiting[0].failure = problem
        yield waiting[0].finish(last=True)
    except BaseException as error:
        waiting[0].files.__exit__(type(error), error, None)
        raise


def _encoded(job: Job, portions: Iterator[_Portion]) -> Iterator[tuple[_Portion, EncodedRecords | None]]:
    """Encode portions in order. Once other workers are out of tasks, a long task takes their cores, as threads."""

    def encode(portion: _Portion) -> tuple[_Portion, EncodedRecords | None]:
        return portion, job.encode(portion.batch) if portion.writer.encoding and len(portion.content) else None

    size, threads = 0, 1
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(MOST_THREADS) as pool:
        for portion in portions:
            if (size := size + portion.content.size) > THREADS_AFTER_BYTES and job.uses_threads:
                threads = max(threads, min(job.work.load(names.THREADS, int) or 1, MOST_THREADS))
            if threads == 1:
                yield encode(portion)
                continue
            done = pending.popleft().result() if len(pending) == threads else None
            pending.append(pool.submit(encode, portion))
            if done:
                yield done
        yield from (future.result() for future in pending)


class _PartWriter:
    """Makes one part. If the part is saved already, or `encoding` is off, it only takes the records' digest."""

    def __init__(self, job: Job, task: Task, number: int, encoding: bool) -> None:
        self.job, self.task, self.part = job, task, Part(task.key, number)
        self.saved = job.work.load(self.part.receipt, Receipt) if encoding else None
        self.encoding = encoding and not self.saved
        self.files = contextlib.ExitStack()
        self.sinks: dict[str, Sink] = {}
        self.blocks: dict[str, BlockWriter] = {}
        self.digest, self.stored = PartDigest(), 0.0
        self.rows = self.tokens = self.lines = 0
        self.begun, self.reported = time.monotonic(), 0.0
        self.fates: list[Any] = [np.empty(0, np.uint16)]
        self.sizes: list[Any] = [np.empty(0, np.uint32)]
        self.trained: list[Any] = [np.empty(0, np.uint32)]
        self.failure: Problem | None = None

    def add(self, portion: _Portion, encoded: EncodedRecords | None) -> None:
        batch, rows = portion.batch, len(portion.content)
        if encoded:
            self._write(batch, encoded)
        elif batch.bad and self.job.config.on_error == "fail" and not self.saved:
            self.failure = Problem(batch.extents[min(batch.bad)], batch.bad[min(batch.bad)])
        if self.failure:  # The part ends before the bad record, and not wherever its batch does.
            rows = min(batch.bad)
        self.digest.add(portion.content[:rows], portion.lengths[:rows], batch.kept)
        self.rows, self.stored, self.lines = self.rows + rows, self.stored + batch.stored, batch.end
        if encoded and time.monotonic() - (self.reported or self.begun) > PROGRESS_SECONDS:
            self.reported = time.monotonic()
            self.job.work.save(self.part.progress, (self.stored, self.tokens))

    def _write(self, batch: Records, encoded: EncodedRecords) -> None:
        if batch.bad and self.job.config.on_error == "fail":
            row = min(batch.bad)
            # Where no record is good the config is wrong, and skipping would hide that.
            advice = "\nMend it, or set on_error=skip."
            cause = batch.bad[row] + (advice if encoded.splits or self.blocks or self.part.number else "")
            self.failure = Problem(batch.extents[row], cause, batch.places[row], batch.unit)
            # What precedes the record still counts: max_tokens may cut the input before it.
            encoded = self.job.encode(batch.before(row))
        elif batch.bad:
            self._skip(batch)
        self.fates.append(encoded.fates)
        self.sizes.append(encoded.sizes)
        if encoded.trained is not None:
            self.trained.append(encoded.trained)
        for split, documents in encoded.splits.items():
            if split not in self.blocks:
                self.blocks[split] = BlockWriter(self._sink(split), self.part.file(split), Schema.of(documents))
            self.blocks[split].add(documents)
            self.tokens += len(documents.ids)

    def _sink(self, kind: str) -> Sink:
        if kind not in self.sinks:
            self.sinks[kind] = self.files.enter_context(self.job.work.create_part(self.part.file(kind)))
        return self.sinks[kind]

    def _skip(self, batch: Records) -> None:
        for (extent, cause), alike in itertools.groupby(
            sorted(batch.bad), lambda row: (batch.extents[row], batch.bad[row])
        ):
            while rows := list(itertools.islice(alike, SKIPPED_AT_ONCE)):
                places = [int(batch.places[row]) for row in rows]
                in_part = [self.rows + row for row in rows]
                skipped = Skipped(extent, cause, batch.unit, places, in_part)
                self._sink(names.SKIPPED).write(msgspec.json.encode(skipped) + b"\n")
        batch.bad.clear()  # Readers hold on to a batch while they make the next.

    def finish(self, last: bool) -> Receipt:
        fates, sizes, trained = map(np.concatenate, (self.fates, self.sizes, self.trained))
        receipt = Receipt(
            digest=str(self.digest),
            last=last,
            stored=self.stored,
            lines=self.lines,
            text_bytes=int(sizes.sum()),
            trained_tokens=int(trained.sum()),
            fates=tally(fates),
            blocks={split: block.finish() for split, block in self.blocks.items()},
            checksums={kind: sink.checksum for kind, sink in self.sinks.items()},
            failure=self.failure,
            rows=(fates.tobytes(), sizes.tobytes(), trained.tobytes()) if self.job.config.max_tokens else None,
            lines_before=self.job.lines_before(self.task.extents[0]) if self.job.fractions and self.rows else None,
        )
        self.files.close()
        if self.reported:
            self.job.work.remove(self.part.progress)
        if self.failure:
            return receipt
        if self.saved and not self.saved.has_same_input(receipt):
            raise PretokError("the input gave other records when it was read again; start afresh with --overwrite")
        if self.encoding:
            self.job.work.save(self.part.receipt, receipt)
        return self.saved or receipt
