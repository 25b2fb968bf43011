"""What runs in local workers, and in the interpreter that they are forked from."""

import contextlib
import gc
import importlib
import os
import pickle
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from typing import Any, BinaryIO

from pretok.errors import PretokError


def serve(*preload: str) -> None:
    """Answer the driver's requests, which come on stdin.

    There are three kinds:

    - One socket: load the job from it.
    - Two sockets: fork a worker with these as its lanes, and answer with its process id.
    - A process id: end that worker, and answer with its exit code.

    Stdin closes when the driver ends, even if it is killed. All workers are then ended, even in mid-call.
    """
    for module in preload:
        importlib.import_module(module)
    gc.freeze()  # Imports leave no garbage, and looking for it would add a tenth to their time.
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # The caller's program may ignore it, and so lose exit codes.
    driver, alive, (lifeline, held) = socket.socket(fileno=0), set(), os.pipe()
    job = None
    with contextlib.suppress(ConnectionError):
        while (request := socket.recv_fds(driver, 32, 2))[0]:
            if len(lanes := request[1]) == 1:
                job, answer = _load(lanes[0]), 0
            elif lanes:
                if not (answer := os.fork()):
                    os.close(held)
                    os.dup2(lifeline, 0)
                    or_die(_work, job, *lanes)
                alive.add(answer)
                for lane in lanes:
                    os.close(lane)
            else:
                alive.remove(pid := int(request[0]))
                answer = _end({pid})[0]
            driver.sendall(b"%d" % answer)
    _end(alive)
    os._exit(0)


def _load(descriptor: int) -> Any:
    """Load the job and its tables before any worker is forked, so that all workers share that memory."""
    with open(descriptor, "rb") as file:
        job = pickle.loads(file.read())
    if hasattr(job, "preload"):
        job.preload()
    gc.freeze()
    return job


def _end(pids: set[int]) -> list[int]:
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


def or_die(action: Callable[..., object], *arguments: Any) -> None:
    try:
        action(*arguments)
    except EOFError, ConnectionError, pickle.UnpicklingError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _work(job: Any, computing: int, waiting: int) -> None:
    """A worker's life: answer calls for as long as its parent lives."""
    threading.Thread(target=or_die, args=(os.read, 0, 1)).start()
    # The lanes stay open until the process exits. Otherwise the driver would kill it before it prints a traceback.
    with open(computing, "rb", closefd=False) as first, open(waiting, "rb", closefd=False) as second:
        threading.Thread(target=or_die, args=(_answer, second, job)).start()
        or_die(_answer, first, job)


def _answer(requests: BinaryIO, job: Any) -> None:
    with open(requests.fileno(), "wb", closefd=False) as answers:
        while True:
            function, arguments = pickle.load(requests)
            outcome: tuple[Any, BaseException | None]
            try:
                outcome = function(job, *arguments), None
            except (PretokError, OSError, MemoryError) as error:
                outcome = None, error
            except Exception:
                outcome = None, RuntimeError(f"in a worker:\n{traceback.format_exc()}")
            pickle.dump(outcome, answers)
            answers.flush()
