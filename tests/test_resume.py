"""Whatever happens to a run, the same command ends with the bytes of an unbroken one."""

import contextlib
import errno
import gzip
import itertools
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from helpers import cli, command, contents, decoded, jsonl, make_texts, run, write, write_parquet

from pretok import ConfigError, PretokError
from pretok.executors.local import Processes
from pretok.executors.scheduler import Scheduler
from pretok.fs.folders import LocalFolder
from pretok.jobs.recipe import Recipe
from pretok.pipeline import shuffle
from pretok.sources import streams

TEXTS = make_texts(1200)
SETTINGS = {"shard_tokens": 6000, "validation": 0.1}


@pytest.fixture
def encoded(in_process, small_tasks, monkeypatch):
    """Counts the records that get encoded, in a job of many small parts."""
    monkeypatch.setattr("pretok.pipeline.encode.PART_BYTES", 10_000)
    monkeypatch.setattr(streams, "BATCH_BYTES", 3000)
    for name, value in {"RUN_BYTES": 60_000, "BUCKET_BYTES": 40_000, "MOST_BITS": 2, "EARLY_BYTES": 50_000}.items():
        monkeypatch.setattr(shuffle, name, value)
    counts, encode = [], Recipe.encode
    monkeypatch.setattr(
        Recipe, "encode", lambda self, batch: counts.append(len(batch.values)) or encode(self, batch)
    )
    return counts


@contextlib.contextmanager
def disk_full_after(files):
    publish, left = LocalFolder._publish, iter(range(files))

    def failing(*arguments):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        publish(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalFolder, "_publish", failing)
        yield


def stop_after(files, *arguments, **config):
    with disk_full_after(files), pytest.raises(PretokError, match="No space left"):
        run(*arguments, **config)


def ends_within(files, *arguments, **config):
    """Whether a run ends before the disk is full. Nothing else may stop it."""
    try:
        with disk_full_after(files):
            run(*arguments, **config)
    except PretokError as error:
        assert "No space left" in str(error)
        return False
    return True


def inodes(pattern="train/*.npy"):
    return {path: path.stat().st_ino for path in Path("out").glob(pattern)}


@pytest.mark.parametrize(
    "extra", [{}, {"shuffle": True}, {"max_tokens": 50_000}, {"format": "arrow", "work_dir": "work"}]
)
def test_a_full_disk_and_a_lost_machine_at_any_moment(encoded, extra):
    write("in/a.jsonl.gz", gzip.compress(jsonl(TEXTS[:500]) + b"bad\n"))
    write("in/b.jsonl", jsonl(TEXTS[500:]))
    config, rng = SETTINGS | extra | {"on_error": "skip"}, random.Random(0)
    run("in", "clean", **config)
    for trial in range(12):
        output = f"out{trial}"
        for files in [*(rng.randrange(1, 120) for _ in range(3)), 10**6]:
            if ends_within(files, "in", output, **config):
                break
            unsynced = [path for path in Path().glob("*/.pretok*/*") if path.name != "plan.json"]
            for path in rng.sample(sorted(unsynced), min(len(unsynced), trial % 4)):
                size = path.stat().st_size
                rng.choice(
                    [path.unlink, lambda p=path, n=size: p.write_bytes(bytes(n)), lambda p=path: p.write_bytes(b"")]
                )()
        assert contents(output, "**/*") == contents("clean", "**/*")


def test_little_is_repeated_within_one_compressed_file(encoded):
    write("in.jsonl.gz", gzip.compress(jsonl(TEXTS)))
    stop_after(40, "in.jsonl.gz", **SETTINGS)
    assert sum(encoded) > 400
    run("in.jsonl.gz", **SETTINGS)
    assert sum(encoded) < len(TEXTS) + 100


