"""`pretok.Loader` in one process, from a local folder and from a web server with 30 ms of latency."""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pretok
from bench.calls import each
from bench.measuring import timed

SEQ_LEN, BATCH_SIZE = 4096, 8
STEP_TOKENS = SEQ_LEN * BATCH_SIZE
OUTPUTS = {
    "`npy`": ["format=npy"],
    "`arrow`": ["format=arrow"],
    "packed `npy`": ["format=npy", f"pack={SEQ_LEN}"],
    "packed `arrow`": ["format=arrow", f"pack={SEQ_LEN}"],
}
SHARDS, LATENCY = 10_000, 0.03


def local(bench, steps=2000):
    from datatrove.utils.dataset import DatatroveFolderDataset
    from torch.utils.data import default_collate

    def ours(out):
        return timed(each, len, itertools.islice(pretok.Loader(out, SEQ_LEN, BATCH_SIZE), steps))

    def datatrove():
        """In order, which is its fast way, and with the position ids that ours has."""
        dataset = DatatroveFolderDataset(f"{bench.scratch}/ds/train", SEQ_LEN, token_size=4, return_positions=True)
        rows = itertools.batched(range(steps * BATCH_SIZE), BATCH_SIZE, strict=True)
        return timed(each, lambda batch: default_collate([dataset[row] for row in batch]), rows)

    bench.run("format=datatrove", output="ds")()
    datatrove()  # into the page cache
    for name, settings in OUTPUTS.items():
        bench.run(*settings)()
        ours(out := bench.scratch / "out")
        seconds = bench.medians({"ours": lambda out=out: ours(out), "datatrove": datatrove})
        what, tokens = f"`Loader`, 8 x 4,096, {name}", steps * STEP_TOKENS
        bench.report(what, seconds["ours"], "datatrove", seconds["datatrove"], tokens, "M tokens")


def multiply(out):
    """Make an output one of many shards, which are all links to its first. No cache of the loader's knows that."""
    manifest = json.loads((out / "manifest.json").read_bytes())
    first, shards = manifest["splits"]["train"]["shards"][0], []
    for number in range(SHARDS):
        shards.append(shard := json.loads(json.dumps(first)))
        for file in (shard, *shard["sidecars"]):
            path = f"train/link-{number:05d}{Path(file['path']).suffix}"
            os.link(out / file["path"], out / path)
            file["path"] = path
    totals = {name: SHARDS * first[name] for name in ("documents", "tokens")}
    manifest["splits"]["train"] = totals | {"shards": shards}
    (out / "manifest.json").write_text(json.dumps(manifest, indent=1))


@contextlib.contextmanager
def served(folder):
    command = [sys.executable, Path(__file__).with_name("serving.py"), folder, str(LATENCY)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def read_remotely(url, seed, warm_up=50, steps=300):
    """The seconds to the first batch; then, in tokens a second and bytes for each byte of ids, the steady state."""

    def sent():
        with urllib.request.urlopen(f"{url}/sent") as reply:
            return int(reply.read())

    start = time.perf_counter()
    batches = iter(loader := pretok.Loader(url, SEQ_LEN, BATCH_SIZE, seed))
    next(batches)
    first = time.perf_counter() - start
    each(len, itertools.islice(batches, warm_up))
    before, start = sent(), time.perf_counter()
    each(len, itertools.islice(batches, steps))
    fetched, tokens = sent() - before, steps * STEP_TOKENS
    return first, tokens / (time.perf_counter() - start), fetched / tokens / loader.corpora[0].dtype.itemsize


def remote(bench):
    for name, settings in OUTPUTS.items():
        bench.run(*settings)()
        multiply(out := bench.scratch / "out")
        each(Path.read_bytes, out.glob("train/link-00000.*"))  # into the page cache
        # Each run has a new process, with no connections or cached pages.
        with served(out) as url, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            runs = list(pool.map(read_remotely, itertools.repeat(url), range(bench.repeats)))
        first, rate, ratio = map(statistics.median, zip(*runs, strict=True))
        bench.note(
            f"`Loader` over HTTP, 10,000 shards, {name}",
            f"{rate / 1e6:.1f} M tokens/s; first batch in {first:.2f} s; {ratio:.2f} bytes fetched for each given",
        )
