"""What more workers than this machine has would bring, and cost."""

import contextlib
import heapq
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from bench.measuring import peak_memory, timed
from pretok.config import check_config
from pretok.jobs.preparing import prepare
from pretok.pipeline.encode import encode_task
from pretok.sources.files import File
from pretok.sources.tasks import plan_tasks

WORKERS, GIB = 192, 8


def driver_seconds(bench, files):
    """The driver's own time for each task."""
    shutil.rmtree(output := bench.scratch / "simulated", ignore_errors=True)
    return float(
        subprocess.check_output([sys.executable, Path(__file__).with_name("simulation.py"), output, str(files)])
    )


def million_tasks(bench):
    seconds = []
    memory = peak_memory(lambda: seconds.append(driver_seconds(bench, 100_000)))
    bench.note(
        "the driver on 100,000 files, a million tasks", f"{1 / seconds[0]:,.0f} tasks/s, {memory / 1e6:.0f} MB"
    )


def many_workers(bench):
    simulated(bench)
    few, many = (total_memory(bench.run(f"workers={count}")) for count in (2, 10))
    bench.note("memory that each further worker adds", f"{(many - few) / 8e6:.0f} MB")


def simulated(bench):
    """The real plan, with measured costs. The driver hands out tasks in turn. Disks are ignored."""
    config = {"input": list(map(str, bench.corpus)), "tokenizer": "cl100k_base", "output": bench.scratch / "costs"}
    job, files = prepare(check_config(config), overwrite=False)
    os.makedirs(job.work.url)
    tasks = list(plan_tasks(files))
    each_byte = sum(timed(encode_task, job, task) for task in tasks) / sum(file.size for file in files)
    empty = [
        task._replace(extents=(task.extents[0]._replace(start=n + 1, stop=n + 1),))
        for task in tasks
        for n in range(3)
    ]
    each_task = np.median([timed(encode_task, job, task) for task in empty])
    shutil.rmtree(job.output.url)
    handing_out = driver_seconds(bench, 1000)

    planned = [File(0, f"{n}.parquet", f"/{n}.parquet", 1 << 30, "", "parquet", divisible=True) for n in range(GIB)]
    for label, each_call in {"": handing_out, ", leaving out the driver's own time": 0}.items():
        free = [0.0] * WORKERS
        for number, task in enumerate(plan_tasks(planned), 1):
            cost = each_task + each_byte * sum(extent.size for extent in task.extents)
            heapq.heapreplace(free, max(free[0], number * each_call) + cost)
        bench.note(
            f"{WORKERS} simulated workers on {GIB} GiB{label}", f"{each_byte * (GIB << 30) / max(free):.0f}x"
        )


def total_memory(measure):
    """The most that all of a contender's processes hold together, with shared pages counted once."""
    thread, peak = threading.Thread(target=measure), 0
    thread.start()
    while thread.is_alive():
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in psutil.Process().children(recursive=True)))
        time.sleep(0.1)
    return peak
