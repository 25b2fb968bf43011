"""The driver: hands out tasks, takes their parts in order, and has them assembled."""

import time
from collections import deque
from collections.abc import Iterable, Iterator

from pretok.errors import PretokError
from pretok.executors.scheduler import Scheduler
from pretok.pipeline.assemble import Assembler, EarlierShards
from pretok.pipeline.encode import encode_task, parts
from pretok.pipeline.job import Job
from pretok.pipeline.ledger import Ledger
from pretok.pipeline.progress import Progress
from pretok.pipeline.shuffle import Shuffler
from pretok.pipeline.work import names
from pretok.pipeline.work.receipts import Receipt
from pretok.shards.manifest import Split
from pretok.sources.tasks import Task

MOST_AHEAD = 50_000  # tasks that may finish while an earlier one still runs
POLL_SECONDS = {True: 0.1, False: 1.0}  # between looks at a running task, by whether it runs on this machine


class _Started:
    """A task, and those of its receipts that have not been taken yet."""

    def __init__(self, task: Task, progress: Progress) -> None:
        self.task, self.progress = task, progress
        self.receipts: deque[Receipt] = deque()
        self.seen, self.ended, self.polled = 0, False, time.monotonic()
        self.unfinished = 0.0, 0  # the input's bytes and the tokens of the part that is being made

    def extend(self, receipts: Iterable[Receipt], earlier: bool = False) -> None:
        for receipt in receipts:
            self.receipts.append(receipt)
            self.seen, self.ended, self.unfinished = self.seen + 1, receipt.last, (0.0, 0)
            self.progress.add(receipt.stored, receipt.tokens, earlier)

    def end(self, receipts: list[Receipt]) -> None:
        self.extend(() if self.ended else receipts[self.seen :])


def ordered_parts(
    job: Job, tasks: Iterator[Task], scheduler: Scheduler, progress: Progress
) -> Iterator[tuple[Task, Receipt]]:
    started: deque[_Started] = deque()
    running: set[_Started] = set()
    is_local, are_all_started, threads = scheduler.executor.is_local, False, 1
    job.work.remove(names.THREADS)

    def look_in_on_long_tasks() -> None:
        nonlocal threads
        running.difference_update([each for each in running if each.ended])
        for each in (each for each in running if time.monotonic() - each.polled > POLL_SECONDS[is_local]):
            each.polled = time.monotonic()
            each.extend(job.work.receipts(each.task, each.seen))
            each.unfinished = job.work.load(names.Part(each.task.key, each.seen).progress, tuple[float, int]) or (
                0.0,
                0,
            )
        progress.unfinished = [each.unfinished for each in running]
        if is_local and are_all_started and running and scheduler.executor.workers // len(running) > threads:
            job.work.save(names.THREADS, threads := scheduler.executor.workers // len(running))

    looked = 0.0
    while True:
        if time.monotonic() - looked > POLL_SECONDS[is_local] / 4:
            looked = time.monotonic()
            look_in_on_long_tasks()
        wanted = not started or (scheduler.has_room and len(started) < MOST_AHEAD and not started[0].ended)
        if wanted and not are_all_started:
            if not (task := next(tasks, None)):
                are_all_started, looked = True, 0.0
                continue
            started.append(new := _Started(task, progress))
            new.extend(job.work.receipts(task), earlier=True)
            if not new.ended and not task.stays_here:
                running.add(new)
                scheduler.submit(task, new.end, encode_task, task)
        elif not started:
            return
        elif (head := started[0]).receipts:
            yield head.task, head.receipts.popleft()
        elif head.ended:
            started.popleft()
        elif head.task.stays_here:
            for receipt in parts(job, head.task):
                head.extend([receipt])
                yield head.task, head.receipts.popleft()
        else:
            scheduler.wait()


def drive(
    job: Job,
    tasks: Iterator[Task],
    scheduler: Scheduler,
    progress: Progress,
    ledger: Ledger,
    earlier: dict[str, EarlierShards],
) -> dict[str, Split]:
    assemblers = {split: Assembler(job, scheduler, split, earlier.get(split)) for split in job.splits}
    try:
        _assemble(job, tasks, scheduler, progress, ledger, assemblers)
    finally:
        for assembler in assemblers.values():
            assembler.cancel_streams(full_ones_too=True)
    return {split: assembler.result() for split, assembler in assemblers.items()}


def _assemble(
    job: Job,
    tasks: Iterator[Task],
    scheduler: Scheduler,
    progress: Progress,
    ledger: Ledger,
    assemblers: dict[str, Assembler],
) -> None:
    shufflers = {split: Shuffler(scheduler, job.work, split) for split in job.splits if job.config.shuffle}

    def stop_encoding() -> None:
        scheduler.abandon()
        for assembler in assemblers.values():
            assembler.submit_again()

    for task, receipt in ordered_parts(job, tasks, scheduler, progress):
        try:
            pieces = ledger.enter(task, receipt)
        except PretokError:  # The shards before a bad record are finished all the same.
            stop_encoding()
            for assembler in assemblers.values():
                assembler.cancel_streams(full_ones_too=False)
            scheduler.drain()
            raise
        for split, piece in pieces.items():
            (shufflers or assemblers)[split].add(piece)
        if ledger.is_cut:
            stop_encoding()
            break
    ledger.finish()
    progress.enter_phase("shuffling" if shufflers else "writing shards")
    for split, shuffler in shufflers.items():
        for piece in shuffler.finish() if shuffler.documents else ():
            assemblers[split].add(piece)
    for assembler in assemblers.values():
        assembler.flush()
    scheduler.drain()
