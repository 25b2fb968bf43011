"""Hugging Face tokenizers as their folders really come, and what runs where the engine does not know one."""

import json
import pickle
import random
from pathlib import Path

import pytest
from families import NFC, added, byte_level, chain, compiled, definition, library_ids, metaspace, split, train
from helpers import cli, documents, jsonl, make_texts, run, write
from test_resume import stop_after

import pretok
from pretok import ConfigError, PretokError
from pretok.tokenizer import splitters
from pretok.tokenizer.huggingface import backend, library

TEXTS = make_texts(40)


def small(name, *tokens):
    return definition(name, train(name, TEXTS[:5], 40, random.Random(0)), tokens)


def folder(file, **others):
    for name, content in {"tokenizer": file, **others}.items():
        write(f"model/{name}.json", json.dumps(content))
    return "model"


def test_a_bare_name_is_a_preset_then_a_path_then_a_hub_id(in_process):
    write("gpt2/tokenizer.json", "not read")
    assert pretok.load_tokenizer("gpt2").config.preset == "gpt2"
    for name in (folder(small("qwen2")), "model/tokenizer.json", "EleutherAI/pythia-70m"):
        assert pretok.load_tokenizer(name).config.hf == name
    manifest = run(write("in.txt", "a"), tokenizer={"name": "EleutherAI/pythia-70m", "revision": "main"})
    assert manifest["tokenizer"]["config"] == {"hf": "EleutherAI/pythia-70m", "revision": "main"}
    assert json.loads(cli("encode", "EleutherAI/pythia-70m", "a", "--json").stdout) == documents()[0][:-1]
    with pytest.raises(ConfigError, match="'revision' does not go with 'preset'"):
        pretok.load_tokenizer({"name": "gpt2", "revision": "main"})


@pytest.mark.parametrize("name", ["model", "model/tokenizer.model"])
@pytest.mark.parametrize(
    ("data", "advice"), [(b"\n\x0e\n\x05<unk>", "SentencePiece.*save_pretrained"), (b"IQ== 0\n", "rank file")]
)
def test_a_model_file_alone(name, data, advice):
    write("model/tokenizer.model", data)
    with pytest.raises(ConfigError, match=advice):
        pretok.load_tokenizer(name)


@pytest.mark.parametrize("where", ["tokenizer_config", "added_tokens"])
def test_tokens_that_only_other_files_list(where, in_process):
    file = small("qwen2", added("<end>", "special"))
    size, others = (
        len(file["model"]["vocab"]),
        {"tokenizer_config": {"eos_token": "<end>", "additional_special_tokens": ["<x>", "<y>"]}},
    )
    if where == "added_tokens":
        others[where] = {"<x>": size + 2, "<think>": size + 1}
    else:
        others[where]["added_tokens_decoder"] = {size + 2: added("<x>", "special"), size + 1: added("<think>")}
    before = pretok.load_tokenizer(folder(file))
    tokenizer = pretok.load_tokenizer(folder(file, **others))
    assert tokenizer.special_tokens == {"<end>": size, "<x>": size + 2, "<y>": size + 3}
    assert tokenizer.identity()["vocabulary_sha256"] != before.identity()["vocabulary_sha256"]
    run(write("in.txt", "a<think>b<x>"), tokenizer="model")
    assert documents() == [[*before.encode("a"), size + 1, *before.encode("b<x>"), size]]
    assert tokenizer.decode(documents()[0]) == "a<think>b<x><end>"
    cli("verify", "out", "--source")


def test_files_that_disagree_on_an_id():
    file = small("qwen2", added("<reserved>", "special"))
    with pytest.raises(ConfigError, match=r"gives '<think>' the id \d+ beside tokenizer.json"):
        pretok.load_tokenizer(folder(file, added_tokens={"<think>": len(file["model"]["vocab"])}))


def test_an_old_llama_file_whose_bos_is_normalized():
    file = small("llama2", *(added(name, "special", "normalized") for name in ("<s>", "</s>")))
    bos = len(file["model"]["vocab"])
    template = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {"<s>": {"id": "<s>", "ids": [bos], "tokens": ["<s>"]}}
    pair = [*template, {"Sequence": {"id": "B", "type_id": 0}}]
    file["post_processor"] = {
        "type": "TemplateProcessing",
        "single": template,
        "pair": pair,
        "special_tokens": special,
    }
    tokenizer = pretok.load_tokenizer(folder(file, tokenizer_config={"eos_token": {"content": "</s>"}}))
    assert (tokenizer.bos_id, tokenizer.eos_id, tokenizer.rules.adds_bos) == (bos, bos + 1, True)
    assert tokenizer.definition and list(tokenizer.special_tokens) == ["<s>", "</s>"]


