"""Formats, splits, max_tokens, the shuffle, and convert."""

import itertools
import struct
from collections import Counter
from pathlib import Path

import datasets
import numpy as np
import pytest
from helpers import cli, contents, decoded, documents, jsonl, make_texts, run, write, write_parquet

import pretok
from pretok import ConfigError, PretokError
from pretok.config import FORMATS
from pretok.pipeline import encode, shuffle
from pretok.shards.formats import arrow

pytestmark = pytest.mark.usefixtures("in_process", "small_tasks")
TEXTS = make_texts(900)


@pytest.fixture(autouse=True)
def corpus(in_scratch_folder, monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_TOKENS", 3000)
    write("in.jsonl", jsonl(TEXTS))


@pytest.mark.parametrize("tokenizer", ["gpt2", "llama3"])
@pytest.mark.parametrize("format", FORMATS)
def test_convert_gives_the_bytes_of_a_run(load, format, tokenizer):
    settings = {"format": format, "shard_tokens": 9000}
    plain = run("in.jsonl", "plain", tokenizer=tokenizer, validation=0.1)
    direct = run(
        write_parquet("in.parquet", TEXTS, row_group_size=77), tokenizer=tokenizer, validation=0.1, **settings
    )
    converted = pretok.convert("plain", "converted", **settings)
    assert contents("converted") == contents("out")
    assert (converted["splits"], converted["counts"]) == (direct["splits"], plain["counts"])
    pretok.convert("out", "back", format="npy", shard_tokens="100M")
    assert contents("back") == contents("plain")
    texts = [
        load(tokenizer).decode(ids, skip_special=True)
        for split in direct["splits"]
        for ids in documents("out", split)
    ]
    assert sorted(texts) == sorted(TEXTS)


@pytest.mark.parametrize(
    ("tokenizer", "header", "delimiter"), [("gpt2", (20240520, 1), 50256), ("llama3", (20240801, 7), 128000)]
)
def test_llmc(load, tokenizer, header, delimiter):
    manifest = run("in.jsonl", format="llmc", tokenizer=tokenizer)
    data, expected = Path("out/train/shard-00000.bin").read_bytes(), []
    for text in TEXTS:
        expected += [delimiter, *load(tokenizer).encode(text)]
    assert struct.unpack("<256i", data[:1024]) == (*header, len(expected), *[0] * 253)
    assert np.frombuffer(data[1024:], manifest["dtype"]).tolist() == expected


@pytest.mark.parametrize(
    ("config", "message"), [({"shard_tokens": "2B"}, "under 2 GiB"), ({"bos": False}, "delimiter")]
)
def test_what_llmc_would_reject(config, message):
    with pytest.raises(ConfigError, match=message):
        run("in.jsonl", format="llmc", **config)


def test_load_from_disk_and_raw():
    run("in.jsonl", format="arrow", shard_tokens=9000, validation=0.2)
    for split, dataset in datasets.load_from_disk("out").items():
        assert list(dataset["input_ids"]) == documents("out", split)
    pretok.convert("out", "raw", format="raw", shard_tokens="1B")
    assert np.fromfile("raw/train/shard-00000.bin", np.uint16).tolist() == [*itertools.chain(*documents())]


def test_the_summary_has_the_line_to_paste():
    run("in.jsonl")
    assert "--data-path m/train/shard-00000\n" in cli("convert", "out", "m", "format=megatron").stdout
    assert "token_size=2" in cli("convert", "out", "d", "format=datatrove").stdout


def test_validation_depends_on_the_text_alone(load):
    run(["in.jsonl", "in.jsonl"], validation=0.2)
    run("in.jsonl", "other", validation=0.2, tokenizer="llama3", shuffle=True, seed=5)
    held_out = set(decoded("out", "validation"))
    assert 140 < len(held_out) < 220 and decoded() == [text for text in TEXTS if text not in held_out] * 2
    assert {load("llama3").decode(ids[1:-1]) for ids in documents("other", "validation")} == held_out


@pytest.mark.parametrize("slack", [0, 1])
@pytest.mark.parametrize("count", [1, 37, 500])
def test_max_tokens(count, slack):
    run("in.jsonl", "whole", validation=0.2)
    train = documents("whole")
    end = TEXTS.index(decoded("whole")[count - 1 + slack]) + 1
    config = {"validation": 0.2, "max_tokens": sum(map(len, train[:count])) + slack, "shard_tokens": 5000}
    clean = run("in.jsonl", "clean", **config)
    assert documents("clean") == train[:count] and clean["counts"]["read"] == end - slack
    write("dirty/a.jsonl", jsonl(TEXTS[:end]) + b'{"text": null}\nbad\n' + jsonl(TEXTS))
    write("dirty/b.parquet", "cut short")
    for on_error in ("fail", "skip"):
        dirty = run("dirty", on_error, on_error=on_error, **config)
        assert (dirty["counts"], contents(on_error)) == (clean["counts"], contents("clean"))


def test_max_tokens_ends_an_endless_input(monkeypatch):
    monkeypatch.setattr(encode, "PART_BYTES", 50_000)
    endless = datasets.IterableDataset.from_generator(lambda: ({"text": "a"} for _ in itertools.count()))
    assert run(endless, max_tokens=10_001)["splits"]["train"]["tokens"] == 10_000
    with pytest.raises(PretokError, match="longer than max_tokens"):
        run("in.jsonl", "none", max_tokens=1)


def test_shuffle(monkeypatch):
    sources = [write(f"{seed}.jsonl", jsonl(make_texts(700, seed))) for seed in range(3)]
    settings = {"shuffle": True, "seed": 7, "shard_tokens": 9000}
    run(sources, "plain")
    manifest = run(sources, **settings)
    assert sorted(documents()) == sorted(documents("plain"))
    origins = iter(text[0] for text in decoded())
    assert all(
        len({*itertools.islice(origins, shard["documents"])}) == 3
        for shard in manifest["splits"]["train"]["shards"]
    )
    run(sources, "reseeded", **settings | {"seed": 8})
    assert documents("reseeded") != documents()
    pretok.convert("out", "kept", format="megatron")
    assert documents("kept") == documents()

    # As for a corpus far larger than memory: several rounds, of many runs each.
    for name, value in {"RUN_BYTES": 20_000, "BUCKET_BYTES": 8000, "MOST_BITS": 2}.items():
        monkeypatch.setattr(shuffle, name, value)
    run(sources, "rounds", **settings)
    pretok.convert("plain", "converted", **settings)
    monkeypatch.setattr(shuffle, "EARLY_BYTES", 30_000)
    run(sources, "early", **settings)
    assert contents("out") == contents("rounds") == contents("converted") == contents("early")


def test_every_order_is_as_likely():
    counts = Counter(tuple(shuffle.shuffle_keys(0, 4, seed).argsort()) for seed in range(24_000))
    assert len(counts) == 24 and sum((count - 1000) ** 2 / 1000 for count in counts.values()) < 50  # p = 0.001


def test_convert_refuses_damage_and_itself():
    run("in.jsonl")
    with pytest.raises(ConfigError, match="new folder"):
        pretok.convert("out", "./out", overwrite=True)
    with pytest.raises(ConfigError, match="cannot set 'validation'"):
        pretok.convert("out", "new", validation=0.5)
    shard = Path("out/train/shard-00000.npy")
    shard.write_bytes(shard.read_bytes()[:-2] + b"\0\0")
    with pytest.raises(PretokError, match="checksum"):
        pretok.convert("out", "new")
