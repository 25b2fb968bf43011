"""Locks between processes. A lock ends with its holder, however that dies."""

import contextlib
import errno
import fcntl
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger(__name__)
NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # NFS without its lock daemon; Lustre with `noflock`
HEARTBEAT_SECONDS = 1.0
MISSED_HEARTBEATS = 15  # after which a holder counts as dead


class Locked(Exception):
    """A live process holds the lock."""


@contextlib.contextmanager
def lock(path: Path) -> Iterator[None]:
    """Hold a lock, or raise `Locked`. The file exists only while the lock is held."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        has_flock = _take(file.fileno(), path)
        try:
            with contextlib.nullcontext() if has_flock else _heartbeat(path):
                yield
        finally:
            path.unlink(missing_ok=True)


def check_is_free(path: Path) -> None:
    """Raise `Locked` if `lock` would. Writes nothing."""
    with contextlib.suppress(FileNotFoundError), open(path, "r+b") as file:
        _take(file.fileno(), path)


def _take(descriptor: int, path: Path) -> bool:
    """Raise `Locked` if there is a holder. Returns True if we now hold a flock, and False if there are none."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(descriptor), path.stat()):
            raise Locked  # Its holder has only just removed the file that we opened.
    except BlockingIOError, FileNotFoundError:
        raise Locked from None
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        _wait_for_silence(path)
        return False
    return True


def _wait_for_silence(path: Path) -> None:
    """Raise `Locked` if the file keeps changing. A process id or a time would mean nothing on another machine."""
    with contextlib.suppress(FileNotFoundError):
        if not (last := path.read_bytes()):
            return
        log.info("This filesystem has no locks. Waiting to see whether the last run still lives.")
        for _ in range(MISSED_HEARTBEATS):
            time.sleep(HEARTBEAT_SECONDS)
            if path.read_bytes() != last:
                raise Locked


@contextlib.contextmanager
def _heartbeat(path: Path) -> Iterator[None]:
    """Keep changing a file, to show that its holder lives."""
    ended = threading.Event()

    def beat() -> None:
        # NFS shows a write to other machines once the file is closed. A full disk is for the holder to report.
        with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(uuid.uuid4().bytes)

    def keep_beating() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            beat()

    beat()
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
