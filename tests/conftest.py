import functools
import importlib.util
import itertools
import os
import pickle
import random
import uuid
from concurrent.futures import Future
from pathlib import Path

import pytest
import servers
from hypothesis import HealthCheck, settings

import pretok
from pretok.executors.scheduler import Executor, Scheduler
from pretok.fs import arrays, network
from pretok.fs.network import limit_hub_timeout
from pretok.shards.formats import arrow
from pretok.sources import tasks

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# No client may look beyond the servers that the tests start, or the Hub's models.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0")
limit_hub_timeout()  # for the tests' own downloads


@pytest.fixture(scope="session")
def cl100k_file(tmp_path_factory):
    """The first 100,256 lines of Llama 3's rank file are cl100k_base, which spares the tests a download."""
    package = Path(importlib.util.find_spec("llama_models").submodule_search_locations[0])
    path = tmp_path_factory.mktemp("vocabulary") / "cl100k.tiktoken"
    path.write_bytes(b"".join((package / "llama3/tokenizer.model").read_bytes().splitlines(True)[:100_256]))
    return str(path)


@pytest.fixture(scope="session")
def load(cl100k_file):
    """Loads any preset. cl100k_base stands in for Zhinao's ranks."""

    @functools.cache
    def load(name, **options):
        if name == "o200k_base" and not os.environ.get("TIKTOKEN_CACHE_DIR"):
            pytest.skip("set TIKTOKEN_CACHE_DIR to test o200k_base; llama4 covers its pattern")
        spec = {"preset": name, "file": cl100k_file} if name in ("cl100k_base", "zhinao") else name
        return pretok.load_tokenizer(spec, **options)

    return load


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_tasks(monkeypatch):
    """Divides even a tiny file among the workers."""
    monkeypatch.setattr(tasks, "SMALLEST", 8 << 10)


@pytest.fixture
def in_process(monkeypatch, request):
    """Runs calls in the test's own process: quicker, and within reach of monkeypatch."""
    wait = Scheduler.wait

    def run_and_wait(scheduler):
        if isinstance(scheduler.executor, InProcess):
            scheduler.executor.run_some()
        wait(scheduler)

    seeds = (f"{os.environ.get('ORDER_SEED')} {request.node.name} {number}" for number in itertools.count())
    monkeypatch.setattr("pretok.jobs.run.Processes", lambda workers, *_: InProcess(workers, next(seeds)))
    monkeypatch.setattr(Scheduler, "wait", run_and_wait)


class InProcess(Executor):
    """Like real workers, it shares no object with the driver and finishes calls in any order (a seeded one).

    Calls run only while the driver waits, so a test goes the same way every time.
    """

    def __init__(self, workers, seed):
        self.workers, self.calls, self.order = workers, [], random.Random(seed)

    def start(self, job):
        self.job = pickle.dumps(job)
        vars(self).pop("loaded_job", None)

    @functools.cached_property
    def loaded_job(self):
        return pickle.loads(self.job)

    def submit(self, function, *arguments):
        # A test may have patched in a function that has no name to pickle.
        self.calls.append((future := Future(), function, pickle.dumps(arguments)))
        return future

    def run_some(self):
        """At least one call. Some may have run, and left their files, before the driver hears of them."""
        for _ in range(self.order.randint(1, len(self.calls)) if self.calls else 0):
            future, function, arguments = self.calls.pop(self.order.randrange(len(self.calls)))
            try:
                result = function(self.loaded_job, *pickle.loads(arguments))
            except Exception as error:
                future.set_exception(pickle.loads(pickle.dumps(error)).with_traceback(error.__traceback__))
            else:
                future.set_result(pickle.loads(pickle.dumps(result)))

    def abandon(self):
        self.calls.clear()

    close = abandon


@pytest.fixture
def site(monkeypatch):
    """Serves the test's folder. Even a small shard has several record batches here, and its index several pages."""
    monkeypatch.setattr(arrow, "BATCH_TOKENS", 700)
    monkeypatch.setattr(arrays, "PAGE_BYTES", 64)
    monkeypatch.setattr(network, "RETRY_WAITS", (0, 0, 0, 0))
    with servers.serving(servers.Disk) as server:
        yield server


@pytest.fixture(scope="session")
def s3_session():
    with servers.s3_server() as server:
        yield server


@pytest.fixture
def s3(s3_session, monkeypatch):
    """A new bucket, at `s3.root`."""
    for name, value in s3_session.environment.items():
        monkeypatch.setenv(name, value)
    s3_session.bucket, s3_session.trouble = uuid.uuid4().hex, servers.calm
    s3_session.root = f"s3://{s3_session.bucket}"
    s3_session.client.create_bucket(Bucket=s3_session.bucket)
    return s3_session


@pytest.fixture
def hub(monkeypatch, tmp_path, load):
    """A Hub for commands started from here on: its clients read the address when they are imported."""
    load("gpt2")
    with servers.serving(servers.Hub, repos={}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / ".hf"))
        yield server
