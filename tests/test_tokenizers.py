import hashlib
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tiktoken
from helpers import AWKWARD, cli, documents, jsonl, make_texts, run, write

import pretok
from pretok import ConfigError, PretokError
from pretok.tokenizer.export import export
from pretok.tokenizer.presets import PRESETS
from pretok.tokenizer.vocabulary import byte_alphabet

GOLDEN = json.loads((Path(__file__).parent / "data/golden.json").read_bytes())
REAL_TEXT = [Path(module.__file__).read_text("utf-8") for module in (json, pickle, tiktoken.core, np)]
TEXTS = [*REAL_TEXT, *AWKWARD, *make_texts(50)]


@pytest.mark.parametrize("name", [name for name in GOLDEN if name != "chat"])
def test_golden(load, name):
    tokenizer = load(name)
    for case in GOLDEN[name]:
        text = "".join(part * repeats for part, repeats in case["text"])
        ids = tokenizer.encode(text, bos=tokenizer.rules.adds_bos, eos=True)
        if "ids" in case:
            assert ids.tolist() == case["ids"]
        else:
            assert (len(ids), hashlib.sha256(ids.astype("<u4")).hexdigest()) == (case["tokens"], case["sha256"])


@pytest.mark.parametrize(("name", "package"), [("llama3.1", "llama3"), ("llama4", "llama4")])
def test_metas_tokenizers(load, name, package):
    ours = load(name)
    theirs = pytest.importorskip(f"llama_models.{package}.tokenizer").Tokenizer.get_instance()
    assert ours.special_tokens == theirs.special_tokens
    assert (ours.vocab_size, ours.pad_id, ours.stop_ids) == (theirs.n_words, theirs.pad_id, theirs.stop_tokens)
    for text in [*TEXTS, "".join(REAL_TEXT) * 6]:
        assert ours.encode(text, bos=True, eos=True).tolist() == theirs.encode(text, bos=True, eos=True)


def test_llama3_special_tokens(load):
    names = {id_: name for name, id_ in load("llama3").special_tokens.items()}
    assert [names[id_] for id_ in (128008, 128009, 128255)] == [
        "<|reserved_special_token_4|>",
        "<|eot_id|>",
        "<|reserved_special_token_250|>",
    ]
    assert (load("llama3").pad_id, load("llama3").stop_ids) == (None, [128001, 128009])


@pytest.mark.parametrize("name", PRESETS)
def test_round_trip_and_special_text(load, name):
    tokenizer = load(name)
    spelt = " ".join(tokenizer.special_tokens)
    for text in [*TEXTS, spelt]:
        assert tokenizer.decode(tokenizer.encode(text, eos=True), skip_special=True) == text
    assert not set(tokenizer.encode(spelt).tolist()) & set(tokenizer.special_tokens.values())
    assert set(tokenizer.encode(spelt, allowed_special="all").tolist()) >= set(tokenizer.special_tokens.values())


def test_decoding(load):
    tokenizer = load("cl100k_base")
    ids = [15339, 100257, 1917]
    assert tokenizer.decode(ids) == "hello<|endoftext|> world"
    known = sorted(tokenizer.tokens, key=lambda id_: -len(tokenizer.tokens[id_]))
    for some in (known, known[:600]):  # The longest alone outgrow the first buffer.
        assert tokenizer.decode_bytes(some) == b"".join(tokenizer.decode_tokens(some))
    assert tokenizer.decode(ids, skip_special=True) == "hello world"
    assert (tokenizer.decode(ids, stop_at_eos=True), tokenizer.decode(ids[1:], stop_at_eos=True)) == ("hello", "")
    assert tokenizer.decode_tokens(ids) == [b"hello", b"<|endoftext|>", b" world"]
    assert (tokenizer.decode_bytes([172]), tokenizer.decode([172]), tokenizer.decode([])) == (b"\xf0", "�", "")
    assert (tokenizer.token_to_id(" world"), tokenizer.id_to_token(1917)) == (1917, b" world")
    for unknown in (-1, 100256, 100277):
        with pytest.raises(ValueError, match=f"no token with the id {unknown} .at position 1"):
            tokenizer.decode([5, unknown])


def test_only_the_allowed_specials(load):
    tokenizer = load("cl100k_base")
    ids = tokenizer.encode("a<|endoftext|><|fim_prefix|>", eos=True, allowed_special={"<|fim_prefix|>"})
    assert ids.tolist() == [*tokenizer.encode("a<|endoftext|>"), 100258, 100257]


