"""No old work goes before the new is complete, and no stale or partial work passes for complete."""

import contextlib
import errno
import fcntl
import gzip
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner
from helpers import command, contents, decoded, jsonl, make_texts, run, write, write_parquet
from test_resume import ends_within, stop_after

import pretok
import pretok.jobs.dry_run
from pretok import ConfigError, PretokError
from pretok.cli.commands import commands
from pretok.config import check_config
from pretok.fs import cache, locks
from pretok.fs.folders import folder_at
from pretok.jobs import planning
from pretok.pipeline import trial

pytestmark = pytest.mark.usefixtures("in_process", "small_tasks")
OLD, NEW = make_texts(200, seed=1), make_texts(150, seed=2)
SMALL = {"shard_tokens": 5000}


@pytest.fixture
def old():
    """The files of a finished output, `out`, with new input beside it."""
    write("new.jsonl", jsonl(NEW))
    run(write("old.jsonl", jsonl(OLD)), **SMALL)
    return contents("out", "**/*")


def dry_run(input, output="out", overwrite=False, **config):
    given = {"input": input, "tokenizer": "gpt2", "output": output, **config}
    return pretok.jobs.dry_run.dry_run(check_config(given), overwrite, append=False, quiet=True)


def assert_refused(message, *arguments, **config):
    """By the dry run and the run alike, neither of which changes a file."""
    before, errors = contents(".", "**/*"), []
    for attempt in (dry_run, run):
        with pytest.raises(PretokError, match=message) as error:
            attempt(*arguments, **config)
        errors.append((str(error.value), error.value.exit_code))
        assert contents(".", "**/*") == before
    assert errors[0] == errors[1]
    return errors[0][0]


