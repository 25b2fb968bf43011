"""The work folder: its parts, its blocks, and work that another version left."""

import dataclasses
import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, jsonl, make_texts, run, write
from test_resume import inodes, stop_after

import pretok
from pretok import ConfigError
from pretok.documents import Documents
from pretok.jobs.recipe import Recipe
from pretok.pipeline import encode
from pretok.pipeline.work import names
from pretok.pipeline.work.blocks import BlockWriter, Schema
from pretok.pipeline.work.folder import Work
from pretok.sources import streams

TEXTS = make_texts(600)


@pytest.fixture(autouse=True)
def small_parts(in_process, monkeypatch):
    monkeypatch.setattr(encode, "PART_BYTES", 10_000)


@pytest.mark.parametrize("chat", [False, True])
def test_parts_and_digests_do_not_depend_on_batches(monkeypatch, chat):
    turns = [[{"role": "user", "content": text}, {"role": "assistant", "content": "Yes."}] for text in TEXTS]
    lines = jsonl(turns, "messages") if chat else jsonl([*TEXTS, "", "\ud800"])
    write("in.jsonl.gz", gzip.compress(lines + b"\nbad\n" + lines))
    config = {"on_error": "skip"} | ({"chat": True, "tokenizer": "llama3"} if chat else {})
    for size in (100, 3000, 1 << 20):
        monkeypatch.setattr(streams, "BATCH_BYTES", size)
        run("in.jsonl.gz", f"out{size}", **config)
        assert contents(f"out{size}", "**/*") == contents("out100", "**/*")
        stop_after(12, "in.jsonl.gz", "resumed", **config) if size < 1 << 20 else None
    run("in.jsonl.gz", "resumed", **config)
    assert contents("resumed", "**/*") == contents("out100", "**/*")


def test_a_digest_tells_where_records_end():
    run(write("in.jsonl", jsonl(["ab", "c"])))
    write("in.jsonl", jsonl(["a", "bc"]))
    os.utime("in.jsonl", (1, 1))
    with pytest.raises(ConfigError, match="has changed"):
        run("in.jsonl")


def test_columns_stay_with_their_documents(tmp_path):
    ids = np.arange(7, dtype=np.uint16)
    columns = {"next": (ids + 1).astype(np.uint8)}, {"first": np.array([0, 1, 4], np.int32)}
    documents = Documents(ids, np.array([0, 1, 4, 7]), *columns)
    work = Work(str(tmp_path))
    with work.create("file") as sink:
        writer = BlockWriter(sink, "file", Schema.of(documents))
        writer.add(Documents.join([documents[2:], documents.take(np.array([1, 0]))]))
        writer.add(documents.between(np.array([0, 1, 4]), np.array([1, 2, 6])).astype("uint16"))
        block = writer.finish()
    found = work.documents(block)
    assert found.ids.tolist() == [4, 5, 6, 1, 2, 3, 0, 0, 1, 4, 5]
    assert found.per_token["next"].tolist() == (found.ids + 1).tolist()
    assert found.per_document["first"].tolist() == [4, 1, 0, 0, 1, 4]


def begin_with_the_first_release(**config):
    """Its shards' records have no prefix, and its receipts cannot be decoded."""
    write("in.jsonl", jsonl(TEXTS))
    work = Work("out/.pretok")
    while len(work.shard_records("train")) < 3:
        stop_after(15, "in.jsonl", **config)
    for path in list(Path(work.url).glob(f"{names.VERSION}-*")):
        path.rename(path := path.with_name(path.name.split("-", 2)[2]))
        if not names.shard_of(path.name):
            work.save(path.name, "of another shape")
    recorded = len(work.shard_records("train"))
    return dict(sorted(inodes().items())[:recorded])


@pytest.mark.parametrize("shuffle", [False, True])
def test_finished_shards_of_another_version_are_kept(shuffle):
    config = {"shard_tokens": 2000, "shuffle": shuffle}
    finished = begin_with_the_first_release(**config)
    stop_after(8, "in.jsonl", **config)
    run("in.jsonl", **config)
    run("in.jsonl", "clean", **config)
    assert finished.items() <= inodes().items() and contents("out", "**/*") == contents("clean", "**/*")


@pytest.mark.parametrize("shuffle", [False, True])
def test_shards_that_this_version_would_not_write_are_refused(shuffle, monkeypatch):
    config = {"shard_tokens": 2000, "shuffle": shuffle}
    finished, read = begin_with_the_first_release(**config), Recipe.read

    def read_differently(job, extent):
        for batch in read(job, extent):
            data = batch.values.data.tobytes().replace(b"tide", b"time")
            batch.values = dataclasses.replace(batch.values, data=np.frombuffer(data, np.uint8))
            yield batch

    monkeypatch.setattr(Recipe, "read", read_differently)
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"another version of pretok, and its train/shard-0000.\.npy"):
            run("in.jsonl", **config)
    assert finished.items() <= inodes().items() and not Path("out/manifest.json").exists()


def test_a_touched_input_of_a_finished_older_output():
    manifest = run(write("in.jsonl", jsonl(TEXTS))) | {"text_digest": "0123456789abcdef"}
    write("out/manifest.json", json.dumps(manifest))
    assert run("in.jsonl")["text_digest"] == manifest["text_digest"]
    os.utime("in.jsonl", (1, 1))
    with pytest.raises(ConfigError, match=r"only touched.*Another version"):
        run("in.jsonl")


def test_resuming_tells_how_much_is_kept(capsys):
    stop_after(8, write("in.jsonl", jsonl(TEXTS)))
    pretok.run({"input": "in.jsonl", "tokenizer": "gpt2", "output": "out"})
    assert re.search(r"Resuming with [1-9][\d.]* ?[kK] tokens already encoded, and 0 fin", capsys.readouterr().err)


def test_a_name_like_a_dataset_gets_a_hint():
    with pytest.raises(ConfigError, match=r"input\.dataset=org/name"):
        run("org/name")
