"""Goes through receipts in the input's order: counts records, reports bad ones, and cuts at max_tokens."""

import bisect
import contextlib
import json
import logging
from collections.abc import Iterator

import msgspec
import numpy as np

from pretok.errors import PretokError, printable
from pretok.executors.scheduler import Scheduler
from pretok.fs.sinks import Sink
from pretok.pipeline.counting.account import Account, Taken, shortfall
from pretok.pipeline.counting.lines import Lines
from pretok.pipeline.job import Job
from pretok.pipeline.work.digests import chain
from pretok.pipeline.work.names import Part
from pretok.pipeline.work.pieces import Piece
from pretok.pipeline.work.receipts import Fate, Problem, Receipt, Skipped, tally
from pretok.shards.manifest import SKIPPED, Stored, summed
from pretok.sources.tasks import Task
from pretok.units import plural

log = logging.getLogger(__name__)
NOTHING_TRAINED = "no token is trained: check chat.train_on, chat.max_length and the messages' `masked`"
FEW_PLACES = 8  # A share that comes from fewer is no fair sample.


class NothingToWrite(PretokError):
    """The input cannot give what the config asks for, so there is no work worth keeping."""


def all_bad(count: int, first: str, where: str = "it") -> str:
    """The message about a source that has bad records and no good one."""
    return (
        f"{first}\nThis source would give no tokens: {where} has {plural(count, 'bad record')} and no good one. "
        "Check its `field`, `type` and `encoding`, or leave it out."
    )


