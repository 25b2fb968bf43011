"""A worker counts lines from its extent's start. This finds how many lines of the file come before that."""

from collections import defaultdict

from pretok.errors import PretokError
from pretok.executors.scheduler import Scheduler
from pretok.pipeline.job import Job
from pretok.pipeline.work.receipts import Receipt
from pretok.sources.files import Extent, File
from pretok.sources.tasks import Task


def count_lines(job: Job, task: Task) -> int:
    try:
        return max((batch.end for batch in job.read(task.extents[0])), default=0)
    except PretokError as error:
        raise PretokError(f"{task}: {error}") from None


class Lines:
    def __init__(self, job: Job, scheduler: Scheduler) -> None:
        self.job, self.scheduler = job, scheduler
        self._in_order = 0  # in the earlier extents of the current file
        self._known: dict[File, dict[int, int]] = defaultdict(dict)  # of drawn files: each extent's, by its start

    def add(self, task: Task, receipt: Receipt) -> None:
        """Take note of a task's last receipt."""
        file, start, stop = task.extents[-1]
        if not self.job.plan.inputs[file.source].task_bytes:
            self._in_order = 0 if stop is None else self._in_order + receipt.lines
        elif stop is not None and receipt.lines_before is None:
            self._known[file][start] = receipt.lines

    def before(self, task: Task, receipt: Receipt) -> int:
        """A weighted source skips most extents, so those before this one may have to be read now."""
        file, start, _ = task.extents[0]
        if not (step := self.job.plan.inputs[file.source].task_bytes):
            return self._in_order
        if receipt.lines_before is not None:
            return receipt.lines_before
        known, starts = self._known[file], range(0, start, step)
        skipped = [at for at in starts if at not in known]
        calls = ((Task((Extent(file, at, at + step),)),) for at in skipped)
        known.update(zip(skipped, self.scheduler.map(count_lines, calls), strict=True))
        return sum(map(known.__getitem__, starts))
