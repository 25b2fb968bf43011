"""The encode step: a task becomes parts, each with a receipt. Running a task twice does no harm."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np

from pretok.documents import Texts
from pretok.errors import PretokError
from pretok.fs.network import with_retries
from pretok.fs.sinks import Sink
from pretok.pipeline.job import Job
from pretok.pipeline.work import names
from pretok.pipeline.work.blocks import BlockWriter, Schema
from pretok.pipeline.work.digests import PartDigest, flagged_lengths
from pretok.pipeline.work.names import Part
from pretok.pipeline.work.receipts import Problem, Receipt, Skipped, tally
from pretok.sources.files import BadFile, Records
from pretok.sources.reading import Unreachable
from pretok.sources.tasks import Task

Result = TypeVar("Result")
# A part is the most that a crash costs a worker: seconds, even for a slow tokenizer.
PART_BYTES = 32 << 20
RECORD_BYTES = 32  # what a record weighs beside its text
SKIPPED_AT_ONCE = 4096


def encode_task(job: Job, task: Task) -> list[Receipt]:
    """All of a task's receipts. If the network fails, another try goes on after the last whole part."""
    if _is_streamed(task):
        with contextlib.suppress(Unreachable):
            return with_retries(lambda: list(parts(job, task, may_retry=True)))
    return list(parts(job, task))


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


def _reading_again(task: Task, read: Callable[[], Result]) -> Result:
    """A failure of the network must not pass for a change of the input."""
    try:
        return with_retries(read) if _is_streamed(task) else read()
    except Unreachable as error:
        raise PretokError(f"{task}: {error}; run again to resume") from None


def parts(job: Job, task: Task, encoding: bool = True, may_retry: bool = False) -> Iterator[Receipt]:
    """A part ends with the record that brings it to PART_BYTES, wherever the reader's batches end."""
    writers = (_PartWriter(job, Part(task.key, number), encoding) for number in itertools.count())
    writer, index = next(writers), 0
    try:
        try:
            for index, extent in enumerate(task.extents):
                for batch in job.read(extent):
                    content = batch.content()
                    while rows := writer.rows_that_fill(content):
                        head, batch = batch.divide(rows)
                        writer.add(index, head, content[:rows])
                        if writer.failure:
                            break
                        yield writer.finish(last=False)
                        writer, content = next(writers), content[rows:]
                    else:
                        writer.add(index, batch, content)
                    if writer.failure:
                        yield writer.finish(last=True)
                        return
        except BadFile as error:
            writer.failure = Problem(index, str(error), error.place, error.unit)
        except Unreachable as error:
            if may_retry:
                raise
            writer.failure = Problem(index, f"{error}; run again to resume")
        yield writer.finish(last=True)
    except BaseException as error:
        writer.files.__exit__(type(error), error, None)
        raise


class _PartWriter:
    """Makes one part. If the part is saved already, or `encoding` is off, it only takes the records' digest."""

    def __init__(self, job: Job, part: Part, encoding: bool) -> None:
        self.job, self.part = job, part
        self.saved = job.work.load(part.receipt, Receipt) if encoding else None
        self.encoding = encoding and not self.saved
        self.files = contextlib.ExitStack()
        self.sinks: dict[str, Sink] = {}
        self.blocks: dict[str, BlockWriter] = {}
        self.digest, self.stored = PartDigest(), 0.0
        self.rows = self.weight = self.lines = 0
        self.fates: list[Any] = [np.empty(0, np.uint16)]
        self.sizes: list[Any] = [np.empty(0, np.uint32)]
        self.failure: Problem | None = None

    def rows_that_fill(self, content: Texts) -> int:
        """How many of these records fill the part. 0 if all of them together do not."""
        room = PART_BYTES - self.weight
        if content.size + RECORD_BYTES * len(content) < room:
            return 0
        return int((content.lengths + RECORD_BYTES).cumsum().searchsorted(room)) + 1

    def add(self, extent: int, batch: Records, content: Texts) -> None:
        lengths, rows = flagged_lengths(batch, content), len(content)  # Encoding may find more bad records.
        if self.encoding and rows:
            self._encode(extent, batch)
        elif batch.bad and self.job.config.on_error == "fail" and not self.saved:
            self.failure = Problem(extent, batch.bad[min(batch.bad)])
        if self.failure:  # The part ends before the bad record, and not wherever its batch does.
            rows = min(batch.bad)
        self.digest.add(content[:rows], lengths[:rows])
        self.rows, self.weight = self.rows + rows, self.weight + content.size + RECORD_BYTES * rows
        self.stored, self.lines = self.stored + batch.stored, batch.end

    def _encode(self, extent: int, batch: Records) -> None:
        encoded = self.job.encode(batch)
        if batch.bad and self.job.config.on_error == "fail":
            row = min(batch.bad)
            # Where no record is good the config is wrong, and skipping would hide that.
            advice = "\nMend it, or set on_error=skip; either way, running again resumes."
            cause = batch.bad[row] + (advice if encoded.splits or self.blocks or self.part.number else "")
            self.failure = Problem(extent, cause, batch.places[row], batch.unit)
            # What precedes the record still counts: max_tokens may cut the input before it.
            encoded = self.job.encode(batch.before(row))
        elif batch.bad:
            self._skip(extent, batch)
        self.fates.append(encoded.fates)
        self.sizes.append(encoded.sizes)
        for split, documents in encoded.splits.items():
            if split not in self.blocks:
                self.blocks[split] = BlockWriter(self._sink(split), self.part.file(split), Schema.of(documents))
            self.blocks[split].add(documents)

    def _sink(self, kind: str) -> Sink:
        if kind not in self.sinks:
            self.sinks[kind] = self.files.enter_context(self.job.work.create(self.part.file(kind), durable=False))
        return self.sinks[kind]

    def _skip(self, extent: int, batch: Records) -> None:
        for cause, alike in itertools.groupby(sorted(batch.bad), batch.bad.get):
            while rows := list(itertools.islice(alike, SKIPPED_AT_ONCE)):
                places = [int(batch.places[row]) for row in rows]
                in_part = [self.rows + row for row in rows]
                skipped = Skipped(extent, str(cause), batch.unit, places, in_part)
                self._sink(names.SKIPPED).write(msgspec.json.encode(skipped) + b"\n")
        batch.bad.clear()  # Readers hold on to a batch while they make the next.

    def finish(self, last: bool) -> Receipt:
        fates, sizes = np.concatenate(self.fates), np.concatenate(self.sizes)
        receipt = Receipt(
            digest=str(self.digest),
            last=last,
            stored=self.stored,
            lines=self.lines,
            text_bytes=int(sizes.sum()),
            fates=tally(fates),
            blocks={split: block.finish() for split, block in self.blocks.items()},
            checksums={kind: sink.checksum for kind, sink in self.sinks.items()},
            failure=self.failure,
            rows=(fates.tobytes(), sizes.tobytes()) if self.job.config.max_tokens else None,
        )
        self.files.close()
        if self.failure:
            return receipt
        if self.saved and not self.saved.has_same_input(receipt):
            raise PretokError("the input gave other records when it was read again; start afresh with --overwrite")
        if self.encoding:
            self.job.work.save(self.part.receipt, receipt)
        return self.saved or receipt
