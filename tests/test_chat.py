import json
import random

import datasets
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


@pytest.mark.parametrize("format", ["npy", "arrow"])
def test_pipeline(load, format):
    given = conversations(700)
    write("in.jsonl", jsonl([*given, None, []], "messages"))
    counts = chat("in.jsonl", format=format, shard_tokens=20_000, chat={"max_length": 250})["counts"]
    expected, corpus = [load("llama3.1").encode_chat(each, 250) for each in given], pretok.open("out")
    kept = [(ids.tolist(), mask.tolist()) for ids, mask in expected if mask.any()]
    assert [(corpus[n].tolist(), corpus.loss_mask(n).tolist()) for n in range(len(corpus))] == kept
    assert counts["trained_tokens"] == sum(sum(mask) for _, mask in kept)
    assert counts["truncated"] == sum(len(load("llama3.1").encode_chat(each)[0]) > 250 for each in given) > 0
    assert (counts["untrained"], counts["empty"]) == (len(given) - len(kept), 2)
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
        (HELLO, {"tokenizer": "gpt2"}, "gpt2 has no chat format or template"),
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
    batches = list(pretok.Loader("mixed", 50, 4, shuffle=False, pack="concatenate"))
    trained = [id_ for batch in batches for id_ in batch.targets[batch.loss_mask == 1].tolist()]
    assert trained == [id_ for ids, mask in mixed for id_, bit in zip(ids, mask, strict=True) if bit]


def test_train_on_takes_sharegpts_names_and_doubts_others(capsys):
    chat(write("in.jsonl", jsonl([HELLO], "messages")), chat={"train_on": ["human, gpt", "sytsem"]})
    assert pretok.open("out").loss_mask(0)[1:-1].all() and "did you mean 'system'" in capsys.readouterr().err


USER, ANSWER = HELLO
SYSTEM = {"role": "system", "content": "Be brief."}
CALL = [{"type": "function", "function": {"name": "f", "arguments": "{}"}}]


def saved(method, path, **options):
    def save(rows):
        getattr(datasets.Dataset.from_list(rows), method)(path, **options)
        return path

    return save


CONTAINERS = {
    "jsonl": lambda rows: write("in.jsonl", "\n".join(map(json.dumps, rows))),
    "json": lambda rows: write("in.json", json.dumps(rows)),
    "parquet": saved("to_parquet", "in.parquet"),
    "arrow": saved("save_to_disk", "saved"),
    "dataset": datasets.Dataset.from_list,
    "iterable": lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
}


def assert_holds(load, *expected):
    corpus = pretok.open("out")
    assert [(corpus[n].tolist(), corpus.loss_mask(n).tolist()) for n in range(len(corpus))] == [
        tuple(each.tolist() for each in load("llama3.1").encode_chat(messages)) for messages in expected
    ]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_record_is_kept_whole_or_is_bad(load, container):
    rows = [
        {"system": SYSTEM["content"]},
        {"system": SYSTEM["content"], "messages": [SYSTEM, *HELLO]},
        {"system": "", "tools": [], "messages": [USER, {**ANSWER, "id": "7", "tool_calls": []}]},
        {"messages": [*HELLO, USER, {**ANSWER, "weight": 0}]},
        {"system": "Be long.", "messages": [SYSTEM, *HELLO]},
        {"tools": CALL},
        {"messages": [USER, {"role": "assistant", "content": "", "tool_calls": CALL}]},
        {"messages": [USER, {**ANSWER, "reasoning_content": "Hm."}]},
    ]
    given = CONTAINERS[container]([{"messages": HELLO, "system": None, "tools": None, **row} for row in rows])
    assert chat(given, on_error="skip")["counts"]["bad"] == 4
    assert_holds(load, [SYSTEM, *HELLO], [SYSTEM, *HELLO], HELLO, [*HELLO, USER, {**ANSWER, "masked": True}])
    if container == "parquet":
        cli("verify", "out", "--source")


@pytest.mark.parametrize("container", ["jsonl", "parquet"])
def test_fields_beside_nested_messages(load, container):
    path = CONTAINERS[container]([{"body": {"messages": HELLO, "system": SYSTEM["content"], "n": 1}}])
    chat({"path": path, "field": "body.messages"})
    assert_holds(load, [SYSTEM, *HELLO])


