"""The driver: hands out tasks, takes their parts in order, and has them assembled."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from pretok.errors import PretokError
from pretok.executors.scheduler import Scheduler
from pretok.pipeline.counting.ledger import Ledger
from pretok.pipeline.encode import encode_task, parts
from pretok.pipeline.job import Job
from pretok.pipeline.progress import Progress
from pretok.pipeline.shuffle import Shuffler
from pretok.pipeline.work import names
from pretok.pipeline.work.pieces import Piece
from pretok.pipeline.work.receipts import Receipt
from pretok.pipeline.writing.assemble import Assembler, EarlierShards
from pretok.shards.manifest import Split
from pretok.sources.tasks import Task

MOST_AHEAD = 50_000  # tasks that may finish while an earlier one still runs
TOKENS_PER_BYTE = 1.0  # as stored; a high guess, until a source's first receipt tells
POLL_SECONDS = {True: 0.1, False: 1.0}  # between looks at a running task, by whether it runs on this machine


class _Queue:
    """Tasks whose parts are taken in order. Those of a weighted source start only as they seem to be needed."""

    def __init__(self, tasks: Iterator[Task], share: int | None) -> None:
        self.tasks, self.share = tasks, share
        self.started: deque[_Started] = deque()
        self.running: set[_Started] = set()
        self.is_exhausted = False
        self.stored, self.tokens = 0.0, 0  # of the receipts so far, taken or not

    @property
    def wants_more(self) -> bool:
        if self.is_exhausted or self.share is None:
            return not self.is_exhausted
        coming = sum(max(each.left, 0) for each in self.running)
        return self.tokens + coming * (self.tokens / self.stored if self.stored else TOKENS_PER_BYTE) < self.share


class _Started:
    """A task, and those of its receipts that have not been taken yet."""

    def __init__(self, task: Task, queue: _Queue, progress: Progress) -> None:
        self.task, self.queue, self.progress = task, queue, progress
        self.receipts: deque[Receipt] = deque()
        self.seen, self.ended, self.polled = 0, False, time.monotonic()
        self.left: float = sum(extent.size for extent in task.extents)
        self.unfinished = 0.0, 0  # the input's bytes and the tokens of the part that is being made

    def extend(self, receipts: Iterable[Receipt], earlier: bool = False) -> None:
        for receipt in receipts:
            self.receipts.append(receipt)
            self.seen, self.ended, self.unfinished = self.seen + 1, receipt.last, (0.0, 0)
            self.left -= receipt.stored
            self.queue.stored += receipt.stored
            self.queue.tokens += receipt.train_tokens
            self.progress.add(receipt.stored, receipt.tokens, earlier)
        if self.ended:
            self.queue.running.discard(self)

    def end(self, receipts: list[Receipt]) -> None:
        self.extend(() if self.ended else receipts[self.seen :])


def ordered_parts(
    job: Job, tasks: list[Iterator[Task]], scheduler: Scheduler, progress: Progress, is_cut: Callable[[], bool]
) -> Iterator[tuple[Task, Receipt]]:
    """Each queue's parts, up to the one after which `is_cut`."""
    queues = deque(_Queue(each, job.shares[n] if job.plan.is_weighted else None) for n, each in enumerate(tasks))
    is_local, threads, looked = scheduler.executor.is_local, 1, 0.0
    for name in (names.THREADS, *map(names.full, range(len(tasks)))):
        job.work.remove(name)

    def look_in_on_long_tasks() -> None:
        nonlocal threads
        running = [each for queue in queues for each in queue.running]
        for each in (each for each in running if time.monotonic() - each.polled > POLL_SECONDS[is_local]):
            each.polled = time.monotonic()
            each.extend(job.work.receipts(each.task, each.seen))
            so_far = job.work.load(names.Part(each.task.key, each.seen).progress, tuple[float, int])
            each.unfinished = so_far or (0.0, 0)
        progress.unfinished = [each.unfinished for each in running]
        cores = scheduler.executor.workers // len(running) if running else 1
        if is_local and cores > threads and not any(queue.wants_more for queue in queues):
            job.work.save(names.THREADS, threads := cores)

    def start(queue: _Queue) -> None:
        nonlocal looked
        if not (task := next(queue.tasks, None)):
            queue.is_exhausted, looked = True, 0.0
            return
        queue.started.append(new := _Started(task, queue, progress))
        new.extend(job.work.receipts(task), earlier=True)
        if not new.ended and not task.stays_here:
            queue.running.add(new)
            scheduler.submit(task, new.end, encode_task, task)

    def parts_of(queue: _Queue) -> Iterator[tuple[Task, Receipt]]:
        nonlocal looked
        while queue.started or not queue.is_exhausted:
            if time.monotonic() - looked > POLL_SECONDS[is_local] / 4:
                looked = time.monotonic()
                look_in_on_long_tasks()
            if not queue.started:
                start(queue)
                continue
            head, has_room = queue.started[0], scheduler.has_room and len(queue.started) < MOST_AHEAD
            if (
                has_room
                and not head.ended
                and (wanting := next((each for each in queues if each.wants_more), None))
            ):
                start(wanting)
            elif head.receipts:
                yield head.task, head.receipts.popleft()
            elif head.ended:
                queue.started.popleft()
            elif head.task.stays_here:
                for receipt in parts(job, head.task):
                    head.extend([receipt])
                    yield head.task, head.receipts.popleft()
            else:
                scheduler.wait()

    while queues:
        for task, receipt in parts_of(queues[0]):
            yield task, receipt
            if is_cut():
                job.work.save(names.full(task.source), True)
                break
        queues.popleft()


def drive(
    job: Job,
    tasks: list[Iterator[Task]],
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
    tasks: list[Iterator[Task]],
    scheduler: Scheduler,
    progress: Progress,
    ledger: Ledger,
    assemblers: dict[str, Assembler],
) -> None:
    shufflers: dict[tuple[str, str | None], Shuffler] = {}  # by split, and by source where shards are

    def add(piece: Piece, split: str, source: str | None = None) -> None:
        if not job.config.shuffle:
            assemblers[split].add(piece, source)
            return
        if (split, source) not in shufflers:
            name = split if source is None else f"{split}{len(shufflers)}"
            shufflers[split, source] = Shuffler(scheduler, job.work, name)
        shufflers[split, source].add(piece)

    def stop_encoding() -> None:
        scheduler.abandon()
        for assembler in assemblers.values():
            assembler.submit_again()

    for task, receipt in ordered_parts(job, tasks, scheduler, progress, lambda: ledger.current.is_cut):
        try:
            pieces = ledger.enter(task, receipt)
        except PretokError:  # The shards before a bad record are finished all the same.
            stop_encoding()
            for assembler in assemblers.values():
                assembler.cancel_streams(full_ones_too=False)
            scheduler.drain()
            raise
        for split, piece in pieces.items():
            add(piece, split, job.label_of(task.extents[0].file) if job.divides_by_source(split) else None)
    if ledger.current.is_cut and not job.plan.is_weighted:
        stop_encoding()
    for piece in ledger.finish():
        add(piece, "train")
    progress.enter_phase("shuffling" if shufflers else "writing shards")
    for (split, source), shuffler in shufflers.items():
        for piece in shuffler.finish():
            assemblers[split].add(piece, source)
    for assembler in assemblers.values():
        assembler.flush()
    scheduler.drain()
