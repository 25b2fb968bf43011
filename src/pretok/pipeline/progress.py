"""How far a run has come, on stderr."""

import logging
import sys
import time
from typing import Any

from pretok.logs import LogLines
from pretok.units import metric

log = logging.getLogger(__name__)
LINE_SECONDS = 10.0  # between plain lines


class Progress:
    """A bar on a terminal, and otherwise a line now and then. Bytes are the input's, as stored."""

    def __init__(self, total: int) -> None:
        self.total, self.phase = total, ""
        self.done = self.earlier = self.tokens = 0.0
        self.start = self.shown = time.monotonic()
        self.bar: Any = None
        if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
            from tqdm import tqdm

            self.bar = LogLines.bar = tqdm(
                total=total or None, unit="B", unit_scale=True, dynamic_ncols=True, smoothing=0
            )

    def add(self, stored: float, tokens: int, earlier: bool) -> None:
        """`earlier` work, of another run, has no part in the rate."""
        self.done, self.tokens = min(self.done + stored, self.total), self.tokens + tokens
        self.earlier += stored * earlier
        self.show()

    def enter_phase(self, phase: str) -> None:
        self.phase = f", {phase}"

    def show(self, now: bool = False) -> None:
        if not now and time.monotonic() - self.shown < (LINE_SECONDS if self.bar is None else 0.1):
            return
        self.shown, status = time.monotonic(), f"{metric(self.tokens)} tokens{self.phase}"
        if self.bar is not None:
            self.bar.n, self.bar.initial = self.done, self.earlier
            self.bar.set_postfix_str(status)
            return
        from tqdm import tqdm

        layout = "{n_fmt}B of {total_fmt}B, {rate_fmt}, {remaining} left{postfix}"
        options: dict[str, Any] = {
            "unit": "B",
            "unit_scale": True,
            "bar_format": layout,
            "initial": self.earlier,
        }
        log.info("%s", tqdm.format_meter(self.done, self.total, self.shown - self.start, postfix=status, **options))

    def close(self) -> None:
        if self.bar is not None:
            self.phase = ""
            self.show(now=True)
            self.bar.close()
            LogLines.bar = None
