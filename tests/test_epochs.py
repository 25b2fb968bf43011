"""A loader gives every token once in an epoch, through packing, ranks, resumes and appends."""

import itertools
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import documents, write
from outputs import KINDS, ROW, append, make, masked_documents

import pretok
from pretok import ConfigError, Loader
from pretok.fs.folders import checksum
from pretok.loader.sampling import Mixture, Order

pytestmark = pytest.mark.usefixtures("in_process")
FIXTURE = Path(__file__).parent / "data/version-1"


def train(data, world_size, batch_size, state=None, steps=None, seq_len=ROW, **options):
    """The rows that all ranks get, without those that are only padding, and the state after them."""
    ranks = [Loader(data, seq_len, batch_size, rank=n, world_size=world_size, **options) for n in range(world_size)]
    for loader in ranks if state else ():
        loader.load_state_dict(json.loads(state))
    batches = [batch for step in itertools.islice(zip(*ranks, strict=True), steps) for batch in step]
    assert len(batches) == world_size * (len(ranks[0]) if steps is None else steps)
    (state,) = {json.dumps(loader.state_dict()) for loader in ranks}
    return [row for batch in batches for row in np.stack(batch, 1).tolist() if any(row[0])], state


def trained(rows):
    """How often each input is trained to give each target."""
    return Counter(
        (a, b) for inputs, targets, _, mask in rows for a, b, bit in zip(inputs, targets, mask, strict=True) if bit
    )


def pairs(sequences):
    return Counter(
        (a, b) for ids, mask in sequences for a, b, bit in zip(ids, ids[1:], mask[1:], strict=False) if bit
    )


def expected_pairs(folder, kind):
    found = masked_documents(folder)
    return pairs([[[*itertools.chain(*each)] for each in zip(*found, strict=True)]] if kind == "text" else found)