@pytest.mark.parametrize(
    ("name", "wanted", "like"),
    [
        ("pythia", True, "gpt2 with a prefix space"),
        ("gpt2 with a prefix space", False, "pythia"),
        ("metaspace always", False, "metaspace never"),
        ("qwen2", False, "qwen2"),
        ("llama2", True, "llama2"),
        ("qwen2", True, None),
        ("llama2", False, None),
    ],
)
def test_a_prefix_space_in_the_config_alone(name, wanted, like):
    folder(small(name), tokenizer_config={"add_prefix_space": wanted, "tokenizer_class": "GPT2Tokenizer"})
    if like:
        assert pretok.load_tokenizer("model").encode_batch(TEXTS).to_pylist() == library_ids(
            json.dumps(small(like)).encode(), TEXTS
        )
    else:
        with pytest.raises(ConfigError, match=r"add_prefix_space.*remove that key"):
            pretok.load_tokenizer("model")


def test_other_keys_that_contradict_the_file():
    bert = json.loads(pretok.load_tokenizer("google-bert/bert-base-uncased").backend.data)
    generic = {"add_prefix_space": True, "tokenizer_class": "PreTrainedTokenizerFast"}
    for file, config in [(bert, {"do_lower_case": False}), (small("gpt2"), generic)]:
        with pytest.raises(ConfigError, match=f"{next(iter(config))}.*does the opposite"):
            pretok.load_tokenizer(folder(file, tokenizer_config=config))


def test_any_named_token_counts_but_those_of_an_outdated_map():
    config = {"added_tokens_decoder": {}, "image_token": "<image>", "add_bos_token": False}
    folder(small("gpt2"), tokenizer_config=config, special_tokens_map={"pad_token": "<old>"})
    assert list(pretok.load_tokenizer("model").special_tokens) == ["<image>"]


UNKNOWN = {
    "the normalizer NFKC": ("qwen2", {"normalizer": {"type": "NFKC"}}),
    "the normalizer NFC": ("mistral 0.3", {"normalizer": NFC}),
    "the pattern \\S+": ("qwen2", {"pre_tokenizer": split(r"\S+")}),
    "the pattern '(?i:[sdmt]": ("qwen2", {"pre_tokenizer": split(splitters.CL100K.replace("|\\s++$", ""))}),
    "Split with behavior": ("qwen2", {"pre_tokenizer": split(splitters.QWEN2, behavior="Contiguous")}),
    "Split with behavior: 'Removed'": (
        "qwen2",
        {"pre_tokenizer": split(*splitters.DEEPSEEK, behavior="Removed", invert=True)},
    ),
    "the pre-tokenizer Digits": (
        "gpt2",
        {"pre_tokenizer": chain({"type": "Digits", "individual_digits": False}, byte_level())},
    ),
    "Metaspace with replacement": ("mistral 0.3", {"pre_tokenizer": metaspace("first") | {"replacement": "_"}}),
    "the added token 'tide' with single_word": ("gpt2", {"added_tokens": [added("tide", "single_word")]}),
    "SentencePiece BPE without byte fallback": ("llama2", {"model": {"byte_fallback": False}}),
    "a BPE model with end_of_word_suffix": ("gpt2", {"model": {"end_of_word_suffix": "</w>"}}),
}


@pytest.mark.parametrize("reason", UNKNOWN)
def test_what_the_engine_does_not_know_runs_on_the_library(reason, caplog):
    name, changes = UNKNOWN[reason]
    file = small(name)
    tokenizer = pretok.load_tokenizer(folder(file | changes | {"model": file["model"] | changes.get("model", {})}))
    assert not tokenizer.definition and f"it does not know {reason}" in caplog.text
    assert tokenizer.encode_batch(TEXTS).to_pylist() == library_ids(tokenizer.backend.data, TEXTS)


def test_the_run_says_what_it_runs_on():
    done = cli("run", f"input={write('in.txt', 'a')}", "tokenizer=google-t5/t5-small", "output=out")
    assert "a Unigram" in done.stderr and "It runs on tokenizers" in done.stderr


