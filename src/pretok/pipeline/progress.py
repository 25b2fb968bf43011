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
    """A bar on a terminal, and otherwise a line now and then.

    It counts the input's bytes as they are stored or, if `max_tokens` is set, the tokens up to that.
    """

    def __init__(self, stored: int, max_tokens: int | None) -> None:
        self.total, self.counts_tokens = max_tokens or stored, bool(max_tokens)
        self.unit, self.phase = " tokens" if max_tokens else "B", ""
        self.done = self.earlier = self.tokens = 0.0
        self.unfinished: list[tuple[float, int]] = []  # the bytes and tokens of parts that are being made
        self.start = self.shown = time.monotonic()
        self.bar: Any = None
        if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
            from tqdm import tqdm

            self.bar = LogLines.bar = tqdm(
                total=self.total or None, unit=self.unit, unit_scale=True, dynamic_ncols=True, smoothing=0
            )

    def add(self, stored: float, tokens: int, earlier: bool) -> None:
        """`earlier` work, of another run, has no part in the rate."""
        amount = tokens if self.counts_tokens else stored
        self.done, self.tokens, self.earlier = (
            self.done + amount,
            self.tokens + tokens,
            self.earlier + amount * earlier,
        )
        self.show()

    def enter_phase(self, phase: str) -> None:
        self.phase, self.unfinished = phase, []

    def show(self, now: bool = False) -> None:
        if not now and time.monotonic() - self.shown < (LINE_SECONDS if self.bar is None else 0.1):
            return
        done = min(self.done + sum(part[self.counts_tokens] for part in self.unfinished), self.total)
        tokens = (
            "" if self.counts_tokens else f"{metric(self.tokens + sum(part[1] for part in self.unfinished))} tokens"
        )
        self.shown, status = time.monotonic(), ", ".join(filter(None, [tokens, self.phase]))
        if self.bar is not None:
            self.bar.n, self.bar.initial = done, min(self.earlier, done)
            self.bar.set_postfix_str(status)
            return
        from tqdm import tqdm

        layout = "{n_fmt}{unit} of {total_fmt}{unit}, {rate_fmt}, {remaining} left{postfix}"
        options: dict[str, Any] = {
            "unit": self.unit,
            "unit_scale": True,
            "bar_format": layout,
            "initial": min(self.earlier, done),
        }
        log.info("%s", tqdm.format_meter(done, self.total, self.shown - self.start, postfix=status, **options))

    def close(self) -> None:
        if self.bar is not None:
            self.phase = ""
            self.show(now=True)
            self.bar.close()
            LogLines.bar = None
