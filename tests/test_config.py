import json
import os
import pickle
import subprocess
import sys

import jsonschema
import pytest
import yaml
from helpers import cli, contents, jsonl, write

from pretok import ConfigError
from pretok.config import AUTO, ChatConfig, Source, check_config, cpus, given_keys, settings
from pretok.config.environment import hide, url_variables
from pretok.config.file import read_config
from pretok.config.schema import help_rows, json_schema
from pretok.config.sections import shaping_keys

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
    assert (config.tokenizer.name, config.tokenizer.file, config.chat.headers) == ("gpt2", "f", False)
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
        (BASE.replace("data", "[a, b]") + "max_tokens: 5", "give each source a weight"),
        ("tokenizer: a\noutput: b", "input is missing"),
        ("- a", "must hold keys and values"),
        ("output: é".encode("latin-1"), "save the config as UTF-8"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(text)


@pytest.mark.parametrize(
    "overrides",
    [
        ("input=a", "input=b"),
        ("seed=1", "output=x", "seed=2"),
        ("input=a", "input.path=b"),
        ("input.0=b", "input=a"),
    ],
)
def test_a_key_given_twice(overrides):
    with pytest.raises(ConfigError, match="given twice on the command line"):
        parse(BASE, *overrides)


def test_the_order_of_overrides_makes_no_difference():
    overrides = ["input.1.field=b", "input.field=a", "input=[x, y]", "seed=1", "seed=1"]
    assert parse(BASE, *overrides) == parse(BASE, *reversed(overrides))
    assert [source.field for source in parse(BASE, *overrides).input] == ["a", "b"]


PATHS = {
    "input=": lambda config: config.input[0].path,
    "input={dataset: '%s'}": lambda config: config.input[0].dataset,
    "input={dataset: d, data_files: {train: ['%s']}}": lambda config: config.input[0].data_files["train"][0],
    "tokenizer=": lambda config: config.tokenizer.name,
    "tokenizer.file=": lambda config: config.tokenizer.file,
    "tokenizer={hf: '%s'}": lambda config: config.tokenizer.hf,
    "output=": lambda config: config.output,
    "work_dir=": lambda config: config.work_dir,
}


@pytest.mark.parametrize("override", PATHS)
def test_every_path(override, monkeypatch):
    def value(path):
        return PATHS[override](parse(BASE, override % path if "%" in override else override + path))

    monkeypatch.setenv("SCRATCH", "/a b/$HOME")
    monkeypatch.setenv("EMPTY", "")
    assert value("${SCRATCH}/x") == value("$SCRATCH/x") == "/a b/$HOME/x"
    for path in ("${UNSET}/x", "$UNSET/x", "x_$UNSET", "${EMPTY}/x", "s3://bucket/$UNSET/x"):
        with pytest.raises(ConfigError, match=r"(UNSET|EMPTY) is empty or not set"):
            value(path)
    for path in ("${SCRATCH:-x}/y", "${SCRATCH/x", "a\0b", "a\ud800"):
        with pytest.raises(ConfigError):
            value(path)


def test_a_dollar_that_is_no_variable():
    write("in/US$rates/a.txt", "")
    for path in ("in/US$rates/*.txt", "*/US$rates", "5$", "$1", "https://me:pa$$word@host/x?$filter=a/$b"):
        assert parse(BASE, f"input={path}").input[0].path == path


def test_the_variables_of_a_url_are_recorded_by_name(monkeypatch):
    monkeypatch.setenv("TOKEN", "SECRET")
    source = pickle.loads(pickle.dumps(parse(BASE, "input=https://host/${TOKEN}/*.txt").input[0]))
    assert source.path == "https://host/SECRET/*.txt"
    assert given_keys(source)["path"] == "https://host/${TOKEN}/*.txt"
    assert hide("https://host/SECRET/a.txt", url_variables(vars(source))) == "https://host/${TOKEN=0917b13a}/a.txt"


@pytest.mark.parametrize("override", ["%s", "seed=%s", "format=%s", "output=['%s']"])
def test_a_misplaced_url_is_not_repeated(override):
    with pytest.raises(ConfigError) as error:
        parse(BASE, override % "https://me:SECRET@host/x?key=SECRET")
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize("kind", [set, frozenset])
def test_sets(kind):
    base, both = yaml.safe_load(BASE), kind("ba")
    for change in (
        {"input": both},
        {"input": {"dataset": "d", "data_files": {"train": both}}},
        {"tokenizer": {"file": "f", "pattern": "gpt2", "special_tokens": both}},
    ):
        with pytest.raises(ConfigError, match="a set has none"):
            check_config(base | change)
    assert check_config(base | {"chat": {"train_on": both}}).chat.train_on == ("a", "b")


def chain(first, following, length):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {following.replace('*', f'*a{n}')}\n" for n in range(length)
    )