def test_batches_of_every_kind(load):
    tokenizer, texts = load("llama3"), ["", *make_texts(600)]
    expected = [tokenizer.encode(text, bos=True, eos=True).tolist() for text in texts]
    kinds = [pa.string(), pa.large_string(), pa.string_view(), pa.binary()]
    arrays = [pa.array(["x", *texts], kind)[1:] for kind in kinds]
    for batch in [
        texts,
        iter(texts),
        *arrays,
        arrays[0].dictionary_encode(),
        pa.chunked_array([texts[:7], texts[7:]]),
    ]:
        assert tokenizer.encode_batch(batch, bos=True, eos=True).to_pylist() == expected
    assert tokenizer.encode_batch(pa.array(["a", None])).to_pylist() == [[64], None]
    assert tokenizer.encode_batch([]).to_pylist() == []
    assert tokenizer.encode("a\ud800").tolist() == tokenizer.encode_batch(["a\ud800"])[0].as_py() == [64, 5809]
    with pytest.raises(ValueError, match="text 1 is not UTF-8"):
        tokenizer.encode_batch(pa.array([b"a", b"\xfe"]))
    with pytest.raises(TypeError, match="text 602 is NoneType"):
        tokenizer.encode_batch([*texts, "\ud800", None])
    with pytest.raises(TypeError, match="not list; for many"):
        tokenizer.encode(texts)


def test_pickling_and_threads(load):
    tokenizer, texts = pickle.loads(pickle.dumps(load("zhinao"))), make_texts(2000)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda text: tokenizer.encode(text).tolist(), texts))
    assert results == load("zhinao").encode_batch(texts).to_pylist()


def test_torchtune_list():
    names = [f"<|{n}|>" for n in "begin_of_text end_of_text mine step_id start_header_id end_header_id".split()]
    names += ["<|eom_id|>", "<|eot_id|>", "<|python_tag|>"]
    special = pretok.load_tokenizer({"preset": "llama3-torchtune", "special_tokens": names}).special_tokens
    assert (len(special), special["<|mine|>"], special["<|python_tag|>"]) == (256, 128002, 128255)
    for wrong, message in [
        (names[1:], "first two"),
        (names[:-1], "the last"),
        (names[:3] + names[4:], "lacks <.step_id"),
        (names[:3] + names[2:], "twice"),
        ([*names[:2], "<|reserved_special_token_3|>", *names[2:]], "reserved"),
        ([*names[:2], *map(str, range(250)), *names[2:]], "at most 256"),
    ]:
        with pytest.raises(ConfigError, match=message):
            pretok.load_tokenizer({"preset": "llama3-torchtune", "special_tokens": wrong})


@pytest.mark.parametrize("pattern", ["cl100k_base", "zhinao", r"\s*\S+|\s+"])
def test_own_rank_file(load, cl100k_file, pattern, caplog):
    spec = {"file": cl100k_file, "pattern": pattern, "special_tokens": ["<s>", "</s>"]}
    tokenizer = pretok.load_tokenizer(spec | {"bos_token": "<s>", "eos_token": "</s>"}, max_run=9)
    assert bool(tokenizer.definition) == (pattern in PRESETS) == ("slower" not in caplog.text)
    assert tokenizer.encode_batch(TEXTS, bos=True, eos=True).to_pylist() == [
        [100256, *tokenizer.encode_reference(text), 100257] for text in TEXTS
    ]
    with pytest.raises(ConfigError, match="eos_token, or eos: false"):
        run(write("in.txt", "hello"), tokenizer=spec)
    run("in.txt", tokenizer=spec, eos=False)
    assert documents() == [[15339]]


def test_a_pattern_that_loses_text(cl100k_file):
    with pytest.raises(PretokError, match="text would be lost"):
        pretok.load_tokenizer({"file": cl100k_file, "pattern": r"\w+"}).encode("two words")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [*lines[:300], b"not base64! 300\n"], "line 301: expected base64"),
        (lambda lines: [*lines[:300], lines[300][:3]], "line 301: .* cut short"),
        (lambda lines: [*lines[:300], lines[300][:-2]], "line 301: the rank 30 is also on line 31"),
        (lambda lines: [*lines[:300], b"IQ== 300\n"], "line 301: the token b'!' is also on line 1"),
        (lambda lines: lines[1:300], "no token for the byte 0x21"),
    ],
)
def test_bad_rank_files(cl100k_file, damage, message):
    write("ranks", b"".join(damage(Path(cl100k_file).read_bytes().splitlines(True))))
    with pytest.raises(ConfigError, match=message):
        pretok.load_tokenizer({"file": "ranks", "pattern": "gpt2"})


def test_presets_are_pinned(cl100k_file):
    with pytest.raises(ConfigError, match="not the vocabulary of llama3: its SHA-256"):
        pretok.load_tokenizer({"preset": "llama3", "file": cl100k_file})
    write("windows", b"\xef\xbb\xbf" + Path(cl100k_file).read_bytes().replace(b"\n", b"\r\n"))
    assert pretok.load_tokenizer({"preset": "GPT4", "file": "windows"}).encode("hello").tolist() == [15339]


