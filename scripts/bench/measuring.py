"""Timing contenders in turn, and the table that the timings go in."""

import contextlib
import os
import random
import shutil
import statistics
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

PRETOK = str(Path(sys.executable).with_name("pretok"))
FAST_PEERS = "gigatoken", "fastokens"


@dataclass
class Bench:
    corpus: list[Path]
    scratch: Path
    workers: int
    repeats: int
    models: list[str]
    rows: list = field(default_factory=list)

    def medians(self, contenders, repeats=None):
        """Each contender is a function that returns seconds.

        They take turns in a new order each round, as a job's time depends on what ran before it.
        """
        seconds, order = {name: [] for name in contenders}, random.Random(0)
        for _ in range(repeats or self.repeats):
            for name in order.sample(list(contenders), len(contenders)):
                seconds[name].append(contenders[name]())
        return {name: statistics.median(times) for name, times in seconds.items()}

    def report(self, what, ours, peer, theirs, size=None, unit="MB"):
        """With a size, a row shows rates. The ratio is above 1 where pretok is faster."""

        def shown(seconds):
            if size:
                return f"{size / seconds / 1e6:,.0f} {unit}/s"
            return f"{seconds:.2f} s" if seconds > 0.005 else f"{seconds * 1e6:.1f} µs"

        self.rows.append((what, peer, ours, theirs))
        self.note(what, shown(ours), peer, shown(theirs), f"{theirs / ours:.2f}x")

    def note(self, *cells):
        print("| " + " | ".join([*cells, *[""] * (5 - len(cells))]) + " |", flush=True)

    def process(self, *command, output=None, **options):
        """A contender that runs a command. `output` is removed before each run."""

        def measure():
            if output:
                shutil.rmtree(output, ignore_errors=True)
            os.sync()  # What the last contender left to the disk is not this one's time.
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, **options)
            return time.perf_counter() - start

        return measure

    def run(self, *settings, output="out", **options):
        """A contender for `pretok run`, by default on the whole corpus with cl100k_base."""
        inputs, output = ", ".join(map(str, self.corpus)), self.scratch / output
        defaults = [f"input=[{inputs}]", "tokenizer=cl100k_base", f"workers={self.workers}", f"output={output}"]
        latest = {setting.partition("=")[0]: setting for setting in (*defaults, *settings)}
        return self.process(PRETOK, "run", "--quiet", *latest.values(), output=output, **options)

    def peer(self, name, vocabulary, paths=None):
        script, output = Path(__file__).with_name("peers.py"), self.scratch / name
        arguments = [name, vocabulary, self.workers, output, *(paths or self.corpus)]
        return self.process(sys.executable, script, *arguments, output=output)


def fastest(seconds, names):
    """The best of these contenders, and its time."""
    return min(((name, seconds[name]) for name in names), key=lambda each: each[1])


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def peak_memory(measure):
    """The highest resident size of any process that a contender starts, in a run that is not timed."""
    thread, peak = threading.Thread(target=measure), 0
    thread.start()
    while thread.is_alive():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
        time.sleep(0.02)
    return peak
