"""Keeps an executor busy, with a bounded number of calls in flight."""

import contextlib
import itertools
import queue
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from pretok.errors import PretokError

ATTEMPTS = 4  # for a call whose worker dies


class WorkerDied(Exception):
    """The worker died on every attempt at a call."""


def mostly_waits[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Marks a function that mostly waits for a disk or network, so that it may share a core with another."""
    vars(function)["mostly_waits"] = True
    return function


def waits(function: Callable[..., Any]) -> bool:
    return hasattr(function, "mostly_waits")


class Executor(ABC):
    """Runs `function(job, *arguments)` somewhere, at least once."""

    workers: int
    is_local = False  # whether all calls run on this machine

    @abstractmethod
    def start(self, job: Any) -> None:
        """Later calls are for this job. No call may be in flight."""

    @abstractmethod
    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]: ...

    @abstractmethod
    def abandon(self) -> None:
        """Stop the calls in flight. The caller must ignore their futures from now on."""

    @abstractmethod
    def close(self) -> None: ...


class Scheduler:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.tick: Callable[[], None] = lambda: None  # called after each wait
        self._running: dict[Future[Any], tuple[object, Callable[[Any], None]]] = {}
        self._own: dict[Future[Any], tuple[object, Callable[[Any], None]]] = {}
        self._finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    @property
    def has_room(self) -> bool:
        return len(self._running) < 2 * self.executor.workers

    def submit(
        self, what: object, then: Callable[[Any], None], function: Callable[..., Any], *arguments: Any
    ) -> None:
        """`what` names the call in an error. `then` gets its result during a later `wait`."""
        while not self.has_room:
            self.wait()
        future = self.executor.submit(function, *arguments)
        self._running[future] = what, then
        future.add_done_callback(self._finished.put)

    def watch(self, then: Callable[[Any], None], future: Future[Any]) -> None:
        """Like `submit`, for the driver's own work. `has_room` does not count it, and `abandon` leaves it."""
        self._own[future] = None, then
        future.add_done_callback(self._finished.put)

    def wait(self) -> None:
        """Wait up to a tenth of a second for a call to end, and pass its result to its `then`."""
        with contextlib.suppress(queue.Empty):
            future = self._finished.get(timeout=0.1)
            if call := self._running.pop(future, None) or self._own.pop(future, None):
                what, then = call
                try:
                    then(future.result())
                except WorkerDied as error:
                    raise PretokError(
                        f"a worker died {ATTEMPTS} times on {what} ({error}); if memory ran out, use fewer workers"
                    ) from None
        self.tick()

    def drain(self) -> None:
        while self._running or self._own:
            self.wait()

    def abandon(self) -> None:
        self.executor.abandon()
        self._running.clear()

    def map[Result](self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        """Each call's result, in order. An error names a call by its first argument."""
        upcoming = iter(calls)
        results: deque[list[Result]] = deque()
        while True:
            room = max(0, 4 * self.executor.workers - len(results))  # A cluster may have shrunk.
            for arguments in itertools.islice(upcoming, room):
                results.append([])
                self.submit(arguments[0], results[-1].append, function, *arguments)
            if not results:
                return
            while not results[0]:
                self.wait()
            yield results.popleft()[0]
