"""`pack`: rows, and what is in them."""

import itertools
import random
from collections import Counter

import datasets
import numpy as np
import pytest
from chats import answer, user
from helpers import cli, contents, documents, jsonl, make_texts, run, write
from hypothesis import given
from hypothesis import strategies as st
from test_resume import encoded, ends_within  # noqa: F401

import pretok
from pretok import ConfigError, PretokError
from pretok.documents import Documents, offsets_of
from pretok.shards import packing

TEXTS = make_texts(500, words=80)
CONCATENATE = {"length": 64, "method": "concatenate"}
pytestmark = pytest.mark.usefixtures("in_process")


def rows(folder="out"):
    """Each row's documents."""
    found = []
    for chunk in pretok.open(folder).chunks():
        pieces = [ids.tolist() for ids in np.split(chunk.ids, chunk.ends[:-1])]
        found += [pieces[first:last] for first, last in itertools.pairwise([0, *chunk.rows])]
    return found


def flat(lists):
    return list(itertools.chain.from_iterable(lists))


@given(st.lists(st.integers(1, 20), max_size=60))
def test_best_fit_is_the_obvious_loop(lengths):
    rooms, expected = [], {}
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if not (fitting := [row for row, room in enumerate(rooms) if room >= lengths[index]]):
            fitting, rooms = [len(rooms)], [*rooms, 20]
        expected[index] = row = min(fitting, key=rooms.__getitem__)
        rooms[row] -= lengths[index]
    assert dict(enumerate(packing.best_fit(np.array(lengths, int), 20))) == expected


def test_windows_stay_as_they_are_for_the_loaders_saved_states():
    assert list(map(packing.window_tokens, (1000, 4096, 32768))) == [4_194_000, 1 << 22, 1 << 23]


@pytest.mark.parametrize("length", [1024, 4096, 32768])
def test_rows_of_web_like_documents_are_over_99_percent_full(length):
    lengths = np.random.default_rng(0).lognormal(np.log(500), 1.1, 20_000).astype(int) + 1
    batch = Documents(np.zeros(lengths.sum(), np.uint16), offsets_of(lengths))
    count = sum(some.per_document["ends_row"].sum() for some in packing.pack([batch], length, "best_fit", 0))
    assert 0.99 < lengths.sum() / (count * length) <= 1


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("format", ["npy", "arrow"])
def test_best_fit_cuts_only_what_is_longer_than_a_row(format, shuffle):
    source = {"path": write("in.jsonl", jsonl(TEXTS)), "keep": True}
    run(source, "plain")
    run(source, pack=64, format=format, shuffle=shuffle, shard_tokens=9000)
    whole, corpus = documents("plain"), pretok.open("out")
    pieces = [(row, *ids[at : at + 64]) for row, ids in enumerate(whole, 1) for at in range(0, len(ids), 64)]
    assert Counter((corpus.metadata(n)["row"], *ids) for n, ids in enumerate(documents())) == Counter(pieces)
    sizes = [len(flat(row)) for row in rows()]
    assert flat(rows()) == documents() and max(sizes) == 64 and np.mean(sizes) > 62
    firsts = [corpus.metadata(n)["row"] for n in offsets_of(np.array(list(map(len, rows()))))[:-1]]
    assert (firsts == sorted(firsts)) != shuffle
    cli("verify", "out", "--source")
    if format == "arrow":
        expected = [
            {"input_ids": flat(row), "labels": flat(row), "seq_lengths": list(map(len, row))} for row in rows()
        ]
        assert datasets.load_from_disk("out")["train"].to_list() == expected


@pytest.mark.parametrize("shuffle", [False, True])
def test_concatenate_fills_every_row_but_the_last(small_tasks, shuffle):
    run(write("in.jsonl", jsonl([*TEXTS, " ".join(TEXTS[:90])])), "plain", shuffle=shuffle)
    manifest = run("in.jsonl", pack=CONCATENATE, shuffle=shuffle, shard_tokens=3000)
    stream, found = flat(documents("plain")), list(map(flat, rows()))
    expected = [stream[at : at + 64] for at in range(0, len(stream), 64)]
    assert sorted(found) == sorted(expected) and found[-1] == expected[-1] and (found == expected) != shuffle
    assert max(shard["tokens"] for shard in manifest["splits"]["train"]["shards"]) <= 3000
    assert "% full" in cli("inspect", "out").stdout
    cli("verify", "out", "--source")


@pytest.mark.parametrize("pack", [64, CONCATENATE])
def test_convert_packs_like_a_run_and_keeps_rows_that_it_finds(pack):
    run(write("in.jsonl", jsonl(TEXTS)), "plain")
    run("in.jsonl", pack=pack, shard_tokens=9000)
    pretok.convert("plain", "packed", pack=pack, shard_tokens=9000)
    assert contents("packed") == contents("out")
    pretok.convert("out", "arrow", format="arrow", shard_tokens=1000)
    assert rows("arrow") == rows()
    pretok.convert("out", "shorter", pack=50)
    assert Counter(flat(documents("shorter"))) == Counter(flat(documents("plain")))
    cli("verify", "shorter")
    with pytest.raises(ConfigError, match="would ignore the rows"):
        pretok.convert("out", "megatron", format="megatron")
    with pytest.raises(ConfigError, match="cannot change the bos or eos"):
        pretok.convert("out", "bare", eos=False)


@pytest.mark.parametrize("extra", [{"pack": 64}, {"pack": CONCATENATE}, {"pack": CONCATENATE, "shuffle": True}])
def test_the_same_bytes_wherever_a_run_stops(encoded, extra):  # noqa: F811
    config, rng = {"shard_tokens": 3000, "validation": 0.1} | extra, random.Random(0)
    run(write("in.jsonl", jsonl(TEXTS)), "clean", **config)
    for output in map(str, range(2)):
        while not ends_within(rng.randrange(5, 80), "in.jsonl", output, **config):
            pass
        assert contents(output, "**/*") == contents("clean", "**/*")


def test_a_conversation_is_never_cut_across_rows():
    chats = [[user(text[:30]), answer(text)] for text in TEXTS[:99]]
    config = {"input": write("in.jsonl", jsonl(chats, "messages")), "tokenizer": "llama3", "chat": True}
    manifest = run(**config, pack=100, format="arrow")
    run(**config | {"chat": {"max_length": 100}}, output="plain")
    packed, plain = (
        sorted((ids.tolist(), corpus.loss_mask(n).tolist()) for n, ids in enumerate(corpus))
        for corpus in map(pretok.open, ("out", "plain"))
    )
    assert packed == plain and manifest["counts"]["truncated"] and len(rows()) < 99
    with pytest.raises(PretokError, match="a row has only 50"):
        pretok.convert("plain", "short", pack=50)
    with pytest.raises(ConfigError, match="longer than a packed row"):
        run(**config | {"chat": {"max_length": 101}}, pack=100)
    with pytest.raises(ConfigError, match="would cut conversations"):
        run(**config, pack=CONCATENATE)