@pytest.mark.parametrize(
    ("data", "config", "message"),
    [
        (jsonl(NEW) + b"bad\n", {}, "line 151"),
        (jsonl(NEW) + b'{"text": "cut', {"on_error": "skip"}, "cut short"),
        (jsonl(["", None]), {}, "no tokens"),
        (jsonl(NEW), {"max_tokens": 1}, "no tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_overwrite_that_fails_leaves_the_old_output(old, data, config, message):
    with pytest.raises(PretokError, match=message):
        run(write("new.jsonl", data), overwrite=True, **SMALL, **config)
    assert old.items() <= contents("out", "**/*").items()
    run("old.jsonl", **SMALL)
    with pytest.raises(ConfigError, match="other input"):  # The failed run lets no other config replace it.
        run(write("other.jsonl", jsonl("ab")), **SMALL, **config | {"max_tokens": None})
    assert decoded() == OLD
    run("other.jsonl", overwrite=True)
    assert decoded() == ["a", "b"] and sorted(os.listdir("out")) == ["manifest.json", "train"]


def test_an_overwrite_resumes_without_the_flag(old):
    write("new.jsonl", jsonl(NEW) + b"bad\n")
    arguments = ["run", "input=new.jsonl", "tokenizer=gpt2", "output=out", "shard_tokens=2000"]
    assert "leave out --overwrite" in CliRunner().invoke(commands, [*arguments, "--overwrite"]).stderr
    os.link("out/.pretok-new/train/shard-00000.npy", "finished")
    assert "Resuming" in CliRunner().invoke(commands, [*arguments, "on_error=skip"]).stderr
    assert decoded() == NEW and not Path("out/.pretok-new").exists()
    assert os.path.samefile("finished", "out/train/shard-00000.npy")


def test_an_overwrite_that_fails_leaves_an_unfinished_run():
    stop_after(18, write("old.jsonl", jsonl(OLD)), **SMALL)
    before = contents("out", "**/*")
    with pytest.raises(PretokError, match="line 151"):
        run(write("new.jsonl", jsonl(NEW) + b"bad\n"), overwrite=True)
    assert before.items() <= contents("out", "**/*").items()
    run("old.jsonl", **SMALL)
    assert decoded() == OLD


@contextlib.contextmanager
def killed_after(steps):
    """From some moment on no file is renamed or removed, as if the process had died."""
    count = itertools.count()

    def guarded(action):
        def step(*arguments):
            if next(count) >= steps:
                raise KeyboardInterrupt
            action(*arguments)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


@pytest.mark.parametrize("config", [{}, {"work_dir": "work", "format": "arrow"}])
def test_an_overwrite_that_dies_at_any_step(old, config):
    config, seen = config | SMALL, set()
    run(write("new.jsonl", jsonl(NEW[:90])), "clean", **config)
    os.rename("out", "old")
    for steps in itertools.count():
        shutil.copytree("old", "out")
        with contextlib.suppress(KeyboardInterrupt), killed_after(steps):
            run("new.jsonl", overwrite=True, **config)
            break
        if Path("out/manifest.json").exists():
            seen.add(state := {200: "old", 90: "new"}[len(texts := decoded())])
            assert texts == (OLD if state == "old" else NEW[:90])
        else:
            seen.add("swapping")
            with pytest.raises(PretokError, match="unfinished"):
                pretok.open("out")
        has_begun = any(Path("out").glob(".pretok-new/**/*.json")) or "new" in seen
        dry_run("new.jsonl", overwrite=not has_begun, **config)
        run("new.jsonl", overwrite=not has_begun or steps % 3 == 0, **config)
        assert contents("out", "**/*") == contents("clean", "**/*")
        shutil.rmtree("out")
    assert seen == {"old", "swapping", "new"}


def test_a_failed_convert_and_a_full_disk_leave_the_old_output(old):
    run("new.jsonl", "origin", **SMALL)
    shard = Path("origin/train/shard-00001.npy")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-2] + b"\0\0")
    with pytest.raises(PretokError, match="checksum"):
        pretok.convert("origin", "out", overwrite=True, format="raw")
    assert decoded() == OLD
    shard.write_bytes(whole)
    pretok.convert("origin", "out", overwrite=True, format="raw")
    assert decoded() == NEW and not list(Path("out").glob("**/*.npy"))
    assert not ends_within(6, "old.jsonl", overwrite=True) and decoded() == NEW


@pytest.mark.parametrize("name", ["skipped.jsonl", "train/shard-00009.arrow", ".pretok/a", ".pretok-new/a"])
def test_an_input_that_the_run_would_remove(old, name):
    os.symlink(write(f"out/{name}", jsonl(NEW)), "link")
    for path in (f"out/{name}", "link"):
        assert_refused("would remove or replace", {"path": path, "type": "jsonl"}, overwrite=True)


def test_other_input_within_the_output_stays(old):
    write("out/raw/a.jsonl", jsonl(NEW))
    run("out", overwrite=True)
    assert decoded() == NEW and Path("out/raw/a.jsonl").read_bytes() == jsonl(NEW)


def test_train_as_a_link(old):
    os.symlink(os.path.abspath(shutil.move("out/train", "beside")), "out/train")
    run("new.jsonl", overwrite=True)
    assert decoded() == NEW and len(os.listdir("beside")) == 2
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == os.stat(".").st_dev:
        pytest.skip("no second disk")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_disk:
        os.unlink("out/train")
        os.symlink(shutil.move("beside", other_disk), "out/train")
        assert_refused("train is on another disk", "old.jsonl", overwrite=True)
        run("new.jsonl")
        assert decoded() == NEW


@pytest.mark.parametrize("on_error", ["skip", "fail"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_source_without_a_good_record(old, monkeypatch, on_error, is_large):
    monkeypatch.setattr(trial, "WHOLE_BYTES", 0 if is_large else 1 << 20)
    for number in range(2):
        write(f"in/{number}.jsonl", jsonl(NEW))
    typo = {"path": "in", "field": "txet"}
    for sources, output in [(typo, "out"), (["new.jsonl", typo], "out"), (typo, "fresh")]:
        message = assert_refused("no field 'txet'", sources, output, output == "out", on_error=on_error)
        assert "on_error" not in message and not Path("fresh").exists()


@pytest.mark.parametrize("first", [False, True])
def test_a_source_that_shows_only_at_its_end_to_have_no_good_record(first):
    import datasets

    unread = datasets.IterableDataset.from_generator(lambda: ({"body": text} for text in NEW))
    sources = [write("good.jsonl", jsonl(OLD)), unread][:: -1 if first else 1]
    with pytest.raises(PretokError, match=r"row 1: no field 'text'.*\n.* 150 bad records and no good one"):
        run(sources, on_error="skip")
    assert not Path("out/manifest.json").exists()


def test_one_good_record_after_many_bad_ones():
    write("in/a.jsonl", b"bad\n" * 9000)
    write_parquet("in/b.parquet", ["good"])
    assert run("in", on_error="skip")["counts"]["bad"] == 9000 and decoded() == ["good"]
    log = [json.loads(line) for line in Path("out/skipped.jsonl").read_bytes().splitlines()]
    assert [entry["line"] for entry in log] == [*range(1, 9001)]


@pytest.mark.heavy
def test_millions_of_skipped_records_take_little_memory():
    write("in.jsonl.gz", gzip.compress(jsonl("a") + b'{"body": "abc"}\n' * 3_000_000))
    # A process starts with its parent's peak, so a small one stands between this one and the run.
    code = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"
    job = command("run", "input=in.jsonl.gz", "tokenizer=gpt2", "output=out", "on_error=skip", "--quiet")
    assert int(subprocess.check_output([sys.executable, "-c", code, *job])) < 400_000
    assert json.loads(Path("out/manifest.json").read_bytes())["counts"]["bad"] == 3_000_000


@pytest.mark.parametrize("name", ["shard-00001.npy", "shard-00000.index"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 16)])
def test_a_damaged_output_is_not_complete(old, name, damage):
    damage(f"out/train/{name}")
    assert "--overwrite" in assert_refused(f"{name} (is missing|has 16 bytes)", "old.jsonl", **SMALL)
    run("old.jsonl", overwrite=True, **SMALL)
    assert contents("out", "**/*") == old


@pytest.mark.parametrize("finished", [False, True])
def test_the_dry_run_sees_changed_input(finished):
    write("in.jsonl", jsonl(OLD))
    run("in.jsonl", **SMALL) if finished else stop_after(20, "in.jsonl", **SMALL)
    os.utime("in.jsonl", (1, 1))
    before = contents("out", "**/*")
    dry_run("in.jsonl", **SMALL)
    assert contents("out", "**/*") == before
    assert_refused("in.jsonl has changed", write("in.jsonl", jsonl(OLD[::-1])), **SMALL)


def test_the_dry_run_refuses_what_the_run_does():
    run(write("in.jsonl", jsonl(OLD) + b"bad\n"), on_error="skip")
    assert_refused("made with on_error=skip", "in.jsonl")
    assert_refused("cannot write in .*in.jsonl: Not a directory", "in.jsonl", "in.jsonl/out")
    assert_refused("cannot write in .*in.jsonl: Not a directory", "in.jsonl", "new", work_dir="in.jsonl")
    assert_refused("cannot write in /proc", "in.jsonl", "/proc/out")
    assert_refused("starts no cluster|needs the 'ray' extra", "in.jsonl", "new", ray="local")
    with locks.lock(Path("out/.pretok/lock")):
        assert_refused("another run is writing", "in.jsonl", overwrite=True)


def test_skipped_records_of_an_unfinished_run():
    with pytest.raises(PretokError, match="cut short"):
        run(write("in.jsonl", jsonl(OLD[:9]) + b"bad\n" + jsonl(OLD) + b'{"text": "cut'), on_error="skip")
    assert_refused("made with on_error=skip", "in.jsonl")
    run(write("in.jsonl", jsonl(OLD)))
    assert decoded() == OLD


def test_overwrite_on_a_remote_filesystem_that_renames(old):
    url = f"memory://{uuid.uuid4().hex}"
    run("old.jsonl", url, work_dir="work", **SMALL)
    run("new.jsonl", url, overwrite=True, work_dir="work")
    pretok.convert(url, "back")
    assert decoded("back") == NEW and len(folder_at(url).list("train")) == 2


def test_a_file_that_one_source_lists_twice(monkeypatch):
    find = planning.find_files
    monkeypatch.setattr(planning, "find_files", lambda *arguments: find(*arguments) * 2)
    assert_refused("lists in.jsonl twice", write("in.jsonl", jsonl(OLD)))


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_a_filesystem_without_flock(monkeypatch, number):
    pretok.load_tokenizer("gpt2").encode("")
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(number, os.strerror(number))))
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    write("in.jsonl", jsonl(OLD))
    with locks.lock(lock := Path("out/.pretok/lock")):
        for attempt in (run, dry_run):
            with pytest.raises(PretokError, match="another run is writing"):
                attempt("in.jsonl")
        left_by_a_kill = lock.read_bytes()
    write(lock, left_by_a_kill)
    run("in.jsonl")
    assert decoded() == OLD and not Path("out/.pretok").exists()
    monkeypatch.setenv("PRETOK_CACHE", "cache")
    assert cache.cached("kind", "key", lambda: b"made") == cache.cached("kind", "key", None) == b"made"


def test_an_overwrite_that_kept_nothing_does_not_promise_to_resume(old):
    with pytest.raises(PretokError, match="Mend it") as caught:
        run(write("bad.jsonl", jsonl("a") + b"{\n"), overwrite=True)
    assert "resume" not in str(caught.value)
