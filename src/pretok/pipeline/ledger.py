"""Goes through receipts in the input's order: counts records, reports bad ones, and cuts at max_tokens."""

import bisect
import contextlib
import json
from collections import Counter

import numpy as np

from pretok.errors import PretokError
from pretok.fs.sinks import Sink
from pretok.pipeline.job import Job
from pretok.pipeline.work.digests import chain
from pretok.pipeline.work.names import Part
from pretok.pipeline.work.pieces import Piece
from pretok.pipeline.work.receipts import Fate, Problem, Receipt, Skipped, tally
from pretok.shards.manifest import SKIPPED, Stored
from pretok.sources.tasks import Task
from pretok.units import plural

NOTHING_TRAINED = "no token is trained: check chat.train_on, chat.max_length and the messages' `masked`"


class NothingToWrite(PretokError):
    """The input gave nothing to train on, so there is no work worth keeping."""


def all_bad(count: int, first: str, where: str = "it") -> str:
    """The message about a source that has bad records and no good one."""
    return (
        f"{first}\nThis source would give no tokens: {where} has {plural(count, 'bad record')} and no good one. "
        "Check its `field`, `type` and `encoding`, or leave it out."
    )


class Ledger:
    def __init__(self, job: Job, files: contextlib.ExitStack) -> None:
        self.job, self.files = job, files
        self.fates: Counter[int] = Counter()
        self.text_bytes = self.trained_tokens = self.files_read = 0
        self.budget = job.config.max_tokens
        self.is_cut = False
        self.digest = ""
        self._part = 0  # within the current task
        self._source = 0
        self._before_source = self.counts()
        self._first_skipped = ""  # in the current source
        self._lines_before = 0  # in the earlier extents of the current file
        self._log: Sink | None = None

    def enter(self, task: Task, receipt: Receipt) -> dict[str, Piece]:
        """Account for the next part, and return its documents by split."""
        if (source := task.extents[0].file.source) != self._source:
            self._end_source()
            self._source = source
        pieces = {split: Piece.of(block) for split, block in receipt.blocks.items()}
        fates, text_bytes, rows = receipt.fates, receipt.text_bytes, sum(receipt.fates.values())
        trained_tokens = receipt.trained_tokens
        if self.budget is not None and "train" in pieces:
            self.is_cut = pieces["train"].tokens >= self.budget
            if self.is_cut:
                assert receipt.rows
                row_fates = np.frombuffer(receipt.rows[0], np.uint16)
                sizes, trained = (np.frombuffer(column, np.uint32) for column in receipt.rows[1:])
                rows = self._rows_within_budget(pieces["train"], row_fates)
                fates, text_bytes = tally(row_fates[:rows]), int(sizes[:rows].sum())
                trained_tokens = int(trained[:rows].sum())
                counts = {split: np.count_nonzero(row_fates[:rows] & int(Fate[split.upper()])) for split in pieces}
                pieces = {
                    split: self._head(piece, int(counts[split])) for split, piece in pieces.items() if counts[split]
                }
            else:
                self.budget -= pieces["train"].tokens
        for skipped in self.job.work.skipped_records(Part(task.key, self._part)) if receipt.has_skipped else ():
            if places := skipped.places[: bisect.bisect_left(skipped.rows, rows)]:
                self._skip(task, skipped, places)
        self._part = 0 if receipt.last else self._part + 1
        if receipt.failure and not self.is_cut:
            raise PretokError(self._describe(task, receipt.failure))
        self.fates.update(fates)
        self.text_bytes += text_bytes
        self.trained_tokens += trained_tokens
        self.digest = chain(self.digest, receipt.digest)
        if receipt.last or self.is_cut:
            self.files_read += sum(extent.start == 0 for extent in task.extents)
            self._lines_before = 0 if task.extents[-1].stop is None else self._lines_before + receipt.lines
        return pieces

    def _rows_within_budget(self, train: Piece, fates: np.ndarray) -> int:
        """The cut falls before the first document that does not fit, or just after one that fills the budget."""
        rows = np.flatnonzero(fates & int(Fate.TRAIN))
        if train.tokens == self.budget:
            return int(rows[-1]) + 1
        offsets = train.offsets(self.job.work)
        fitting = int(offsets.searchsorted(self.budget or 0, "right")) - 1
        return int(rows[fitting - 1] + 1 if offsets[fitting] == self.budget else rows[fitting])

    def _head(self, piece: Piece, documents: int) -> Piece:
        if documents == piece.last:
            return piece
        return Piece(piece.whole, 0, documents, int(piece.offsets(self.job.work)[documents]))

    def _describe(self, task: Task, problem: Problem) -> str:
        place = f", {problem.unit} {self._lines_before + problem.place}" if problem.place else ""
        return f"{task.extents[problem.extent].file.name}{place}: {problem.cause}"

    def _skip(self, task: Task, skipped: Skipped, places: list[int]) -> None:
        if not self._first_skipped:
            self._first_skipped = self._describe(
                task, Problem(skipped.extent, skipped.cause, places[0], skipped.unit)
            )
        if self.job.config.on_error == "fail":  # An earlier run skipped it.
            raise PretokError(self._first_skipped)
        self._log = self._log or self.files.enter_context(self.job.output.create(SKIPPED))
        start = f'{{"file": {json.dumps(task.extents[skipped.extent].file.name)}, "{skipped.unit}": '
        end = f', "cause": {json.dumps(skipped.cause)}}}\n'
        self._log.write("".join(f"{start}{self._lines_before + place}{end}" for place in places).encode())

    def _end_source(self) -> None:
        """A source that has bad records and no good one has a wrong config."""
        before, now = self._before_source, self.counts()
        if now["bad"] > before["bad"] and all(now[good] == before[good] for good in ("written", "untrained")):
            kind = PretokError if now["written"] else NothingToWrite
            raise kind(all_bad(now["bad"] - before["bad"], self._first_skipped))
        self._before_source, self._first_skipped = now, ""

    @property
    def logs(self) -> list[Stored]:
        return [Stored.of(SKIPPED, self._log)] if self._log else []

    def counts(self) -> dict[str, int]:
        def having(bits: int) -> int:
            return sum(count for fate, count in self.fates.items() if fate & bits)

        named = {fate.name.lower(): having(fate) for fate in Fate if fate >= Fate.EMPTY}
        written = having(Fate.TRAIN | Fate.VALIDATION)
        sizes = {"text_bytes": self.text_bytes}
        sizes |= {"trained_tokens": self.trained_tokens} if self.job.plan.loss_mask else {}
        return {"read": self.fates.total(), "written": written, **named, **sizes}

    def finish(self) -> None:
        """Refuse an input that gave nothing to train on."""
        counts = self.counts()
        if not counts["written"] and self.is_cut:
            raise NothingToWrite("no tokens: the first document is longer than max_tokens")
        self._end_source()
        if not counts["written"] and counts["untrained"]:
            raise NothingToWrite(NOTHING_TRAINED)
        if not counts["written"]:
            raise NothingToWrite("no tokens: of {read} records, {empty} are empty".format(**counts))