def test_a_shuffle_goes_on_without_encoding_again(encoded, monkeypatch):
    monkeypatch.setattr(shuffle, "EARLY_BYTES", 1 << 30)
    write("in.jsonl", jsonl(TEXTS))
    run("in.jsonl", "clean", shuffle=True)
    deal, left = shuffle.deal, [1, 2]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(IndexError, match="empty list"):
        patch.setattr(shuffle, "deal", lambda *arguments: left.pop() and deal(*arguments))
        run("in.jsonl", shuffle=True, workers=1)
    encoded.clear()
    run("in.jsonl", shuffle=True)
    assert not encoded and contents("out") == contents("clean")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("way", ["mend", "skip"])
def test_going_on_after_a_bad_record(encoded, pack, way):
    name = "in.jsonl" if pack is bytes else "in.jsonl.gz"
    write(name, pack(jsonl(TEXTS[:1000]) + b"bad\n" + jsonl(TEXTS[1000:])))
    with pytest.raises(PretokError, match="line 1001"):
        run(name, shard_tokens=6000)
    finished = inodes()
    encoded.clear()
    if way == "mend":
        write(name, pack(jsonl(TEXTS[:1000]) + jsonl(TEXTS[1000:])))
    run(name, shard_tokens=6000, workers=3, on_error="skip" if way == "skip" else "fail")
    assert decoded() == TEXTS and sum(encoded) < 450
    assert len(finished) > 5 and finished.items() <= inodes().items()


CHANGES = {
    "in/0.jsonl has changed": lambda: write("in/0.jsonl", jsonl(TEXTS[:400]).replace(b"tide", b"time", 1)),
    "in/0.jsonl is gone": lambda: os.unlink("in/0.jsonl"),
    "in/00.jsonl is new": lambda: write("in/00.jsonl", jsonl("new")),
    "tokenizer was gpt2 and is llama3": lambda: {"tokenizer": "llama3"},
    "shard_tokens was 6000 and is 7000": lambda: {"shard_tokens": 7000},
    "eos was 50256 and is None": lambda: {"eos": False},
    "max_run": lambda: {"max_run": 5},
    "the field of in/0.jsonl": lambda: {"input": {"path": "in", "field": "id"}, "on_error": "skip"},
}


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("message", CHANGES)
def test_changes_are_refused_by_name(encoded, message, finished):
    for n in range(3):
        write(f"in/{n}.jsonl", jsonl(TEXTS[400 * n : 400 * n + 400]))
    config = {"input": "in", "shard_tokens": 6000}
    run(**config) if finished else stop_after(60, **config)
    before, changed = contents("out", "train/*"), CHANGES[message]()
    with pytest.raises(ConfigError, match=message):
        run(**config | (changed if isinstance(changed, dict) else {}))
    assert contents("out", "train/*") == before


@pytest.mark.parametrize("shuffled", [False, True])
def test_touched_files_and_input_not_yet_reached_may_change(encoded, shuffled):
    config = {"input": "in", "shard_tokens": 6000, "shuffle": shuffled}
    write("in/a.jsonl", jsonl(TEXTS[:600]))
    write("in/b.jsonl", jsonl(TEXTS[600:]))
    stop_after(40, **config)
    os.utime("in/a.jsonl", (1, 1))
    write("in/b.jsonl", jsonl(TEXTS[:599:-1]))
    run(**config)
    run(output="clean", **config)
    assert contents("out") == contents("clean")
    encoded.clear()
    os.utime("in/b.jsonl", (1, 1))
    assert run(**config)["counts"]["read"] == len(TEXTS) and not encoded


@pytest.mark.parametrize("finished", [False, True])
def test_overwrite_removes_only_what_pretok_wrote(encoded, finished):
    write("in.jsonl", jsonl(TEXTS))
    old = {"format": "arrow", **SETTINGS}
    run("in.jsonl", **old) if finished else stop_after(70, "in.jsonl", **old)
    mine = {write(f"out/{name}", "mine")[4:] for name in ("notes.txt", "train/shard-00000.notes")}
    before = contents("out", "**/*")
    with pytest.raises(PretokError, match="no field"):
        run({"path": "in.jsonl", "field": "typo"}, overwrite=True)
    assert contents("out", "**/*") == before
    run("in.jsonl", overwrite=True)
    assert set(contents("out", "**/*")) == mine | {
        "manifest.json",
        "train/shard-00000.npy",
        "train/shard-00000.index",
    }