def test_exports(load, cl100k_file):
    export(load("llama3"), Path("tokenizer.bin"), "llama2c")
    digest = hashlib.sha256(Path("tokenizer.bin").read_bytes()).hexdigest()
    assert digest == "5718704735f72fe91c60a346d527822e2fc551d2424635a757109a30f25e325b"
    export(load("cl100k_base"), Path("ranks"), "tiktoken")
    assert Path("ranks").read_bytes() == Path(cl100k_file).read_bytes()
    with pytest.raises(ConfigError, match="holds something else"):
        export(load("cl100k_base"), Path(cl100k_file), "llama2c")

    export(load("cl100k_base"), Path("merges.txt"), "merges")
    as_byte = {char: byte for byte, char in byte_alphabet().items()}
    rebuilt = dict(list(load("cl100k_base").backend.vocabulary.ranks.items())[:256])
    for line in Path("merges.txt").read_text("utf-8").splitlines()[1:]:
        left, right = (bytes(map(as_byte.get, half)) for half in line.split(" "))
        assert left in rebuilt and right in rebuilt
        rebuilt[left + right] = len(rebuilt)
    assert rebuilt == load("cl100k_base").backend.vocabulary.ranks


@pytest.mark.parametrize("name", ["gpt2", "cl100k_base", "zhinao"])
def test_hf_export_loads_again(load, name):
    export(load(name), Path("exported"), "hf")
    again, texts = pretok.load_tokenizer({"hf": "exported"}), [*TEXTS, "x \n  \ny\n  ", "1234567<br>   a"]
    assert again.encode_batch(texts, eos=True) == load(name).encode_batch(texts, eos=True)


@pytest.mark.parametrize(
    ("model", "bos", "eos"),
    [
        ("openai-community/gpt2", None, 50256),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", None, 2),
        ("EleutherAI/pythia-70m", None, 0),
        ("google-t5/t5-small", None, 1),
        ("FacebookAI/roberta-base", 0, 2),
    ],
)
def test_hugging_face(model, bos, eos):
    tokenizer = pretok.load_tokenizer({"hf": model})
    spelt, texts = "a " + " ".join(tokenizer.special_tokens), [*REAL_TEXT, *make_texts(20)]
    manifest = run(write("in.jsonl", jsonl([*texts, spelt])), tokenizer={"hf": model})
    assert (manifest["bos_id"], manifest["eos_id"], tokenizer.max_run) == (bos, eos, None)
    library, before = tokenizer.backend.loaded, [] if bos is None else [bos]
    plain = [text for text in texts if "<|endoftext|>" not in text]
    expected = [[*before, *library.encode(text, add_special_tokens=False).ids, eos] for text in plain]
    assert [ids for ids, text in zip(documents(), texts, strict=False) if text in plain] == expected
    control = set(tokenizer.special_tokens.values()) - {tokenizer.special_tokens.get("<unk>")}
    assert not control & set(documents()[-1][len(before) : -1])
    assert tokenizer.decode(tokenizer.encode("Tides turn.", eos=True), skip_special=True) == "Tides turn."
    assert b"".join(tokenizer.decode_tokens(tokenizer.encode("Tides turn."))).strip() == b"Tides turn."


def test_hugging_face_truncation_and_padding_are_off(load):
    definition = json.loads(pretok.load_tokenizer({"hf": "openai-community/gpt2"}).backend.data)
    definition["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"}
    write("folder/tokenizer.json", json.dumps(definition | {"padding": padding}))
    tokenizer = pretok.load_tokenizer({"hf": "folder/tokenizer.json"})
    assert tokenizer.encode_batch(TEXTS) == load("gpt2").encode_batch(TEXTS)
    assert tokenizer.eos_id is None


def test_commands():
    assert json.loads(cli("encode", "gpt2", "--json", input="Hello world").stdout) == [15496, 995]
    shown = cli("encode", "gpt2", "tides\x1b[2J", "--trace").stdout
    assert "t | i | d | e | s\n" in shown and "t | ides\n" in shown and "\x1b" not in shown
    listed = cli("presets").stdout
    assert all(name in listed for name in PRESETS) and "128256" in listed
    cli("export", "gpt2", "gpt2.tiktoken", "--to", "tiktoken")
    assert hashlib.sha256(Path("gpt2.tiktoken").read_bytes()).hexdigest() == PRESETS["gpt2"].sha256


def test_text_that_a_pattern_would_drop_is_a_bad_record(cl100k_file, in_process):
    config = {"tokenizer": {"file": cl100k_file, "pattern": "[ACGT]+"}, "eos": False}
    write("in.jsonl", jsonl(["ACGT", "AC GT", "T"]))
    with pytest.raises(PretokError, match=r"in\.jsonl, line 2: the pattern does not match"):
        run("in.jsonl", **config)
    assert run("in.jsonl", on_error="skip", **config)["counts"]["written"] == 2


def test_another_models_config_names_no_eos():
    write("own/tokenizer.json", pretok.load_tokenizer({"hf": "EleutherAI/pythia-70m"}).backend.data)
    write("own/config.json", '{"eos_token_id": 50256}')
    assert pretok.load_tokenizer({"hf": "own"}).eos_id is None