class Ledger:
    def __init__(self, job: Job, scheduler: Scheduler, files: contextlib.ExitStack) -> None:
        self.job, self.files, self.lines = job, files, Lines(job, scheduler)
        self.accounts = [Account(job, index) for index in range(len(job.plan.inputs))]
        self.current = self.accounts[0]
        self.files_read, self.digest = 0, ""
        self._part = 0  # within the current task
        self._log: Sink | None = None

    def enter(self, task: Task, receipt: Receipt) -> dict[str, Piece]:
        """Account for the next part, and return its documents by split."""
        if task.source != self.current.index:
            self._end_source()
            self.current = self.accounts[task.source]
        account, pieces = self.current, self._pieces(task, receipt)
        taken = Taken(pieces, receipt.fates, receipt.text_bytes, receipt.trained_tokens, receipt.stored)
        if "train" in pieces and pieces["train"].tokens >= account.room:
            account.is_cut, taken = True, self._cut(receipt, pieces, int(account.room))
        for skipped in self.job.work.skipped_records(Part(task.key, self._part)) if receipt.has_skipped else ():
            if places := skipped.places[: bisect.bisect_left(skipped.rows, sum(taken.fates.values()))]:
                self._skip(task, skipped, [self.lines.before(task, receipt) + place for place in places])
        if (failure := receipt.failure) and not account.is_cut:
            place = failure.place and self.lines.before(task, receipt) + failure.place
            raise PretokError(_describe(task, msgspec.structs.replace(failure, place=place)))
        account.add(taken)
        self.digest, self._part = chain(self.digest, receipt.digest), self._part + 1
        if receipt.last or account.is_cut:
            self.files_read, self._part = self.files_read + sum(extent.start == 0 for extent in task.extents), 0
            self.lines.add(task, receipt)
        return taken.pieces

    def _pieces(self, task: Task, receipt: Receipt) -> dict[str, Piece]:
        has_rows = receipt.blocks and self.job.plan.inputs[task.source].source.get("keep") is not None
        before = self.lines.before(task, receipt) if has_rows else 0
        return {
            split: Piece.of(msgspec.structs.replace(block, lines_before=before))._replace(
                stays=self.job.needs_again(task.source, split)
            )
            for split, block in receipt.blocks.items()
        }

    def _cut(self, receipt: Receipt, pieces: dict[str, Piece], room: int) -> Taken:
        """The cut falls before the first document that does not fit, or just after one that fills the room."""
        assert receipt.rows
        fates, work = np.frombuffer(receipt.rows[0], np.uint16), self.job.work
        sizes, trained = (np.frombuffer(column, np.uint32) for column in receipt.rows[1:])
        train, in_train = pieces["train"].within(room, work), np.flatnonzero(fates & int(Fate.TRAIN))
        rows = int(in_train[train.last - 1] + 1 if room and train.tokens == room else in_train[train.last])
        kept = {"train": train}
        if held_out := int(np.count_nonzero(fates[:rows] & int(Fate.VALIDATION))):
            kept["validation"] = pieces["validation"].head(held_out, work)
        return Taken(
            {split: piece for split, piece in kept.items() if piece.last},
            tally(fates[:rows]),
            int(sizes[:rows].sum()),
            int(trained[:rows].sum()),
            receipt.stored * train.tokens / pieces["train"].tokens,
        )

    def _skip(self, task: Task, skipped: Skipped, places: list[int]) -> None:
        first = _describe(task, Problem(skipped.extent, skipped.cause, places[0], skipped.unit))
        self.current.first_skipped = self.current.first_skipped or first
        if self.job.config.on_error == "fail":  # An earlier run skipped it.
            raise PretokError(first)
        self._log = self._log or self.files.enter_context(self.job.output.create(SKIPPED))
        start = f'{{"file": {json.dumps(task.extents[skipped.extent].file.name)}, "{skipped.unit}": '
        end = f', "cause": {json.dumps(skipped.cause)}}}\n'
        self._log.write("".join(f"{start}{place}{end}" for place in places).encode())

    def _end_source(self) -> None:
        account, counts, label = self.current, self.current.counts(), printable(self.job.labels[self.current.index])
        # A source that has only bad records has a wrong config.
        if counts["bad"] and not (account.is_cut or counts["written"] or counts["untrained"]):
            kind = PretokError if self.counts()["written"] else NothingToWrite
            raise kind(all_bad(counts["bad"], account.first_skipped))
        if not self.job.plan.is_weighted:
            return
        if not account.is_cut and (problem := shortfall(self.job, account.index, account.tokens["train"])):
            later = " --dry-run checks the later sources too." if account is not self.accounts[-1] else ""
            raise NothingToWrite(problem + later)
        if account.is_cut and not account.places:
            log.warning("%s gives nothing: its share is shorter than the first document that was drawn.", label)
        elif (
            account.places < FEW_PLACES < account.documents["train"] // FEW_PLACES
            and 0 < account.result().epochs < 0.5
        ):
            message = "The share of %s comes from only %s. More files, or smaller row groups, give a fairer sample."
            log.warning(message, label, plural(account.places, "place"))

    @property
    def logs(self) -> list[Stored]:
        return [Stored.of(SKIPPED, self._log)] if self._log else []

    def counts(self) -> dict[str, int]:
        return summed(account.counts() for account in self.accounts)

    def finish(self) -> Iterator[Piece]:
        """Refuse an input that gave nothing to train on. Gives the training documents that are repeated."""
        counts = self.counts()
        if not counts["written"] and self.current.is_cut:
            raise NothingToWrite("no tokens: the first document is longer than max_tokens")
        self._end_source()
        if not counts["written"] and not self.job.first_shards:
            filtered = f", and `where` leaves out {counts['filtered']}" if counts["filtered"] else ""
            message = "no tokens: of {read} records, {empty} are empty".format(**counts) + filtered
            raise NothingToWrite(NOTHING_TRAINED if counts["untrained"] else message)
        if self.current.share and not self.current.is_cut and not self.job.plan.is_weighted:
            message = "The input has only %s for training, so it does not fill max_tokens (%s)."
            log.warning(message, plural(self.current.tokens["train"], "token"), f"{self.current.share:,}")
        return (piece for account in self.accounts for piece in account.repeats())


def _describe(task: Task, problem: Problem) -> str:
    place = f", {problem.unit} {problem.place}" if problem.place else ""
    return f"{task.extents[problem.extent].file.name}{place}: {problem.cause}"
