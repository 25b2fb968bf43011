"""Worker processes on this machine.

They are new interpreters that talk over sockets. Unlike multiprocessing's, they need neither fork
nor an importable `__main__`, so a plain script or a notebook can start them. Each has two lanes,
so that it goes on encoding while a shard waits for the disk or the network.
"""

import contextlib
import gc
import itertools
import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from pretok.errors import PretokError
from pretok.pipeline.scheduler import ATTEMPTS, Executor, Result, WorkerDied

# One process for each core: the libraries within need no threads of their own.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
BOOT = "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; import pretok.pipeline.workers as w; w.serve(*{})"
EARLY_WORKERS = 2  # They import while the driver plans. The rest start when there is work for them.
LANES = COMPUTING, WAITING = range(2)
Outcome = tuple[Any, BaseException | None]


class _Worker:
    def __init__(self) -> None:
        pairs = [socket.socketpair() for _ in LANES]
        for end in itertools.chain(*pairs):
            end.setblocking(True)  # whatever default timeout the caller's program has set
        theirs = [end.fileno() for _, end in pairs]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", BOOT.format(theirs), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=2,  # Whatever a library prints is no result.
            pass_fds=theirs,
            env=os.environ | ONE_THREAD,
            start_new_session=True,  # Ctrl-C is for the driver alone.
        )
        self.lanes: list[Any] = []
        for ours, end in pairs:
            with ours, end:
                self.lanes.append(ours.makefile("rwb"))
        self.unsent = threading.Lock()  # The lane that takes it sends the job.

    def call(self, lane: int, job: bytes, request: bytes) -> Outcome:
        assert self.process.stdin
        if self.unsent.acquire(blocking=False):
            self.process.stdin.write(job)
            self.process.stdin.flush()
        self.lanes[lane].write(request)
        self.lanes[lane].flush()
        outcome: Outcome = pickle.load(self.lanes[lane])
        return outcome

    def end(self) -> int:
        self.process.kill()
        for pipe in filter(None, (self.process.stdin, *self.lanes)):
            with contextlib.suppress(OSError, ValueError):
                pipe.close()
        return self.process.wait()


class Processes(Executor):
    """A thread for each lane of each worker hands it calls, and replaces the worker if it dies."""

    def __init__(self, workers: int) -> None:
        self.workers, self._job = workers, b""
        self._lock = threading.Lock()
        self._alive = {number: _Worker() for number in range(min(workers, EARLY_WORKERS))}
        self._calls = [queue.SimpleQueue[tuple[Future[Any], bytes] | None]() for _ in LANES]
        self._threads: list[list[threading.Thread]] = [[] for _ in LANES]
        self._open: list[set[Future[Any]]] = [set() for _ in LANES]

    def start(self, job: Any) -> None:
        self._job = pickle.dumps(job)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        lane = WAITING if hasattr(function, "mostly_waits") else COMPUTING
        self._open[lane].add(future)
        self._calls[lane].put((future, pickle.dumps((function, arguments))))
        if len(threads := self._threads[lane]) < min(self.workers, len(self._open[lane])):
            threads.append(threading.Thread(target=self._attend, args=(len(threads), lane), daemon=True))
            threads[-1].start()
        return future

    def _attend(self, number: int, lane: int) -> None:
        for future, request in iter(self._calls[lane].get, None):
            result, error, worker = None, None, None
            # A call that waits outlasts one that keeps killing their worker, so that the error names the right one.
            for _ in range(ATTEMPTS * (2 if lane == WAITING else 1)):
                try:
                    with self._lock:
                        if future not in self._open[lane]:
                            break
                        worker = self._alive[number] = self._alive.get(number) or _Worker()
                    result, error = worker.call(lane, self._job, request)
                    break
                except Exception as failure:  # Whatever went wrong, the future must end.
                    with self._lock:
                        if worker and self._alive.get(number) is worker:
                            del self._alive[number]
                    code = worker.end() if worker else 0
                    error = WorkerDied(f"signal {-code}" if code < 0 else f"exit code {code}" if code else failure)
            self._open[lane].discard(future)
            future.set_exception(error) if error else future.set_result(result)

    def abandon(self) -> None:
        with self._lock:
            doomed, self._alive, self._open = list(self._alive.values()), {}, [set() for _ in LANES]
        for worker in doomed:
            worker.process.kill()
        for worker in doomed:
            worker.end()

    def close(self) -> None:
        self.abandon()
        for calls, threads in zip(self._calls, self._threads, strict=True):
            for _ in threads:
                calls.put(None)
            for thread in threads:
                thread.join()


def serve(computing: int, waiting: int) -> None:
    """A worker's life: take the job, then answer calls until the driver is gone."""
    import pretok.pipeline.parts  # noqa: F401

    gc.freeze()  # Collecting among what imports make is a tenth of their time, and finds nothing.
    gc.enable()

    def or_die(action: Callable[..., object], *arguments: Any) -> None:
        try:
            action(*arguments)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            pass
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def work() -> None:
        job = pickle.load(sys.stdin.buffer)
        # Stdin closes when the driver ends, however it does. So does this worker, even in mid-call.
        threading.Thread(target=or_die, args=(sys.stdin.buffer.read,)).start()
        threading.Thread(target=or_die, args=(_answer, waiting, job)).start()
        _answer(computing, job)

    or_die(work)


def _answer(descriptor: int, job: Any) -> None:
    with open(descriptor, "rb") as requests, open(descriptor, "wb", closefd=False) as answers:
        while True:
            function, arguments = pickle.load(requests)
            outcome: Outcome
            try:
                outcome = function(job, *arguments), None
            except (PretokError, OSError, MemoryError) as error:
                outcome = None, error
            except Exception:
                outcome = None, RuntimeError(f"in a worker:\n{traceback.format_exc()}")
            pickle.dump(outcome, answers)
            answers.flush()
