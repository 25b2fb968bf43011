"""Worker processes on this machine.

The driver starts one parent process, which only imports modules and loads the job. Workers are forked from that
parent, and talk to the driver over sockets. Unlike multiprocessing, this does not need a caller that is safe to
fork or an importable `__main__`, so it works from a plain script or a notebook.

Each worker has two lanes, which are a socket and a thread each. One is for calls that compute and one for calls
that wait, so the worker goes on encoding while a shard waits for the disk or the network.
"""

import contextlib
import importlib
import os
import pickle
import queue
import signal
import socket
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from pretok import interpreters
from pretok.executors import worker as workers_side
from pretok.executors.scheduler import ATTEMPTS, Executor, WorkerDied, waits

# There is a worker for each core, so libraries need no threads of their own. Threads also make forking unsafe.
ONE_THREAD = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
LANES = COMPUTING, WAITING = range(2)


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # whatever default timeout the caller's program has set
    return pair


class _Fork:
    """The workers' parent, forked from this process. It has the methods of `subprocess.Popen` that we use."""

    def __init__(self, ours: socket.socket, theirs: socket.socket, preload: tuple[str, ...]) -> None:
        os.environ.update(ONE_THREAD)
        for module in preload:
            importlib.import_module(module)
        self.pid = os.fork()
        self.returncode: int | None = None
        if not self.pid:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            ours.close()
            os.dup2(theirs.fileno(), 0)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            workers_side.or_die(workers_side.serve)

    def poll(self, options: int = os.WNOHANG) -> int | None:
        with contextlib.suppress(ChildProcessError):
            if self.returncode is None and (ended := os.waitpid(self.pid, options))[0]:
                self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self) -> None:
        self.poll(0)

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


class _Parent:
    """The process that forks and ends workers. If it dies, they die too."""

    def __init__(self, preload: tuple[str, ...], may_fork: bool = False) -> None:
        self.channel, theirs = _socket_pair()
        self.has_answered, self.job = False, b""
        with theirs:
            self.process: _Fork | subprocess.Popen[bytes] = (
                _Fork(self.channel, theirs, preload)
                if may_fork
                else subprocess.Popen(
                    interpreters.command("pretok.executors.worker", "serve", *preload),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,  # Keep what libraries print out of the command's results.
                    env=os.environ | ONE_THREAD,
                    start_new_session=True,  # Ctrl-C is for the driver alone.
                )
            )

    def give(self, job: bytes) -> None:
        """Have the parent load a job, unless it has done so. A failure shows at the next request."""
        if job is not self.job:
            self.job, (ours, theirs) = job, _socket_pair()
            with contextlib.suppress(OSError):
                with ours:
                    with theirs:
                        socket.send_fds(self.channel, [b"0"], [theirs.fileno()])
                    ours.sendall(job)
                self.channel.recv(32)

    def ask(self, pid: int, lanes: list[int]) -> int | None:
        """Ask the parent to start or end a worker, as `worker.serve` describes. None if the parent is gone."""
        try:
            socket.send_fds(self.channel, [b"%d" % pid], lanes)
            answer, self.has_answered = int(self.channel.recv(32)), True
            return answer
        except OSError, ValueError:
            self.has_answered = True  # It is ending by itself, and a kill would hide its exit code.
            self.end()
            return None

    def stop_importing(self) -> None:
        if not self.has_answered:
            self.process.kill()

    def end(self) -> None:
        self.stop_importing()
        with contextlib.suppress(OSError), self.channel:
            self.channel.shutdown(socket.SHUT_RDWR)  # A process that the caller has forked may hold a copy.
        self.process.wait()


class _Worker:
    def __init__(self, parent: _Parent, job: bytes) -> None:
        self.parent, self.code = parent, 0
        parent.give(job)
        (first, theirs), (second, also_theirs) = _socket_pair(), _socket_pair()
        with first, second:
            with theirs, also_theirs:
                self.pid = parent.ask(0, [theirs.fileno(), also_theirs.fileno()])
            self.lanes = [first.makefile("rwb"), second.makefile("rwb")]

    def call(self, lane: int, request: bytes) -> Any:
        self.lanes[lane].write(request)
        self.lanes[lane].flush()
        return pickle.load(self.lanes[lane])

    def end(self) -> int:
        """End the worker. Returns its exit code, or its parent's if the parent died first."""
        if pid := self.pid:
            self.pid, self.code = None, self.parent.ask(pid, []) or 0
        for lane in self.lanes:
            with contextlib.suppress(OSError, ValueError):
                lane.close()
        return self.code or self.parent.process.returncode or 0


class Processes(Executor):
    """Each lane of each worker has a thread here, which sends it calls and replaces the worker if it dies."""

    is_local = True

    def __init__(self, workers: int, preload: tuple[str, ...] = (), may_fork: bool = False) -> None:
        """The modules of `preload` are imported before workers are forked.

        `may_fork` promises that this process is pretok's own and has no threads. The parent is then forked from it,
        which is faster than starting Python again.
        """
        self.workers, self._preload, self._job = workers, preload, b""
        self._lock = threading.Lock()  # for the parent and the workers
        self._parent = _Parent(preload, may_fork)  # A new interpreter imports while the driver plans.
        self._alive: dict[int, _Worker] = {}
        self._calls = [queue.SimpleQueue[tuple[Future[Any], bytes] | None]() for _ in LANES]
        self._threads: list[list[threading.Thread]] = [[] for _ in LANES]
        self._open: list[set[Future[Any]]] = [set() for _ in LANES]

    def start(self, job: Any) -> None:
        if self._alive:  # They have loaded another job.
            self.abandon()
        self._job = pickle.dumps(job)

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        lane = WAITING if waits(function) else COMPUTING
        self._open[lane].add(future)
        self._calls[lane].put((future, pickle.dumps((function, arguments))))
        if len(threads := self._threads[lane]) < min(self.workers, len(self._open[lane])):
            threads.append(threading.Thread(target=self._attend, args=(len(threads), lane), daemon=True))
            threads[-1].start()
        return future

    def _worker(self, number: int) -> _Worker:
        if number not in self._alive:
            if self._parent.process.poll() is not None:
                self._parent.end()
                self._parent = _Parent(self._preload)
            self._alive[number] = _Worker(self._parent, self._job)
        return self._alive[number]

    def _attend(self, number: int, lane: int) -> None:
        for future, request in iter(self._calls[lane].get, None):
            result, error, worker = None, None, None
            # Both lanes fail when a worker dies. The waiting one gets more tries, so the error names the other.
            for _ in range(ATTEMPTS * (2 if lane == WAITING else 1)):
                try:
                    with self._lock:
                        if future not in self._open[lane]:
                            break
                        worker = self._worker(number)
                    result, error = worker.call(lane, request)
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
        self._open = [set() for _ in LANES]
        self._parent.stop_importing()  # A thread that waits for it holds the lock.
        with self._lock:
            self._parent.end()
            while self._alive:
                self._alive.popitem()[1].end()

    def close(self) -> None:
        self.abandon()
        for calls, threads in zip(self._calls, self._threads, strict=True):
            for _ in threads:
                calls.put(None)
            for thread in threads:
                thread.join()
