import pytest
from helpers import write

from pretok import ConfigError
from pretok.config import AUTO, check_config
from pretok.config_file import read_config

BASE = "input: data\ntokenizer: gpt2\noutput: out\n"


def parse(text=BASE, *overrides):
    return check_config(read_config(write("config.yaml", text), overrides))


@pytest.mark.parametrize(
    "value", ["100000000", "1e8", "100M", "100m", "0.1B", "100_000_000", "100,000,000", "100 M"]
)
def test_counts(value):
    assert (
        parse(f"{BASE}shard_tokens: {value}").shard_tokens == parse(BASE, f"max_tokens={value}").max_tokens == 10**8
    )


def test_values_stay_as_typed():
    config = parse("input: no\ntokenizer: gpt2\noutput: 007\nshuffle: Yes\nformat: Arrow\nvalidation: 1%\nseed:")
    assert (config.input[0].path, config.output, config.format) == ("no", "007", "arrow")
    assert (config.shuffle, config.validation, config.seed, config.max_run) == (True, 0.01, 0, AUTO)
    assert parse(BASE, "max_run=null").max_run is None


@pytest.mark.parametrize("data", [BASE.encode("utf-8-sig"), BASE.encode("utf-16"), BASE.replace("\n", "\r\n\r\n")])
def test_files_as_editors_save_them(data):
    assert parse(data) == parse()


def test_overrides():
    config = parse(
        BASE, "input=[a, b]", "input.field=body", "input.1.field=x.y", "tokenizer.file=f", "chat.headers=no"
    )
    assert [(source.path, source.field) for source in config.input] == [("a", "body"), ("b", "x.y")]
    assert (config.tokenizer.preset, config.tokenizer.file, config.chat.headers) == ("gpt2", "f", False)
    assert parse(BASE, "input=*.jsonl", "input.separator=\\n\\n").input[0].separator == "\n\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "shard_token: 5", "unknown key 'shard_token'; did you mean 'shard_tokens'"),
        (BASE + "field: body", "input.field="),
        (BASE.replace("data", "{path: a, feild: b}"), "'input.feild'; did you mean 'field'"),
        (BASE.replace("data", "{path: a, revision: b}"), "'revision' does not go with 'path'"),
        (BASE.replace("data", "{path: a, encoding: rot13}"), "a text encoding"),
        (BASE.replace("gpt2", "{file: a}"), "set pattern"),
        (BASE + "input: more", "line 4: .* 'input' is given twice"),
        (BASE + "\tseed: 1", "line 4: not valid YAML"),
        (BASE + "shard_tokens: 0", "shard_tokens: expected a whole number of at least 1"),
        (BASE + "shard_tokens: 250.000", "whole number"),
        (BASE + "validation: 5", "validation: expected a share"),
        (BASE + "format: numpy", "format: .* did you mean 'npy'"),
        (BASE.replace("data", "[a, b]") + "max_tokens: 5", "one source"),
        ("input: a\noutput: b", "tokenizer is missing"),
        ("- a", "must hold keys and values"),
        ("output: é".encode("latin-1"), "save the config as UTF-8"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(text)
