"""Run by test_cluster.py, which provides the job and the outputs of local runs."""

import contextlib
import os
import shutil
import time
from collections import Counter
from pathlib import Path

import loopback_ray
import psutil
import pytest
from helpers import cli, command, contents
from ray_calls import Idle, node_id
from test_cluster import objects
from test_resume import wait_for

from pretok.executors.cluster import Ray

JOB = os.environ["JOB"].split()


@pytest.fixture(scope="module")
def cluster():
    with loopback_ray.cluster(nodes=2) as started:
        yield started


@pytest.fixture(autouse=True)
def beside_the_job(in_scratch_folder, monkeypatch):
    monkeypatch.chdir(os.environ["JOB_FOLDER"])
    shutil.rmtree("out", ignore_errors=True)


def begin(*arguments):
    driver = psutil.Popen(command(*JOB, "output=out", *arguments))
    wait_for(lambda: list(Path("out/.pretok").glob("*.train")))
    return driver


def assert_same_as(local):
    assert contents("out", "**/*") == contents(local, "**/*")


@pytest.mark.parametrize("local", ["plain", "shuffled"])
def test_same_bytes(cluster, local):
    cli(*JOB, "output=out", f"ray={cluster.address}", f"shuffle={local == 'shuffled'}")
    assert_same_as(local)


def test_a_recipe(cluster):
    cli("run", "recipe.yaml", "output=out", f"ray={cluster.address}")
    assert_same_as("recipe")


def test_append(cluster):
    for output, more in {"appended": [], "out": [f"ray={cluster.address}"]}.items():
        for sources in ("code.jsonl", "[code.jsonl, books.jsonl.gz]"):
            cli("run", f"input={sources}", "tokenizer=gpt2", f"output={output}", "--append", *more)
    assert_same_as("appended")


def test_overwrite(cluster):
    shutil.copytree("shuffled", "out")
    cli(*JOB, "output=out", f"ray={cluster.address}", "--overwrite")
    assert_same_as("plain")


def test_shard_writers_are_spread(cluster):
    """Ray passes over a node that it last heard was full, so the calls go on until it has heard again."""
    executor, nodes = Ray(cluster.address), Counter()

    def both_have_had_some():
        time.sleep(0.1)
        nodes[executor.submit(node_id).result()] += 1
        return len(nodes) == 2 and min(nodes.values()) >= 4

    with contextlib.closing(executor):
        executor.start(Idle())
        assert any(both_have_had_some() for _ in range(200)), nodes


def test_a_worker_is_killed(cluster):
    driver, killed = begin(f"ray={cluster.address}"), []

    def kill_a_busy_worker():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if any("/out/.pretok/" in file.path for file in process.open_files()) and process.pid != driver.pid:
                    process.kill()
                    killed.append(process)
                    return True

    wait_for(kill_a_busy_worker)
    assert driver.wait(200) == 0
    assert_same_as("plain")


def test_a_node_is_removed(cluster):
    driver = begin(f"ray={cluster.address}")
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    assert driver.wait(200) == 0
    assert_same_as("plain")
    cluster.add_cpu()


@pytest.mark.parametrize("ways", [("ray", "ray"), ("local", "ray"), ("ray", "local")])
def test_the_driver_is_killed(cluster, ways):
    first, then = ([f"ray={cluster.address}"] if way == "ray" else [] for way in ways)
    driver = begin(*first)
    driver.kill()
    driver.wait()
    assert "Resuming" in cli(*JOB, "output=out", *then).stderr
    assert_same_as("plain")


def test_the_cut_at_max_tokens(cluster):
    cli(*JOB, "output=cut", "max_tokens=5M")
    cli(*JOB, "output=out", "max_tokens=5M", f"ray={cluster.address}")
    assert contents("out") == contents("cut")


def test_to_s3(s3, monkeypatch):
    with loopback_ray.cluster(nodes=2) as own:  # Its nodes need the bucket's address in their environment.
        cli(*JOB, f"output={s3.root}/out", "work_dir=work", f"ray={own.address}")
    assert objects(s3, "out") == contents("plain", "**/*")


def test_a_node_with_another_version(cluster, tmp_path, monkeypatch):
    (tmp_path / "pretok.py").write_text("__version__ = '0.0.1'")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        node = cluster.add_cpu()
    assert "has pretok 0.0.1" in cli(*JOB, "output=out", f"ray={cluster.address}", code=1).stderr
    cluster.remove_node(node)


def test_a_node_that_cannot_see_the_output(cluster):
    """The driver alone has a filesystem mounted there."""
    os.mkdir("out")
    private = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs out && exec "$@"', "sh"]
    driver = psutil.Popen([*private, *command(*JOB, "output=out", f"ray={cluster.address}")], stderr=-1, text=True)
    assert "cannot see" in driver.communicate(timeout=120)[1] and driver.returncode == 1