NESTED = {
    "brackets": ("seed: " + "[" * 2000 + "]" * 2000, "more than 32 levels"),
    "dashes": ("seed:\n" + "- " * 2000 + "a", "more than 32 levels"),
    "deep aliases": (chain("[]", "[*]", 2000), "more than 32 levels"),
    "wide aliases": (chain("[x]", "[*, *, *, *, *, *, *, *, *]", 12), "more than 4,000,000 characters"),
    "merge keys": (chain("{x: y}", "{<<: [*, *, *, *, *, *, *, *, *]}", 12), "more than 4,000,000 characters"),
    "recursion": ("chat: &a {train_on: [*a]}", "a value that contains it"),
    "recursive merge": ("chat: &a {<<: *a}", "a value that contains it"),
    "no character": ('seed: "\\U99999999"', "not valid YAML"),
    "a pasted space": ("seed:\xa01\nshuffle: true", "line 4 has a no-break space"),
    "a bare glob": ("work_dir: *.txt", "put quotes"),
    "a bare variable": ("chat: [${A}/x]", "put quotes"),
    "NUL": ('work_dir: "a\\0"', "work_dir: .* cannot hold"),
}


@pytest.mark.parametrize("name", NESTED)
def test_yaml_that_is_refused(name):
    with pytest.raises(ConfigError, match=NESTED[name][1]):
        parse(BASE + NESTED[name][0])


def test_nesting_elsewhere():
    nested = []
    for _ in range(2000):
        nested = [nested, nested]
    for name in ("input", "seed", "shuffle", "format", "validation"):
        with pytest.raises(ConfigError, match=name):
            check_config(yaml.safe_load(BASE) | {name: nested})
    for override in ("seed=" + "[" * 2000 + "]" * 2000, "a." * 2000 + "a=1"):
        with pytest.raises(ConfigError):
            parse(BASE, override)


def test_ordinary_aliases():
    config = parse(BASE.replace("data", "[&a {path: a, field: x}, &b {<<: *a, path: b}, {<<: *b, field: y}]"))
    assert [(source.path, source.field) for source in config.input] == [("a", "x"), ("b", "x"), ("b", "y")]


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "200000 100000", "a/cpu.max": "max 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "50000 100000"}, 1),
        ("4:cpu,cpuacct:/docker/x\n0::/", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpuset:/\n2:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "500000", "cpu/a/cpu.cfs_period_us": "100000"}, 5),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cpu_quotas(own, files, expected, monkeypatch, tmp_path):
    for name, content in (files | {"own": own}).items():
        write(name, content + "\n")
    monkeypatch.setattr(cpus, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cpus, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cpus.usable_cpus() == expected


def test_settings():
    found = settings(parse(BASE, "seed=3", "chat=true", "workers=2"))
    assert (found["shard_tokens"], found["seed"], found["chat"]) == (10**8, None, ChatConfig())
    assert not found.keys() & {"workers", "output", "input"}
    assert settings(parse(BASE, "seed=3", "shuffle=true"))["seed"] == 3
    assert shaping_keys(Source)[:7] == ["field", "text", "messages", "type", "encoding", "separator", "quoted"]


@pytest.mark.parametrize(
    "text",
    ["shard_token: 5", "format: numpy", "input: [{feild: a}]", "chat: {headers: 3}", "seed: many", "validation: 5"],
)
def test_the_schema_finds_mistakes(text):
    jsonschema.validate(yaml.safe_load(BASE + "shard_tokens: 1e8\nvalidation: 1%\nmax_run:"), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text), json_schema())


def test_the_help_imports_nothing_heavy():
    assert dict(help_rows())["chat.headers"].endswith("[true]")
    code = "import sys, pretok.config.schema; assert not {'numpy', 'yaml', 'msgspec'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_commands_that_describe_the_keys():
    assert json.loads(cli("schema").stdout) == json_schema()
    listed = cli("run", "--help").stdout
    assert all(f"\n  {name} " in listed for name, _ in help_rows())


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["run", "--input", "x"], "write input=x"),
        (["run", "--shard-tokens=1B"], "write shard_tokens=1B"),
        (["run", "--shuffle", "input=x"], "write shuffle=VALUE"),
        (["convert", "a", "b", "--format", "raw"], "write format=raw"),
        (["run", "--dryrun"], "--dry-run"),
    ],
)
def test_a_key_typed_as_an_option(arguments, advice):
    assert advice in cli(*arguments, code=2).stderr


@pytest.mark.parametrize("path", ["{root}/${{TOKEN}}/in.jsonl", "${{BASE}}/in.jsonl"])
def test_a_secret_from_the_environment_is_not_written(s3, monkeypatch, path):
    s3.client.put_object(Bucket=s3.bucket, Key="SECRET/in.jsonl", Body=jsonl(["text"]) + b"bad\n")
    monkeypatch.setenv("TOKEN", "SECRET")
    monkeypatch.setenv("BASE", f"{s3.root}/SECRET")
    arguments = ["run", f"input={path.format(root=s3.root)}", "tokenizer=gpt2", "output=out", "on_error=skip"]
    assert "SECRET" not in cli(*arguments).stderr
    assert not any(b"SECRET" in data for data in contents("out", "*.json*").values())
    assert "already complete" in cli(*arguments).stdout
    cli("verify", "out", "--source")


def test_texts_and_conditions_as_a_shell_passes_them():
    where = "'a' in title and lang == 'en'"
    for text in (r"{title}\n{text}", r'"{title}\n{text}"'):
        (source,) = parse(BASE, f"input.text={text}", f"input.where={where}").input
        assert (source.text, source.where) == ("{title}\n{text}", where)
