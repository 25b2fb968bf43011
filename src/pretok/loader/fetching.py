"""Filling batches. Remote rows are fetched by many threads at once, and ahead of need."""

import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from pretok.loader.batch import Batch
from pretok.loader.schedule import Place

Begun = tuple[Batch, list[Future[None]]]  # a batch, and the rows that are still coming
Jobs = queue.SimpleQueue[tuple[Future[None], Callable[[], Any]]]


@functools.cache
def _jobs(threads: int, pid: int) -> Jobs:
    """Unlike those of an executor, these threads do not delay the exit for rows that nobody wants."""
    jobs = Jobs()

    def do(future: Future[None], job: Callable[[], Any]) -> None:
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
        for future in ahead.popitem()[1][1]:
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
        return self._finish(self._begin(places, size))

    def step(self, step: int, steps: int, places: Callable[[int], Sequence[Place]], size: int) -> Batch:
        """The batch of a step. While steps come at a steady stride, as in a worker, ever more are begun early."""
        if not self.threads:
            return self.batch(places(step), size)
        if self._pid != os.getpid():  # The threads that were filling these are not in this process.
            self._pid, self._ahead = os.getpid(), {}
        begun = self._ahead.pop(step, None) or self._begin(places(step), size)
        if step - self._last == self._stride > 0:
            self._streak += 1
        else:
            self._stride, self._streak = step - self._last, 0
            _cancel(self._ahead)
        self._last, depth = step, min(self._streak, max(2, 2 * self.threads // size))
        for coming in range(step, steps, max(self._stride, 1))[1 : depth + 1]:
            if coming not in self._ahead:
                self._ahead[coming] = self._begin(places(coming), size)
        return self._finish(begun)

    def _begin(self, places: Sequence[Place], size: int) -> Begun:
        batch, futures = Batch.blank(size, self.seq_len), list[Future[None]]()
        for row, (rows, index) in enumerate(places):
            if self.threads:
                futures.append(Future())
                _jobs(self.threads, os.getpid()).put((futures[-1], functools.partial(rows.fill, index, batch, row)))
            else:
                rows.fill(index, batch, row)
        if (done := len(places)) < size:
            batch.inputs[done:] = batch.targets[done:] = batch.loss_mask[done:] = 0
            batch.position_ids[done:] = np.arange(self.seq_len)
        return batch, futures

    def _finish(self, begun: Begun) -> Batch:
        batch, futures = begun
        try:
            for future in futures:
                future.result()
        except BaseException:
            _cancel(self._ahead)  # They may have failed too, and another try should not meet old errors.
            raise
        return batch
