import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cli, contents, documents, jsonl, make_texts, run, write
from test_tokenizers import GOLDEN

import pretok
from pretok import ConfigError, PretokError

pytestmark = pytest.mark.usefixtures("in_process")
HELLO = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def conversations(count):
    rng, texts = random.Random(0), iter(make_texts(5 * count))
    roles = ["system", "user", "assistant", "user", "assistant"]
    return [[{"role": role, "content": next(texts)} for role in roles[: rng.randint(1, 5)]] for _ in range(count)]


def chat(input, output="out", **config):
    return run(input, output, **{"tokenizer": "llama3.1", "chat": True, **config})


@pytest.mark.parametrize("case", GOLDEN["chat"])
def test_golden(load, case):
    ids, mask = load("llama3-torchtune").encode_chat(case["messages"], case["max_length"], case["headers"])
    assert (ids.tolist(), mask.tolist()) == (case["ids"], case["loss_mask"])


@pytest.mark.parametrize(
    ("name", "text", "trained"),
    [
        (
            "llama4",
            "<|begin_of_text|><|header_start|>user<|header_end|>\n\nHi<|eot|>{}<|end_of_text|>",
            "<|header_start|>assistant<|header_end|>\n\nHello<|eot|>",
        ),
        ("zhinao", "<|im_start|>user\nHi<|im_end|>\n{}<eod>", "<|im_start|>assistant\nHello<|im_end|>\n"),
    ],
)
def test_other_formats(load, name, text, trained):
    ids, mask = load(name).encode_chat(HELLO)
    assert (load(name).decode(ids), load(name).decode(ids[mask == 1])) == (text.format(trained), trained)


@pytest.mark.parametrize("format", ["npy", "arrow", "datatrove"])
def test_pipeline(load, format):
    given = conversations(700)
    write("in.jsonl", jsonl([*given, None, []], "messages"))
    counts = chat("in.jsonl", format=format, shard_tokens=20_000, chat={"max_length": 250})["counts"]
    expected, corpus = [load("llama3.1").encode_chat(each, 250) for each in given], pretok.open("out")
    assert documents() == [ids.tolist() for ids, _ in expected]
    assert [corpus.loss_mask(n).tolist() for n in range(len(given))] == [mask.tolist() for _, mask in expected]
    assert counts["truncated"] == sum(len(load("llama3.1").encode_chat(each)[0]) > 250 for each in given) > 0
    assert (counts["untrained"], counts["empty"]) == (sum(not mask.any() for _, mask in expected), 2)
    cli("verify", "out", "--source")


def test_arrow_columns(load):
    chat(write("in.jsonl", jsonl([HELLO], "messages")), format="arrow")
    (row,), (ids, mask) = (
        pa.ipc.open_stream("out/train/shard-00000.arrow").read_all().to_pylist(),
        load("llama3.1").encode_chat(HELLO),
    )
    labels = [id_ if trained else -100 for id_, trained in zip(ids.tolist(), mask, strict=True)]
    assert row == {"input_ids": ids.tolist(), "attention_mask": [1] * len(ids), "labels": labels}


def test_parquet_and_sharegpt():
    given, names = conversations(700), {"user": "human", "assistant": "gpt", "system": "system"}
    given[3][0]["masked"] = False
    shared = [
        [{"from": names[m["role"]], "value": m["content"], "masked": m.get("masked")} for m in c] for c in given
    ]
    pq.write_table(pa.table({"messages": given}), "roles.parquet")
    pq.write_table(pa.table({"conversations": shared}), "shared.parquet")
    chat(write("in.jsonl", jsonl(given, "messages")))
    chat("roles.parquet", "roles")
    chat({"path": "shared.parquet", "field": "conversations"}, "shared")
    assert contents("out") == contents("roles") == contents("shared")


@pytest.mark.parametrize(
    ("messages", "config", "message"),
    [
        (HELLO, {"tokenizer": "gpt2"}, "gpt2 has no chat format"),
        (HELLO, {"format": "megatron"}, "cannot hold chat's loss mask"),
        (HELLO[:1], {}, "no token is trained"),
        (
            [{**HELLO[1], "eot": False}],
            {"tokenizer": "llama3"},
            "line 1: .* needs <.eom_id.>, which llama3 does not",
        ),
        ([{**HELLO[1], "ipython": True}], {"tokenizer": "llama4"}, "python_tag"),
        ([{"role": "user"}], {}, "in.jsonl, line 1: message 1 has no content"),
        ("text", {}, "not a list of messages"),
        (HELLO, {"chat": False, "input": {"path": "in.jsonl", "field": "messages"}}, "chat: true"),
    ],
)
def test_refusals(messages, config, message):
    with pytest.raises(PretokError, match=message):
        chat(**{"input": write("in.jsonl", jsonl([messages], "messages")), **config})


def test_lone_surrogates_are_repaired(load):
    write("in.jsonl", json.dumps({"messages": [{"role": "assistant", "content": "a\ud800"}]}))
    assert chat("in.jsonl")["counts"]["repaired"] == 1
    assert "a�" in load("llama3.1").decode(documents()[0])


def test_the_mask_survives_shuffling_converting_and_loading():
    chat(write("in.jsonl", jsonl(conversations(300), "messages")))
    with pytest.raises(ConfigError, match="loss mask"):
        pretok.convert("out", "raw", format="raw")
    pretok.convert("out", "mixed", format="arrow", shuffle=True, shard_tokens=9000)
    plain, mixed = (
        [(c[n].tolist(), c.loss_mask(n).tolist()) for n in range(len(c))]
        for c in map(pretok.open, ["out", "mixed"])
    )
    assert plain != mixed and sorted(plain) == sorted(mixed)
    batches = list(pretok.Loader("mixed", 50, 4, shuffle=False))
    trained = [id_ for batch in batches for id_ in batch.targets[batch.loss_mask == 1].tolist()]
    assert trained == [id_ for ids, mask in mixed for id_, bit in zip(ids, mask, strict=True) if bit]


def test_train_on_takes_sharegpts_names_and_doubts_others(capsys):
    chat(write("in.jsonl", jsonl([HELLO], "messages")), chat={"train_on": ["human, gpt", "sytsem"]})
    assert pretok.open("out").loss_mask(0)[1:-1].all() and "did you mean 'system'" in capsys.readouterr().err