@pytest.mark.parametrize("format", ["npy", "arrow"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_token_once_in_each_epoch(kind, format):
    make(kind, count=80, format=format)
    rows, _ = train("out", 1, 1, epochs=2)
    first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    assert trained(first) == expected_pairs("out", kind) and sorted(first) == sorted(second) and first != second
    assert sorted(train("out", 2, 4, shuffle=False)[0]) == sorted(first)
    loader = Loader("out", ROW, 7, world_size=3, epochs=2)
    assert len(loader) == 2 * loader.steps_per_epoch == 2 * -(-len(first) // 21)
    for steps in (1, loader.steps_per_epoch, len(loader)):
        before, state = train("out", 3, 7, steps=steps, epochs=2)
        assert before + train("out", 2, 5, state, epochs=2)[0] == rows
    assert train("out", 2, 5, train("out", 3, 7, epochs=1)[1], epochs=2)[0] == second


@pytest.mark.parametrize(("kind", "pack"), [*((kind, None) for kind in KINDS), ("text", "best_fit")])
def test_documents_and_borders_describe_a_batch(kind, pack):
    corpus, seen = pretok.open(make(kind, count=60, shard_tokens=1000)), []
    loader = Loader("out", ROW, 7, epochs=1, pack=pack)
    for step, batch in enumerate(loader):
        borders = batch.cu_seqlens
        assert borders.dtype == np.int32 and (borders[0], borders[-1]) == (0, 7 * ROW)
        assert batch.position_ids.ravel().tolist() == [n for size in np.diff(borders) for n in range(size)]
        for row, named in enumerate(loader.documents(step)):
            pieces = np.split(batch.inputs[row], np.flatnonzero(batch.position_ids[row] == 0)[1:])
            for piece, (folder, number) in zip(pieces, named, strict=False):
                assert folder == "out" and piece.astype(corpus.dtype).tobytes() in corpus[number].tobytes()
                seen += [number] * len(piece)
            assert not any(padding.any() for padding in pieces[len(named) :])
            if kind != "text":
                assert [len(piece) for piece in pieces[: len(named)]] == [len(corpus[n]) for _, n in named]
        if kind != "text" or pack:
            assert not batch.loss_mask.ravel()[borders[1:] - 1].any()
    assert Counter(seen) == {number: len(ids) for number, ids in enumerate(corpus)}


def test_a_list_is_one_pool_and_weights_outlast_every_corpus():
    make("best_fit", "a", 30), make("concatenate", "b", 90, seed=1, format="arrow")
    a, b = (train(folder, 1, 1, epochs=1)[0] for folder in "ab")
    pooled = train(["a", "b"], 2, 3, epochs=1)[0]
    assert sorted(pooled) == sorted(a + b) and 3 < sum(row in a for row in pooled[: len(pooled) // 2]) < len(a) - 3
    assert train(["a", "b"], 1, 4, shuffle=False)[0][: len(a)] == train("a", 1, 1, shuffle=False)[0]
    weighted = train({"a": 1, "b": 1}, 2, 3, epochs=1)[0]
    assert sorted(row for row in weighted if row not in a) == sorted(b) and len(weighted) == 2 * len(b) - 1


@pytest.mark.parametrize("weights", [[1], [0.5, 0.3, 0.2], [1, 97, 2, 5]])
def test_a_mixture_counts_and_inverts(weights):
    mixture = Mixture(weights)
    assert not any(mixture.reach(source, 0) for source in range(len(weights)))
    for position in range(500):
        source, earlier = mixture[position]
        assert mixture.taken(source, position) == earlier and mixture.reach(source, earlier + 1) == position + 1


@pytest.mark.parametrize("points", [(0, 0), (3, 4), (10, 15), (13, 24), (20, 40)])
def test_an_order_that_grows_twice_has_whole_epochs(points):
    order, taken = Order(10, 9, (0,)), []
    for point, size in zip(points, (15, 22), strict=True):
        taken += [order[n] for n in range(len(taken), point)]
        order.grow(point, size)
    taken += [order[n] for n in range(len(taken), order.end(5))]
    for epoch in range(5):
        size = next(size for size in (22, 15, 10) if sorted(taken[:size]) == list(range(size)))
        taken = taken[size:]
        assert size == 22 or epoch < 2
    assert not taken


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("kind", ["text", "best_fit", "chat"])
def test_going_on_after_appends(kind, shuffle):
    make(kind, count=50)
    rows, state = train("out", 2, 2, steps=3, epochs=1, shuffle=shuffle)
    for seed, steps in [(1, 2), (2, None), (3, None)]:  # The last append comes when the epoch is over.
        append("out", kind, 20, seed)
        more, state = train("out", seed, 3, state, steps, epochs=1, shuffle=shuffle)
        rows += more
    assert trained(rows) == expected_pairs("out", kind)
    assert sorted(train("out", 1, 5, state, epochs=2, shuffle=shuffle)[0]) == sorted(rows)


@pytest.mark.parametrize("data", [["a", "b"], {"a": 2, "b": 1}])
def test_an_append_to_one_of_several(data):
    make("best_fit", "a", 20), make("best_fit", "b", 40, seed=1)
    rows, state = train(data, 1, 4, steps=5, epochs=1)
    append("b", "best_fit", 20, 2)
    rows += train(data, 2, 3, state, epochs=1)[0]
    a, b = (train(folder, 1, 1, epochs=1)[0] for folder in "ab")
    assert sorted(row for row in rows if row not in a) == sorted(b) and all(row in rows for row in a)


def test_an_append_to_a_folder_that_a_mix_is_repeating():
    make("best_fit", "a", 90), make("best_fit", "b", 6, seed=1)
    rows, state = train({"a": 4, "b": 1}, 1, 4, steps=10, epochs=1)
    append("b", "best_fit", 40, 2)
    rows += train({"a": 4, "b": 1}, 1, 4, state, epochs=1)[0]
    assert all(row in rows for row in train("b", 1, 1, epochs=1)[0])


@pytest.mark.parametrize("old", json.loads((FIXTURE / "loader-states.json").read_bytes()))
def test_states_of_version_1_keep_their_order(old):
    state = old["state"]
    for targets in old["targets"] or [None]:  # Each step goes on from a state of the present version.
        loader = Loader(FIXTURE / old["folder"], batch_size=2, **old["arguments"])
        loader.load_state_dict(state)
        batch = next(iter(loader), None)
        assert (batch and (batch.targets * batch.loss_mask).tolist()) == targets
        state = loader.state_dict()


def test_a_state_of_version_1_after_an_append():
    shutil.copytree(FIXTURE / "npy", "out")
    os.utime(
        write("in.jsonl", bytes(468)), ns=(0, 1798913402745522162)
    )  # An old file that seems the same is not read.
    append("out", "text", 3, 1, shard_tokens=32)
    state = json.loads((FIXTURE / "loader-states.json").read_bytes())[-1]["state"]
    rows, _ = train("out", 1, 1, json.dumps(state), seq_len=5, shuffle=False)
    found = [target for _, targets, _, mask in rows for target in itertools.compress(targets, mask)]
    assert found == [*itertools.chain(*documents()[3:])]


def test_the_rows_that_saved_states_count_stay_the_same():
    loader = Loader(make("text"), ROW, 1000, epochs=1, pack="best_fit")
    assert checksum(repr(loader.documents(0)).encode()) == "a3cbd9ed7144966e"


def test_wrong_lengths_name_the_way_out():
    make("packed_chat", "packed", 30), make("chat", "plain", 30)
    with pytest.raises(ConfigError, match=f"seq_len must be {ROW}, not {ROW - 1}.*pack='best_fit'"):
        Loader("packed", ROW - 1)
    assert trained(train("packed", 1, 2, seq_len=300, epochs=1, pack="best_fit")[0]) == expected_pairs(
        "plain", "chat"
    )
    longest = max(map(len, documents("plain")))
    with pytest.raises(ConfigError, match=f"Raise seq_len to {longest}, .*chat.max_length=.*pack='concatenate'"):
        Loader("plain", longest - 1)[0]
    assert Loader("plain", longest)[0].loss_mask.any()
    with pytest.raises(ConfigError, match="other data"):
        Loader("plain", ROW).load_state_dict(Loader("plain", ROW, pack="concatenate").state_dict())


@pytest.mark.parametrize("kind", ["text", "chat", "best_fit"])
def test_the_dataset_has_the_rows_of_all_ranks(kind):
    rows, _ = train(make(kind, count=40), 1, 1, epochs=1)
    dataset = Loader("out", ROW, 3, rank=1, world_size=2).dataset()
    for example, (inputs, targets, positions, mask) in zip(dataset, rows, strict=True):
        assert (example["input_ids"].tolist(), example["position_ids"].tolist()) == (inputs, positions)
        assert example["labels"].tolist() == [-100, *np.where(mask, targets, -100)[:-1]]
