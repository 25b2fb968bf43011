"""Reading batches. Remote rows are fetched by many threads at once, and ahead of need."""

import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from pretok.loader.batch import Batch, Row, collate
from pretok.loader.schedule import Place

Begun = list[Future[Row]]  # the rows of a batch
Jobs = queue.SimpleQueue[tuple[Future[Row], Callable[[], Row]]]


@functools.cache
def _jobs(threads: int, pid: int) -> Jobs:
    """Unlike those of an executor, these threads do not delay the exit for rows that nobody wants."""
    jobs = Jobs()

    def do(future: Future[Row], job: Callable[[], Row]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)

    def work() -> None:
        while True:
            do(*jobs.get())

    for _ in range(threads):
        threading.Thread(target=work, name="pretok-loader", daemon=True).start()
    return jobs


def _cancel(ahead: dict[int, Begun]) -> None:
    while ahead:
        for future in ahead.popitem()[1]:
            future.cancel()


class Fetcher:
    """With no threads, rows are read when they are asked for, which is quickest on a local disk."""

    def __init__(self, seq_len: int, threads: int) -> None:
        self.seq_len, self.threads, self._pid = seq_len, threads, os.getpid()
        self._ahead: dict[int, Begun] = {}
        self._last, self._stride, self._streak = -1, 1, 0
        weakref.finalize(self, _cancel, self._ahead)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fetcher, (self.seq_len, self.threads)

    def batch(self, places: Sequence[Place], size: int) -> Batch:
        """These rows, and then rows of padding."""
        if self.threads:
            return collate(self._finish(self._begin(places)), size, self.seq_len)
        # One by one, because a row keeps its shard mapped.
        return collate((rows.read(index) for rows, index in places), size, self.seq_len)

    def step(self, step: int, steps: int, places: Callable[[int], Sequence[Place]], size: int) -> Batch:
        """The batch of a step. While steps come at a steady stride, as in a worker, ever more are begun early."""
        if not self.threads:
            return self.batch(places(step), size)
        if self._pid != os.getpid():  # The threads that were filling these are not in this process.
            self._pid, self._ahead = os.getpid(), {}
        begun = self._ahead.pop(step, None) or self._begin(places(step))
        if step - self._last == self._stride > 0:
            self._streak += 1
        else:
            self._stride, self._streak = step - self._last, 0
            _cancel(self._ahead)
        self._last, depth = step, min(self._streak, max(2, 2 * self.threads // size))
        for coming in range(step, steps, max(self._stride, 1))[1 : depth + 1]:
            if coming not in self._ahead:
                self._ahead[coming] = self._begin(places(coming))
        return collate(self._finish(begun), size, self.seq_len)

    def _begin(self, places: Sequence[Place]) -> Begun:
        begun = [Future[Row]() for _ in places]
        for future, (rows, index) in zip(begun, places, strict=True):
            _jobs(self.threads, os.getpid()).put((future, functools.partial(rows.read, index)))
        return begun

    def _finish(self, begun: Begun) -> list[Row]:
        try:
            return [future.result() for future in begun]
        except BaseException:
            _cancel(self._ahead)  # They may have failed too, and another try should not meet old errors.
            raise
