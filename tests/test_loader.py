import itertools
import json
import multiprocessing
import os
import pickle
import resource
import sys
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest
from helpers import documents, jsonl, make_texts, run, write

import pretok
from pretok import ConfigError, Loader
from pretok.loader.sampling import Mixture, permute
from pretok.shards import corpus

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def mix():
    for seed, (name, format) in enumerate([("web", "npy"), ("code", "arrow")]):
        run(write(f"{name}.jsonl", jsonl(make_texts(150, seed))), name, format=format, shard_tokens=700)
    return {"web": 0.7, "code": 0.3}


def rows(loaders, steps):
    return [np.concatenate([np.hstack(loader[step]) for loader in loaders]) for step in range(steps)]


@pytest.mark.parametrize("size", [1, 2, 3, 17, 256, 257, 65_537])
def test_permutations_are_bijections(size):
    assert sorted(permute(index, size, (0, 0, 0)) for index in range(size)) == list(range(size))


def test_permutations_look_random():
    first = np.array([permute(index, 1 << 20, (0, 0, 0)) for index in range(1024)])
    assert all(440 < np.count_nonzero(first >> bit & 1) < 584 for bit in range(20))
    orders = Counter(tuple(permute(index, 3, (seed,)) for index in range(3)) for seed in range(1200))
    assert len(orders) == 6 and min(orders.values()) > 150


def test_mixing_is_even_and_skips_nothing():
    mixture, seen = Mixture([0.5, 0.3, 0.2]), [0, 0, 0]
    for position in range(1000):
        source, earlier = mixture[position]
        assert earlier == seen[source]
        seen[source] += 1
        assert abs(seen[1] - 0.3 * position) < 2
    assert seen == [500, 300, 200]


@pytest.mark.parametrize("seq_len", [1, 64, 2000])
@pytest.mark.parametrize("folder", ["web", "code"])
def test_one_pass(mix, folder, seq_len):
    ids = np.concatenate(documents(folder))
    places = np.concatenate([np.arange(len(each)) for each in documents(folder)])
    ranks = [Loader(folder, seq_len, 3, rank=rank, world_size=2, shuffle=False) for rank in range(2)]
    batches = [batch for step in zip(*ranks, strict=True) for batch in step]
    inputs, targets, positions, mask = (np.concatenate(arrays).ravel() for arrays in zip(*batches, strict=True))
    real = len(ids) - 1
    assert mask[:real].all() and not mask[real:].any() and inputs.dtype == targets.dtype == np.int64
    assert np.array_equal(inputs[:real], ids[:-1]) and np.array_equal(targets[:real], ids[1:])
    assert np.array_equal(positions[:real], np.minimum(places[:-1], np.arange(real) % seq_len))
    assert len(list(ranks[0])) == len(ranks[0]) == len(batches) // 2


def test_each_epoch_has_every_window_in_a_new_order(mix):
    ids = np.concatenate(documents("web")).tolist()
    windows = [ids[start : start + 32] for start in range(0, len(ids) - 32, 32)]
    first, second = (batch.inputs.tolist() for batch in itertools.islice(Loader("web", 32, len(windows)), 2))
    assert sorted(first) == sorted(second) == sorted(windows) and first != second != windows


def test_ranks_and_resuming(mix):
    whole = rows([Loader(mix, 32, 16, seed=3)], 60)
    eight = [Loader(mix, 32, 2, seed=3, rank=rank, world_size=8) for rank in range(8)]
    assert np.array_equal(rows(eight, 60), whole)
    for loader in eight:
        list(itertools.islice(loader, 25))
    (state,) = {json.dumps(loader.state_dict()) for loader in eight}
    assert json.loads(state) == eight[0].state_dict(steps=25)
    os.rename("web", "moved")
    two = [Loader({"moved": 7, "code": 3}, 32, 8, seed=3, rank=rank, world_size=2) for rank in range(2)]
    for loader in two:
        loader.load_state_dict(json.loads(state))
    assert np.array_equal(rows(pickle.loads(pickle.dumps(two)), 35), whole[25:])
    for other in (Loader("code", 32, seed=3), Loader({"moved": 7, "code": 3}, 32, seed=4)):
        with pytest.raises(ConfigError, match="other data"):
            other.load_state_dict(json.loads(state))


def test_the_launcher_gives_the_rank(mix, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert np.array_equal(Loader(mix, 16)[0].inputs[0], Loader(mix, 16, 4, rank=0, world_size=1)[0].inputs[3])


def test_refusals(mix):
    run("web.jsonl", "llama", tokenizer="llama3")
    with pytest.raises(ConfigError, match="different tokenizers"):
        Loader({"web": 1, "llama": 1}, 8)
    with pytest.raises(ConfigError, match="too few"):
        Loader("web", 10**6)
    for name, value in [("data", []), ("epochs", 0), ("epochs", 1.5), ("pack", "bfd")]:
        with pytest.raises(ConfigError, match=f"{name} must be"):
            Loader(**{"data": "web", "seq_len": 8, name: value})


def test_thousands_of_shards_need_no_descriptors():
    run(write("in.jsonl", jsonl(make_texts(300, words=2))), shard_tokens=1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 30, limits[1]))
    try:
        kept = list(pretok.open("out"))
        assert len(kept) == 300 and Loader("out", 512, 64)[0].inputs.shape == (64, 512)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_pass_restored_at_its_end_starts_again(in_process):
    run(write("in.jsonl", jsonl(make_texts(20))), "short")
    first, second = (pretok.Loader("short", 16, shuffle=False) for _ in range(2))
    steps = len(list(first))
    second.load_state_dict(first.state_dict())
    assert [len(list(second)) for _ in range(2)] == [0, steps]


def test_a_state_never_guesses_the_steps(mix):
    first, second = Loader(mix, 16, 2), Loader(mix, 16, 2)
    assert first.state_dict()["position"] == 0
    first[0]
    with pytest.raises(ConfigError, match=r"state_dict\(steps=...\)"):
        first.state_dict()
    second.load_state_dict(first.state_dict(steps=10))
    second[0], second[1]
    assert second.state_dict(steps=2)["position"] == 24
    with pytest.raises(ConfigError, match="subtract the step"):
        second.state_dict(steps=12)
    next(iter(second))
    assert second.state_dict()["position"] == 22


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_loader_knows_what_its_workers_fetched(mix, method):
    loader = Loader(mix, 16)
    worker = multiprocessing.get_context(method).Process(target=loader.__getitem__, args=[3])
    worker.start()
    worker.join()
    with pytest.raises(ConfigError, match="fetched by index"):
        loader.state_dict()


def mappings():
    return Path("/proc/self/maps").read_text().count(os.getcwd())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("shards", "budget"), [(20, 30), pytest.param(4096, None, marks=pytest.mark.heavy)])
def test_all_corpora_share_one_budget_of_mappings(shards, budget, monkeypatch):
    monkeypatch.setattr(corpus, "MAPPED_SHARDS", budget or corpus.MAPPED_SHARDS)
    monkeypatch.setattr(corpus, "_mapped", deque())
    run(write("in.jsonl", jsonl(["one two three"] * shards)), format="megatron", shard_tokens=1)
    for number in range(8):
        os.symlink("out", f"link{number}")
    loader = Loader({f"link{number}": 1 for number in range(8)}, 4, 8 * shards)
    assert (loader[0].inputs == documents()[0]).all()
    assert mappings() == 2 * corpus.MAPPED_SHARDS
    del loader
    assert mappings() == 0
