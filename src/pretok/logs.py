"""Log lines, on stderr."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

log = logging.getLogger("pretok")


class LogLines(logging.Handler):
    bar: Any = None  # the progress bar, while one is shown: lines go above it

    def emit(self, record: logging.LogRecord) -> None:
        (print if self.bar is None else self.bar.write)(record.getMessage(), file=sys.stderr)


@contextlib.contextmanager
def logging_to_stderr(quiet: bool) -> Iterator[None]:
    handler, before = LogLines(), (log.level, log.propagate)
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]
