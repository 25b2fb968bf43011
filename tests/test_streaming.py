"""What only a run on one machine does: streamed shards, threads within a task, and parts on a local disk."""

import errno
import gzip
import os
import re
import tempfile
import threading
from pathlib import Path

import pytest
from conftest import InProcess
from helpers import contents, decoded, jsonl, make_texts, run, write
from test_resume import stop_after

import pretok
from pretok import PretokError
from pretok.config import FORMATS
from pretok.fs import folders, mounts, sinks, uploads
from pretok.jobs.recipe import Recipe
from pretok.pipeline import driver, encode, progress
from pretok.pipeline.work import folder, names
from pretok.pipeline.writing import assemble
from pretok.sources import streams, tasks
from pretok.sources.files import File

TEXTS = make_texts(1500)


@pytest.fixture(autouse=True)
def small_parts(in_process, small_tasks, monkeypatch):
    monkeypatch.setattr(encode, "PART_BYTES", 20_000)
    monkeypatch.setattr(streams, "BATCH_BYTES", 3000)
    monkeypatch.setattr(sinks, "STEP_BYTES", 4096)
    monkeypatch.setattr(sinks, "BLOCK_BYTES", 8192)
    write("in.jsonl", jsonl(TEXTS))


@pytest.fixture
def local(monkeypatch):
    return lambda: monkeypatch.setattr(InProcess, "is_local", True)


@pytest.mark.parametrize(
    "config", [*({"format": name} for name in FORMATS), {"max_tokens": 31_000}, {"shard_tokens": 90}]
)
def test_streamed_shards_have_the_same_bytes(local, monkeypatch, config):
    config = {
        "shard_tokens": 20_000,
        "validation": 0.1,
        "max_tokens": 9000 if "shard_tokens" in config else None,
    } | config
    run("in.jsonl", "whole", **config)
    local()
    streamed, stream = [], assemble.ShardStream
    monkeypatch.setattr(assemble, "ShardStream", lambda *given: streamed.append(1) or stream(*given))
    run("in.jsonl", **config)
    assert contents("out", "**/*") == contents("whole", "**/*") and len(streamed) >= 2


def test_a_bad_record_leaves_the_full_shards_and_no_open_one(local):
    local()
    write("in.jsonl", jsonl(TEXTS[:1000]) + b"bad\n")
    before = threading.active_count()
    with pytest.raises(PretokError, match="line 1001"):
        run("in.jsonl", shard_tokens=20_000)
    finished = contents("out", "train/*")
    assert threading.active_count() <= before and not list(Path("out/.pretok").glob("*.tmp"))
    write("in.jsonl", jsonl(TEXTS[:1000]) + jsonl(TEXTS[1000:]))
    run("in.jsonl", shard_tokens=20_000)
    assert decoded() == TEXTS and len(finished) >= 4 and finished.items() <= contents("out").items()


def test_a_full_disk_under_an_open_shard_stops_the_run(local, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    local()
    with monkeypatch.context() as patch, pytest.raises(PretokError, match="No space left"):
        patch.setattr(sinks, "_write_directly", full)
        run("in.jsonl")
    run("in.jsonl")
    assert decoded() == TEXTS


@pytest.mark.parametrize(
    ("tail", "on_error"), [(b"", "fail"), (b"bad\n" * 3, "skip"), (b"bad\n", "fail"), (b'{"te', "fail")]
)
def test_threads_within_a_task_change_nothing(local, monkeypatch, tail, on_error):
    def outcome(output):
        try:
            return run("in.jsonl.gz", output, shard_tokens=20_000, on_error=on_error, workers=3)
        except PretokError as error:
            return str(error)

    write("in.jsonl.gz", gzip.compress(jsonl(TEXTS) + tail + jsonl(TEXTS[:200]) * tail.endswith(b"\n")))
    alone = outcome("alone")
    local()
    threads, encode_batch = set(), Recipe.encode
    monkeypatch.setattr(Recipe, "encode", lambda *given: threads.add(threading.get_ident()) or encode_batch(*given))
    monkeypatch.setattr(encode, "THREADS_AFTER_BYTES", 10_000)
    monkeypatch.setitem(driver.POLL_SECONDS, True, 0)
    assert outcome("out") == alone and contents("out", "train/*") == contents("alone", "train/*")
    assert len(threads) > 1


def test_parts_wait_on_a_local_disk_where_the_output_is_on_the_network(local, monkeypatch, tmp_path):
    run("in.jsonl", "clean", shard_tokens=50_000)
    local()
    table = f"/dev/a / ext4 rw 0 0\nserver:/x {tmp_path}/far\\040away nfs4 rw 0 0\n"
    monkeypatch.setattr(mounts, "MOUNTS", Path(write("mounts", table)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(folder, "LEAST_FREE_BYTES", 0)
    for most, lose in [(256, False), (256, True), (3, False)]:
        monkeypatch.setattr(folder, "MOST_NEARBY", most)
        stop_after(20, "in.jsonl", output := f"far away/{most}{lose}", shard_tokens=50_000)
        nearby, far = list(Path("tmp").glob("*/*.train")), list(Path(output).glob(".pretok/*.train"))
        assert nearby and bool(far) == (most == 3)
        for path in nearby * lose:
            path.unlink()
        run("in.jsonl", output, shard_tokens=50_000)
        assert contents(output, "**/*") == contents("clean", "**/*") and not os.listdir("tmp")


def test_an_upload_needs_no_copy_on_disk_and_is_all_or_nothing(s3, monkeypatch):
    monkeypatch.setattr(uploads, "PART_BYTES", 5 << 20)
    monkeypatch.setattr(sinks, "STEP_BYTES", 1 << 20)
    remote, data = folders.folder_at(f"{s3.root}/out", scratch="missing"), os.urandom(11 << 20)
    for size in (0, 5, 10 << 20, len(data)):
        assert remote.write("a", data[:size]).checksum == folders.checksum(remote.read("a"))
    with pytest.raises(ZeroDivisionError), remote.create("b") as sink:
        sink.write(data)
        raise ZeroDivisionError
    assert list(remote.list()) == ["a"] and "Uploads" not in s3.client.list_multipart_uploads(Bucket=s3.bucket)


def test_progress_follows_max_tokens(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    pretok.run({"input": "in.jsonl", "tokenizer": "gpt2", "output": "out", "max_tokens": 30_000})
    shown = re.findall(r"(\S+) tokens of 30.0k tokens", capsys.readouterr().err)
    assert len(set(shown)) > 3 and shown[-1] == "30.0k"


def test_a_slow_part_tells_how_far_it_has_come(monkeypatch):
    told, save = [], folder.Work.save

    def noting(work, name, record, durable=False):
        told.extend([record] * (name == names.Part(name.split("-")[2] if "-part-" in name else "", 0).progress))
        save(work, name, record, durable)

    monkeypatch.setattr(encode, "PROGRESS_SECONDS", -1)
    monkeypatch.setattr(folder.Work, "save", noting)
    run(write("in.jsonl.gz", gzip.compress(jsonl(TEXTS))))
    assert len(told) > 2 and told == sorted(set(told))


def test_no_task_is_large_beside_the_work_of_one_of_many_workers(monkeypatch):
    monkeypatch.setattr(tasks, "SMALLEST", 4 << 20)
    files = [File(0, f"{n}.jsonl", f"/{n}.jsonl", 1 << 30, "", "jsonl", divisible=True) for n in range(8)]
    assert max(extent.size for task in tasks.plan_tasks(files) for extent in task.extents) <= (8 << 30) / 192 / 5
