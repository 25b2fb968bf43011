"""Worker processes on this machine.

They are new interpreters that talk over pipes. Unlike multiprocessing's, they need neither fork
nor an importable `__main__`, so a plain script or a notebook can start them.
"""

import contextlib
import gc
import os
import pickle
import queue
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
BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; from pretok.pipeline.workers import serve; serve()"
)
EARLY_WORKERS = 2  # They import while the driver plans. The rest start when there is work for them.


class _Worker:
    def __init__(self) -> None:
        self.has_job = False
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", BOOT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD,
            start_new_session=True,  # Ctrl-C is for the driver alone.
        )

    def call(self, job: bytes, request: bytes) -> tuple[Any, BaseException | None]:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.writelines([request] if self.has_job else [job, request])
        self.process.stdin.flush()
        self.has_job = True
        outcome: tuple[Any, BaseException | None] = pickle.load(self.process.stdout)
        return outcome

    def end(self) -> int:
        self.process.kill()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()
        return self.process.wait()


class Processes(Executor):
    """A thread for each worker hands it calls, and replaces it if it dies."""

    def __init__(self, workers: int) -> None:
        self.workers, self._job = workers, b""
        self._lock = threading.Lock()
        self._alive = {_Worker() for _ in range(min(workers, EARLY_WORKERS))}
        self._spare = list(self._alive)
        self._calls: queue.SimpleQueue[tuple[Future[Any], bytes] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._open: set[Future[Any]] = set()

    def start(self, job: Any) -> None:
        self._job = pickle.dumps(job)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._open.add(future)
        self._calls.put((future, pickle.dumps((function, arguments))))
        if len(self._threads) < min(self.workers, len(self._open)):
            self._threads.append(threading.Thread(target=self._attend, daemon=True))
            self._threads[-1].start()
        return future

    def _attend(self) -> None:
        worker = None
        for future, request in iter(self._calls.get, None):
            result, error = None, None
            for _ in range(ATTEMPTS):
                try:
                    with self._lock:
                        if future not in self._open:
                            break
                        if worker is None or worker not in self._alive:
                            worker = self._spare.pop() if self._spare else _Worker()
                            self._alive.add(worker)
                    result, error = worker.call(self._job, request)
                    break
                except Exception as failure:  # Whatever went wrong, the future must end.
                    with self._lock:
                        self._alive.discard(worker)
                    code = worker.end() if worker else 0
                    error = WorkerDied(f"signal {-code}" if code < 0 else f"exit code {code}" if code else failure)
            self._open.discard(future)
            future.set_exception(error) if error else future.set_result(result)

    def abandon(self) -> None:
        with self._lock:
            self._open.clear()
            doomed, self._alive, self._spare = self._alive, set(), []
        for worker in doomed:
            worker.process.kill()
        for worker in doomed:
            worker.end()

    def close(self) -> None:
        self.abandon()
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()


def serve() -> None:
    """A worker's life: take the job, then answer calls until the driver's end of the pipe closes."""
    answers, requests = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[Any]()
    os.dup2(2, 1)  # Whatever a library prints must not pass for an answer.
    import pretok.pipeline.parts  # noqa: F401

    gc.freeze()  # Collecting among what imports make is a tenth of their time, and finds nothing.
    gc.enable()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        except (EOFError, pickle.UnpicklingError):
            pass
        except BaseException:
            traceback.print_exc()
        os._exit(1)  # The driver is gone, however it ended: so is this worker, even in mid-task.

    threading.Thread(target=listen, daemon=True).start()
    job = requests.get()
    while True:
        function, arguments = requests.get()
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = function(job, *arguments), None
        except (PretokError, OSError, MemoryError) as error:
            outcome = None, error
        except Exception:
            outcome = None, RuntimeError(f"in a worker:\n{traceback.format_exc()}")
        try:
            pickle.dump(outcome, answers)
            answers.flush()
        except BrokenPipeError:
            os._exit(1)
