"""--append."""

import json
import os
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from helpers import cli, contents, decoded, jsonl, make_texts, run, write
from recipes import described, lines
from test_resume import encoded, ends_within, inodes  # noqa: F401

import pretok
from pretok import ConfigError

OLD, NEW = make_texts(300), make_texts(200, seed=1)
pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize("extra", [{}, {"format": "arrow"}, {"shuffle": True}])
def test_only_new_files_are_read_and_no_old_shard_changes(encoded, capfd, extra):  # noqa: F811
    config = {"shard_tokens": 5000, "on_error": "skip"} | extra
    write("in/b.jsonl", jsonl(OLD) + b"bad\n")
    run("in", append=True, **config)
    old, before, first = contents("out", "*/shard*"), inodes("*/shard*"), decoded()
    write("in/a.jsonl", b"bad\n" + jsonl(NEW))
    with pytest.raises(ConfigError, match="--append"):
        run("in", **config)
    encoded.clear()
    os.utime("in/b.jsonl", (1, 1))
    manifest = run("in", append=True, **config)
    assert ("among themselves" in capfd.readouterr().err) == ("shuffle" in extra)
    assert sum(encoded) <= 2 * 201 and before.items() < inodes("*/shard*").items()
    assert old.items() < contents("out").items() and decoded()[:300] == first
    assert (sorted(decoded()[300:]), decoded()[300:] == NEW) == (sorted(NEW), "shuffle" not in extra)
    assert manifest["counts"]["read"] == manifest["sources"][0]["counts"]["read"] == 502
    assert [json.loads(line)["line"] for line in Path("out/skipped.jsonl").read_text().splitlines()] == [301, 1]
    assert sorted(name for name in os.listdir("out") if name[0] == ".") == []
    cli("verify", "out", "--source")
    if "format" in extra:
        assert len(datasets.load_from_disk("out")["train"]) == 500
    for name in ("in/a.jsonl", "in/b.jsonl"):
        os.utime(name, (2, 2))
    assert run("in", **config) == manifest and run("in", append=True, **config)["splits"] == manifest["splits"]


def test_the_old_output_is_whole_wherever_an_append_stops(encoded):  # noqa: F811
    config = {"shard_tokens": 5000, "validation": 0.1, "input": {"path": "in", "keep": True}}
    write("in/a.jsonl", jsonl(OLD))
    for output in ("clean", "out"):
        run(**config, output=output)
    old = decoded()
    write("in/b.jsonl", jsonl(NEW))
    run(**config, output="clean", append=True)
    stops = 0
    while not ends_within(2 + stops // 2, **config, append=True):
        stops += 1
        assert decoded() == old
    assert stops > 5 and contents("out", "**/*") == contents("clean", "**/*")


def test_new_sources_and_files_with_nothing_in_them():
    first = {"path": write("a.jsonl", lines({"text": text, "n": 1} for text in OLD)), "keep": ["n"]}
    run(first)
    second = {"path": write("in/b.jsonl", lines({"text": text, "n": 0.5} for text in NEW)), "keep": ["n"]}
    run([second, first], append=True)
    write("in/c.jsonl", jsonl([""]))
    manifest = run([second | {"path": "in"}, first], append=True)
    assert [(each["label"], each["documents"]) for each in manifest["sources"]] == [
        ("in/b.jsonl", 200),
        ("a.jsonl", 300),
    ]
    assert [(text, each["n"]) for text, each in described(source="in/b.jsonl")] == [(text, 0.5) for text in NEW]
    assert manifest["counts"]["empty"] == 1 and pq.read_table("out/train/shard-00000.parquet")["n"].type == "int64"
    assert run([second | {"path": "in"}, first]) == manifest
    pretok.convert("out", "new", format="raw")
    cli("verify", "new", "--source")


@pytest.mark.parametrize(
    ("change", "more", "message"),
    [
        (lambda: write("in/a.jsonl", jsonl(OLD + NEW)), {}, "a.jsonl has changed"),
        (lambda: write("in/a.jsonl", jsonl(OLD).replace(b"tide", b"time")), {}, "a.jsonl has changed"),
        (lambda: os.rename("in/a.jsonl", "in/c.jsonl"), {}, "a.jsonl, which is gone"),
        (list, {"eos": False}, "other settings"),
        (list, {"input": {"path": "in", "where": "id > 3"}}, "the where of in"),
        (list, {"max_tokens": 999}, "does not go with max_tokens"),
        (list, {"overwrite": True}, "choose one"),
    ],
)
def test_what_an_append_refuses(change, more, message):
    run(os.path.dirname(write("in/a.jsonl", jsonl(OLD))))
    before = contents("out", "**/*")
    write("in/b.jsonl", jsonl(NEW))
    change()
    with pytest.raises(ConfigError, match=message):
        run(**{"input": "in", "append": True} | more)
    assert contents("out", "**/*") == before


def test_from_the_command_line():
    job = ["run", f"input={os.path.dirname(write('in/a.jsonl', jsonl(OLD)))}", "tokenizer=gpt2", "output=out"]
    cli(*job)
    write("in/b.jsonl", jsonl(NEW))
    assert "documents  200" in cli(*job, "--append", "--dry-run").stdout
    assert "500 documents" in cli(*job, "--append").stdout
