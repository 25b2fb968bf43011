"""What is slow to make and the same every time (machine code, merge tables) is kept on disk."""

import contextlib
import fcntl
import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path

import xxhash

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("PRETOK_CACHE") or shared / "pretok").expanduser()


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """The result of `make()`, made once for each key however many processes ask at the same time."""
    path = cache_folder() / f"{kind}-{xxhash.xxh3_128_hexdigest(key.encode())}"
    if (data := _read(path)) is not None:
        return data
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # A cache that cannot be written or locked only costs time.
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(open(f"{path}.lock", "ab")), fcntl.LOCK_EX)
        if (data := _read(path)) is None:
            data = make()
            try:
                path.write_bytes(seal(data))
            except OSError:
                _warn_once(path.parent)
        return data


@functools.cache
def _warn_once(folder: Path) -> None:
    log.warning("Cannot write to %s, so each process starts slowly; set PRETOK_CACHE to another folder.", folder)


def seal(data: bytes) -> bytes:
    return xxhash.xxh3_64_digest(data) + data


def unseal(sealed: bytes) -> bytes | None:
    """What was given to `seal`, or None if it has been cut short or damaged since."""
    data = sealed[8:]
    return data if xxhash.xxh3_64_digest(data) == sealed[:8] else None


def _read(path: Path) -> bytes | None:
    try:
        return unseal(path.read_bytes())
    except OSError:
        return None
