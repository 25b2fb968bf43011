"""Goes through receipts in the input's order: counts records, reports bad ones, and cuts at max_tokens."""

import contextlib
import json
from collections import Counter

import numpy as np

from pretok.errors import PretokError
from pretok.manifest import SKIPPED, Stored
from pretok.pipeline.job import Fate, Job
from pretok.pipeline.packing import Piece
from pretok.pipeline.parts import Problem, Receipt, tally
from pretok.sinks import Sink
from pretok.sources.tasks import Task
from pretok.storage import checksum


class NothingToWrite(PretokError):
    """The whole input gave nothing to train on, so there is no work worth keeping."""


def chain(digest: str, part_digest: str) -> str:
    return checksum((digest + part_digest).encode())


class Ledger:
    def __init__(self, job: Job, files: contextlib.ExitStack) -> None:
        self.job, self.files = job, files
        self.fates: Counter[int] = Counter()
        self.text_bytes = self.files_read = 0
        self.budget = job.config.max_tokens
        self.is_cut = False
        self.digest = self.first_skipped = ""
        self._lines_before = 0  # in the earlier spans of the current file
        self._log: Sink | None = None

    def enter(self, task: Task, receipt: Receipt) -> dict[str, Piece]:
        """Account for the next part, and return its documents by split."""
        pieces = {split: Piece.of(block) for split, block in receipt.blocks.items()}
        fates, text_bytes, skipped = receipt.fates, receipt.text_bytes, receipt.skipped
        if self.budget is not None and "train" in pieces:
            self.is_cut = pieces["train"].tokens >= self.budget
            if self.is_cut:
                assert receipt.rows
                row_fates, sizes = (
                    np.frombuffer(receipt.rows[0], np.uint8),
                    np.frombuffer(receipt.rows[1], np.uint32),
                )
                rows = self._rows_within_budget(pieces["train"], row_fates)
                fates, text_bytes = tally(row_fates[:rows]), int(sizes[:rows].sum())
                skipped = [problem for problem in skipped if problem.row < rows]
                counts = {split: np.count_nonzero(row_fates[:rows] & int(Fate[split.upper()])) for split in pieces}
                pieces = {
                    split: self._head(piece, int(counts[split])) for split, piece in pieces.items() if counts[split]
                }
            else:
                self.budget -= pieces["train"].tokens
        for problem in skipped:
            self._skip(task, problem)
        if receipt.failure and not self.is_cut:
            raise PretokError(self._describe(task, receipt.failure))
        self.fates.update(fates)
        self.text_bytes += text_bytes
        self.digest = chain(self.digest, receipt.digest)
        if receipt.last or self.is_cut:
            self.files_read += sum(span.start == 0 for span in task.spans)
            self._lines_before = 0 if task.spans[-1].stop is None else self._lines_before + receipt.lines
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
        return f"{task.spans[problem.span].file.name}{place}: {problem.cause}"

    def _skip(self, task: Task, problem: Problem) -> None:
        if self.job.config.on_error == "fail":  # An earlier run skipped it.
            raise PretokError(self._describe(task, problem))
        if not self._log:
            self._log = self.files.enter_context(self.job.output.create(SKIPPED))
            self.first_skipped = self._describe(task, problem)
        place = {problem.unit: self._lines_before + (problem.place or 0)}
        entry = {"file": task.spans[problem.span].file.name, **place, "cause": problem.cause}
        self._log.write(json.dumps(entry).encode() + b"\n")

    @property
    def logs(self) -> list[Stored]:
        return [Stored.of(SKIPPED, self._log)] if self._log else []

    def counts(self) -> dict[str, int]:
        def having(bits: int) -> int:
            return sum(count for fate, count in self.fates.items() if fate & bits)

        named = {fate.name.lower(): having(fate) for fate in Fate if fate >= Fate.EMPTY}
        written = having(Fate.TRAIN | Fate.VALIDATION)
        return {"read": self.fates.total(), "written": written, **named, "text_bytes": self.text_bytes}

    def check_not_empty(self) -> None:
        counts = self.counts()
        if not counts["written"] and self.is_cut:
            raise NothingToWrite("no tokens: the first document is longer than max_tokens")
        if not counts["written"]:
            example = f"\nThe first bad one: {self.first_skipped}" if self.first_skipped else ""
            raise NothingToWrite(
                "no tokens: of {read} records, {empty} are empty and {bad} bad".format(**counts) + example
            )
        if counts["untrained"] == counts["written"]:
            raise NothingToWrite(
                "no token is trained: check chat.train_on, chat.max_length and the messages' `masked`"
            )