@pytest.mark.parametrize("kind", ["preset", "own pattern", "compiled", "library"])
def test_allowed_special_in_a_run(kind, cl100k_file, in_process):
    names = ["<|endoftext|>", "<|fim_prefix|>"]
    file = small("qwen2", *(added(name, "special") for name in names))
    spec = {
        "preset": {"preset": "cl100k_base", "file": cl100k_file},
        "own pattern": {"file": cl100k_file, "pattern": r"\s*\S+|\s+", "special_tokens": names},
        "compiled": {"hf": folder(file)},
        "library": {"hf": write("other/tokenizer.json", json.dumps(file | {"normalizer": {"type": "NFKC"}}))},
    }[kind]
    tokenizer = pretok.load_tokenizer(spec)
    plain, (end, prefix) = tokenizer.encode, map(tokenizer.special_tokens.get, names)
    write("in.jsonl", jsonl(["none", f"a {names[0]} b", f"{names[1]}c{names[0]}"]))
    for allowed, spelled, second, third in [
        (None, 2, plain(f"a {names[0]} b"), plain(f"{names[1]}c{names[0]}")),
        ([names[0]], 1, [*plain("a "), end, *plain(" b")], [*plain(f"{names[1]}c"), end]),
        ("all", 0, [*plain("a "), end, *plain(" b")], [prefix, *plain("c"), end]),
    ]:
        manifest = run("in.jsonl", tokenizer=spec, eos=False, allowed_special=allowed, overwrite=True)
        assert documents() == [list(plain("none")), list(second), list(third)]
        assert manifest["counts"]["spells_special"] == spelled
    cli("verify", "out", "--source")
    assert pretok.convert("out", "new", format="arrow")["settings"]["allowed_special"] == "all"
    with pytest.raises(ConfigError, match="allowed_special was all and is None"):
        run("in.jsonl", tokenizer=spec, eos=False)
    with pytest.raises(ConfigError, match=r"no special token '<.endoftext'; did you mean"):
        run("in.jsonl", "typo", tokenizer=spec, eos=False, allowed_special="<|endoftext")


def test_the_summary_counts_spelled_special_tokens():
    done = cli("run", f"input={write('in.jsonl', jsonl(['a', 'b<|endoftext|>']))}", "tokenizer=gpt2", "output=out")
    assert "1 with a special token spelled out" in done.stdout


def test_a_run_does_not_mix_two_releases_of_the_library(in_process, monkeypatch):
    config = {
        "input": write("in.jsonl", jsonl(TEXTS)),
        "tokenizer": folder(small("qwen2")),
        "eos": False,
        "shard_tokens": 500,
    }
    run(output="finished", **config)
    stop_after(9, **config)
    monkeypatch.setattr(library, "VERSION", "9.9")
    with pytest.raises(ConfigError, match=r"library was tokenizers .* and is tokenizers 9.9"):
        run(**config)
    assert run(output="finished", **config)["tokenizer"]["library"] != "tokenizers 9.9"


@pytest.mark.parametrize(
    "model", ["google-t5/t5-small", "google-bert/bert-base-uncased", "FacebookAI/roberta-base"]
)
def test_the_library_gets_a_long_document_in_parts(model, monkeypatch):
    for name, value in {"PART_CHARACTERS": 2000, "MOST_CHARACTERS": 20_000}.items():
        monkeypatch.setattr(backend, name, value)
    tokenizer, text = (
        pretok.load_tokenizer(model),
        Path(json.__file__).read_text("utf-8") + "\n".join(make_texts(500)),
    )
    assert [tokenizer.encode_reference(text).tolist()] == library_ids(tokenizer.backend.data, [text])
    lines = "潮水。\n" * 7000
    assert [tokenizer.encode_reference(lines).tolist()] == library_ids(tokenizer.backend.data, [lines])
    with pytest.raises(PretokError, match="over 20,000 characters at once"):
        tokenizer.encode_reference("潮水。" * 7000)


def test_a_compiled_tokenizer_pickles():
    tokenizer = compiled(small("gemma", added("\n")))
    assert pickle.loads(pickle.dumps(tokenizer)).encode_batch(TEXTS) == tokenizer.encode_batch(TEXTS)


@pytest.mark.parametrize("pattern", splitters.BY_NAME)
def test_a_rank_file_with_a_named_pattern(cl100k_file, pattern):
    tokenizer = pretok.load_tokenizer({"file": cl100k_file, "pattern": pattern.upper()})
    assert (
        tokenizer.definition
        and tokenizer.encode(TEXTS[0]).tolist() == tokenizer.encode_reference(TEXTS[0]).tolist()
    )
    assert tokenizer.trace(TEXTS[0])