@pytest.mark.parametrize(
    "feature",
    [
        datasets.List(datasets.Json()),
        datasets.Json(),
        datasets.List({"role": datasets.Value("string"), "content": datasets.Json()}),
        datasets.Value("string"),
    ],
)
def test_messages_stored_as_json(load, feature):
    column = [json.dumps(HELLO) if isinstance(feature, datasets.Value) else HELLO]
    dataset = datasets.Dataset.from_dict({"messages": column}, datasets.Features(messages=feature))
    dataset.to_parquet("in.parquet")
    chat([dataset, dataset.to_iterable_dataset(), "in.parquet", write("in.jsonl", jsonl(column, "messages"))])
    assert_holds(load, *[HELLO] * 4)


@pytest.mark.parametrize(
    ("answer", "trained"),
    [
        *(({**ANSWER, "role": role}, True) for role in ("model", "Assistant", " GPT ")),
        ({"from": "gpt", "role": "assistant", "value": "Hello", "content": "", "weight": 1.0}, True),
        ({**ANSWER, "name": "", "toolCalls": "[]", "finish_reason": "stop", "train": None}, True),
        *(({**ANSWER, key: False}, False) for key in ("train", "trainable", "training", "loss", "has_loss")),
        ({**ANSWER, "label": "helpful"}, True),
        ({**ANSWER, "weight": 0, "masked": True}, False),
    ],
)
def test_spellings(load, answer, trained):
    ids, mask = load("llama3.1").encode_chat([USER, answer])
    assert (ids.tolist(), mask.any()) == (load("llama3.1").encode_chat(HELLO)[0].tolist(), trained)


def test_a_weight_of_one_does_not_train_the_prompt(load):
    weighted = load("llama3.1").encode_chat([{**message, "weight": 1} for message in HELLO])
    assert weighted[1].tolist() == load("llama3.1").encode_chat(HELLO)[1].tolist()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"role": "assistant", "content": None, "function_call": CALL[0]}, "has 'function_call'"),
        *(
            ({**ANSWER, key: "x"}, f"has '{key}'")
            for key in ("thinking", "name", "images", "toolCalls", "function", "think")
        ),
        ({**ANSWER, "label": False}, "has 'label', which may mean"),
        ({"from": "function_call", "value": "{}", "weight": 1}, "is a 'function_call'"),
        ({**ANSWER, "role": "asistant"}, "has the unknown role 'asistant'"),
        ({**ANSWER, "value": "Bye"}, "has 'content' and 'value', which differ"),
        ({**ANSWER, "from": "human"}, "has 'role' and 'from', which differ"),
        ({**ANSWER, "weight": 0.5}, "has 'weight': 0.5"),
        ({**ANSWER, "mask": 1}, "has 'mask', which may mean"),
        ({**ANSWER, "train": "false"}, "has 'train': 'false'"),
        ({**ANSWER, "weight": 1, "masked": True}, "is marked both"),
    ],
)
def test_what_a_format_cannot_hold(load, answer, cause):
    with pytest.raises(ValueError, match=f"message 2 {cause}"):
        load("llama3.1").encode_chat([USER, answer])


def test_roles_of_ones_own(load):
    messages = [{"role": "Narrator", "content": "a", "masked": True}, {"role": "Critic", "content": "b"}]
    ids, mask = load("zhinao").encode_chat(messages, train_on=["Critic"])
    assert load("zhinao").decode(ids[mask == 1]) == "<|im_start|>Critic\nb<|im_end|>\n"


def test_a_tools_result_is_laid_out_as_by_meta(load):
    from llama_models.datatypes import RawMessage, ToolPromptFormat
    from llama_models.llama3.chat_format import ChatFormat
    from llama_models.llama3.tokenizer import Tokenizer

    theirs = ChatFormat(Tokenizer.get_instance())
    expected, _ = theirs.encode_message(RawMessage(role="tool", content="42"), ToolPromptFormat.json)
    assert load("llama3.1").encode_chat([{"role": "tool", "content": "42"}])[0][1:-1].tolist() == expected


@pytest.mark.parametrize("role", ["tool", "ipython", "observation"])
def test_a_tools_result(load, role):
    for name, end in {
        "llama3": "ipython<|end_header_id|>\n\n42<|eot_id|>",
        "llama4": "ipython<|header_end|>\n\n42<|eom|>",
        "zhinao": "tool\n42<|im_end|>\n",
    }.items():
        ids, mask = load(name).encode_chat(
            [{"role": role, "content": "42", "tool_call_id": "1"}], train_on=["tool"]
        )
        assert load(name).decode(ids[mask == 1]).endswith(end)