def die(_, name):
    with open("attempts", "ab") as file:
        file.write(b".")
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_task_that_kills_its_worker_is_named():
    with contextlib.closing(Processes(2)) as executor:
        executor.start(None)
        with pytest.raises(PretokError, match=r"died 4 times on poison\.jsonl .signal 9"):
            list(Scheduler(executor).map(die, [("poison.jsonl",)]))
    assert Path("attempts").read_bytes() == b"...."


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def test_a_job_that_workers_cannot_load_is_not_taken_for_a_kill(capfd):
    with contextlib.closing(Processes(1)) as executor, pytest.raises(PretokError, match="exit code 1"):
        executor.start(Unloadable())
        list(Scheduler(executor).map(die, [("a",)]))
    assert capfd.readouterr().err.count("'no number'") == 4


def kill_parent_once(_, name):
    if not os.path.exists(name):
        write(name, str(os.getpid()))
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)
    return os.getpid()


def test_workers_end_with_their_parent_and_are_replaced():
    with contextlib.closing(Processes(1)) as executor:
        executor.start(None)
        (second,) = Scheduler(executor).map(kill_parent_once, [("first",)])
    assert second != int(Path("first").read_text()) and not psutil.pid_exists(second)


@pytest.fixture(scope="module")
def big_input(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("big"), make_texts(20_000, words=200)
    write(folder / "a.jsonl.gz", gzip.compress(jsonl(texts * 4), 1))
    write_parquet(folder / "b.parquet", texts * 3, row_group_size=2000, use_dictionary=False)
    write(folder / "c.jsonl", jsonl(texts * 2))
    return ["run", f"input={folder}", "tokenizer=gpt2", "shard_tokens=2M", "validation=0.01"]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_signals_and_the_lock(big_input, number, code):
    # A shell's background job ignores SIGINT, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    driver = psutil.Popen(command(*big_input, "output=out"), stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    wait_for(lambda: list(Path("out/.pretok").glob("*.train")))
    driver.suspend()
    assert "another run is writing" in cli(*big_input, "output=out", code=1).stderr
    workers = driver.children(recursive=True)
    driver.send_signal(number)
    driver.resume()
    assert "Traceback" not in driver.communicate()[1] and driver.returncode == code
    wait_for(lambda: workers and all(map(is_gone, workers)))
    assert "Resuming" in cli(*big_input, "output=out").stderr
    cli("verify", "out")


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("shuffled", ["shuffle=false", "shuffle=true"])
def test_killed_at_random_moments(big_input, shuffled, kills):
    start = time.monotonic()
    cli(*big_input, shuffled, "output=clean")
    seconds, rng, clean = time.monotonic() - start, random.Random(kills), contents("clean", "**/*")
    for trial in range(sys.maxsize):
        while not Path(f"out{trial}/manifest.json").exists() or Path(f"out{trial}/.pretok").exists():
            arguments = command(
                *big_input, shuffled, f"output=out{trial}", f"workers={rng.randint(1, 4)}", "--quiet"
            )
            driver = psutil.Popen(arguments)
            with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                for _ in range(3 if kills > 0 else 0):
                    time.sleep(rng.uniform(0.05, 0.6) * seconds)
                    if not is_gone(driver):
                        victim = rng.choice([driver, rng.choice(driver.children(recursive=True) or [driver])])
                        victim.kill()
                        kills -= 1
            assert driver.wait(120) in (0, -signal.SIGKILL)
        assert contents(f"out{trial}", "**/*") == clean
        if kills <= 0:
            return


def test_a_task_that_runs_twice_at_once(big_input, monkeypatch):
    submit = Processes.submit
    monkeypatch.setattr(Processes, "submit", lambda *arguments: [submit(*arguments), submit(*arguments)][0])
    cli(*big_input, "output=clean")
    run(big_input[1].removeprefix("input="), shard_tokens="2M", validation=0.01, workers=4)
    assert contents("out", "train/*") == contents("clean", "train/*")


@pytest.mark.parametrize("files", [40, 110])
def test_touched_input_keeps_the_work_of_a_shuffle(encoded, files):
    write("in.jsonl", jsonl(TEXTS))
    stop_after(files, "in.jsonl", shuffle=True, shard_tokens=1000)
    os.utime("in.jsonl", (1, 1))
    encoded.clear()
    run("in.jsonl", shuffle=True, shard_tokens=1000)
    assert sum(encoded) < len(TEXTS) - 300 and sorted(decoded()) == sorted(TEXTS)


@pytest.mark.parametrize("place", [100, 1000])
def test_mending_the_input_keeps_what_was_dealt_before_the_change(encoded, place):
    write("in.jsonl", jsonl(TEXTS[:1100]) + b"bad\n")
    with pytest.raises(PretokError, match="line 1101"):
        run("in.jsonl", shuffle=True)
    assert len(list(Path("out/.pretok").glob("*.run"))) > 1
    write("in.jsonl", jsonl([text.replace("0", "o") if n == place else text for n, text in enumerate(TEXTS)]))
    encoded.clear()
    run("in.jsonl", shuffle=True)
    assert sum(encoded) < len(TEXTS) - place + 450
    run("in.jsonl", "clean", shuffle=True)
    assert contents("out") == contents("clean")


def test_a_shuffle_that_is_cut_survives_damage_and_changes_past_the_cut(encoded):
    write("in/a.jsonl", jsonl(TEXTS[:600]))
    write("in/b.jsonl", jsonl(TEXTS[600:]))
    config = {"shuffle": True, "max_tokens": 10_000, "shard_tokens": 500}
    run("in", "clean", **config)
    while not inodes():
        stop_after(15, "in", **config)
    for part in Path("out/.pretok").glob("*.train"):
        part.write_bytes(b"")
    write("in/b.jsonl", jsonl(TEXTS[700:]))
    run("in", **config)
    assert contents("out") == contents("clean")


def test_a_touched_file_with_a_bad_line_past_the_cut(encoded):
    write("in.jsonl", jsonl(TEXTS[:5]) + b"bad\n" + jsonl(TEXTS))
    manifest = run("in.jsonl", max_tokens=150)
    os.utime("in.jsonl", (1, 1))
    assert run("in.jsonl", max_tokens=150) == manifest


def test_a_failure_keeps_the_shards_of_another_work_dir(encoded, monkeypatch):
    stop_after(60, write("in.jsonl", jsonl(TEXTS)), shard_tokens=6000, work_dir="work")
    before = inodes("train/shard-00000.npy")
    with monkeypatch.context() as patch, pytest.raises(PretokError, match="unreadable"):
        patch.setattr(Recipe, "read", Mock(side_effect=PretokError("unreadable")))
        run("in.jsonl", shard_tokens=6000, work_dir="mistyped")
    assert before == inodes("train/shard-00000.npy")
    run("in.jsonl", shard_tokens=6000, work_dir="work")
    assert before and before == inodes("train/shard-00000.npy") and decoded() == TEXTS


def test_a_cluster_that_shrinks_during_a_shuffle(encoded, monkeypatch):
    write("in.jsonl", jsonl(TEXTS))
    run("in.jsonl", "clean", shuffle=True)
    submit, deals = Scheduler.submit, itertools.count()

    def shrinking(self, what, then, function, *arguments):
        if function is shuffle.deal and next(deals) == 5:
            self.executor.workers = 1
        submit(self, what, then, function, *arguments)

    monkeypatch.setattr(Scheduler, "submit", shrinking)
    monkeypatch.setattr(shuffle, "RUN_BYTES", 10_000)
    run("in.jsonl", shuffle=True, workers=4)
    assert next(deals) > 16 and contents("out") == contents("clean")


def test_overwrite_leaves_a_file_named_like_a_split(in_process):
    run(write("in.jsonl", jsonl("ab")))
    write("out/validation", "notes")
    run("in.jsonl", overwrite=True)
    assert Path("out/validation").read_bytes() == b"notes"
