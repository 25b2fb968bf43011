"""A loader on a URL gives what it gives on a disk."""

import itertools
import multiprocessing
import threading

import fsspec
import numpy as np
import pytest
import servers
from outputs import KINDS, ROW, make

from pretok import Loader, PretokError
from pretok.fs import ranges

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def few_threads(monkeypatch):
    monkeypatch.setattr(ranges, "CONNECTIONS", 8)


def listed(batches):
    return [np.stack(batch).tolist() for batch in batches]


def assert_same(url, **options):
    local, remote = (Loader(place, ROW, 3, epochs=1, **options) for place in ("out", url))
    assert listed(remote) == listed(local) and remote.state_dict() == local.state_dict()
    assert remote.documents(1) == [[(url, number) for _, number in row] for row in local.documents(1)]


@pytest.mark.parametrize("format", ["npy", "arrow"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_batches_and_state(site, kind, format):
    make(kind, count=50, format=format)
    assert_same(f"{site.url}/out")


def test_through_errors_and_dropped_connections(site):
    make("text", count=50)
    troubles = itertools.cycle([503, None, "drop", None, None])
    site.trouble = lambda *_: next(troubles)
    assert_same(f"{site.url}/out")


def test_a_step_that_failed_can_be_tried_again(site):
    loader = Loader(f"{site.url}/{make('text')}", ROW, 2, epochs=1)
    batches = list(itertools.islice(loader, 3))
    site.trouble = lambda *_: 403
    with pytest.raises(PretokError, match="403"):
        batches.extend(loader)
    site.trouble = servers.calm
    assert listed([*batches, *loader]) == listed(Loader("out", ROW, 2, epochs=1))


def test_redirects_and_proxies_are_followed(site, monkeypatch):
    make("text", count=20)
    site.trouble = lambda _, path: (302, {"Location": path[6:]}) if path.startswith("/moved") else None
    assert_same(f"{site.url}/moved/out")
    with servers.serving(servers.Disk) as unused:
        monkeypatch.setenv("http_proxy", site.url)
        monkeypatch.setenv("no_proxy", "")
        assert_same(f"{unused.url}/out")
        assert not unused.asked


def test_the_first_batch_touches_only_its_own_shards(site):
    loader = Loader(f"{site.url}/{make('text', shard_tokens=300)}", 16, 1)
    loader.state_dict(), len(loader), loader.steps_per_epoch, loader[0]
    assert len(loader.corpora[0].shards) > 30 and len({path for _, path in site.asked}) <= 1 + 2 * 4


@pytest.mark.parametrize("stride", [1, 3])
def test_it_reads_ahead_by_the_stride_and_no_further(site, stride):
    loader, asked = Loader(f"{site.url}/{make('text', shard_tokens='1M')}", 16, 4), threading.Semaphore(0)
    site.trouble = lambda _, path: asked.release() if path.endswith(".npy") else None
    for step in range(2 * stride, 10 * stride, stride):
        loader[step]
    assert all(asked.acquire(timeout=30) for _ in range(4 * 12))  # Four steps make twice as many rows as threads.
    site.trouble = lambda _, path: 403 if path.endswith(".npy") else None
    coming = range(10 * stride, 14 * stride, stride)
    assert listed(map(loader.__getitem__, coming)) == listed(map(Loader("out", 16, 4).__getitem__, coming))
    with pytest.raises(PretokError, match="403"):
        loader[14 * stride]


def check_steps(loader, steps):
    assert listed(map(loader.__getitem__, steps)) == listed(map(Loader("out", ROW, 2).__getitem__, steps))


def check_in_workers(url, method):
    loader = Loader(url, ROW, 2)
    check_steps(loader, range(4))  # So the parent has threads, connections and batches on their way.
    context = multiprocessing.get_context(method)
    workers = [context.Process(target=check_steps, args=[loader, range(first, 20, 2)]) for first in (4, 5)]
    for worker in workers:
        worker.start()
    check_steps(loader, range(4, 10))
    assert [worker.join(60) or worker.exitcode for worker in workers] == [0, 0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_within_workers(site, method):
    check_in_workers(f"{site.url}/{make('text')}", method)


@pytest.mark.cluster
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("format", ["npy", "arrow"])
def test_s3(s3, site, format):
    make("text", count=50, format=format)
    fsspec.filesystem("s3", skip_instance_cache=True).put("out", url := f"{s3.root}/out", recursive=True)
    assert_same(url)
    assert "X-Amz-Signature" in s3.asked[-1][1]
    for method in ("fork", "spawn"):
        check_in_workers(url, method)
    troubles = itertools.cycle([503, None, "drop", None, None])
    s3.trouble = lambda _, path: 403 if "X-Amz-Signature" in path else next(troubles)
    assert_same(url, seed=1)
