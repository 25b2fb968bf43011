"""verify, inspect, the dry run, and what `pretok.open` refuses."""

import contextlib
import functools
import json
import operator
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash
from helpers import cli, contents, documents, jsonl, make_texts, run, write, write_parquet

import pretok
from pretok import PretokError
from pretok.cli import reports
from pretok.config import FORMATS
from pretok.fs.folders import folder_at
from pretok.jobs.inspect import statistics
from pretok.jobs.planning import tokenizer_of
from pretok.jobs.verify import file_problems
from pretok.shards.corpus import check_sizes
from pretok.shards.manifest import read_manifest

pytestmark = pytest.mark.usefixtures("in_process")
TEXTS = make_texts(200)
FIXTURE = Path(__file__).parent / "data/version-1"


def found(folder="out"):
    return "\n".join(file_problems(folder_at(folder), read_manifest(folder_at(folder))))


def edit_manifest(change):
    manifest = json.loads(Path("out/manifest.json").read_bytes())
    change(manifest)
    write("out/manifest.json", json.dumps(manifest))


@pytest.mark.parametrize("format", FORMATS)
def test_damage_to_any_file(format):
    run(write("in.jsonl", jsonl(TEXTS) + b"bad\n"), format=format, shard_tokens=6000, on_error="skip")
    files = contents("out", "**/*")
    assert not found()
    for name in files.keys() - {"manifest.json"}:
        data, middle = files[name], len(files[name]) // 2
        swapped = files.get(name.replace("00000", "00001"))
        for damaged in {
            data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :],
            data[:-1],
            swapped,
            None,
        } - {data}:
            os.unlink(f"out/{name}") if damaged is None else write(f"out/{name}", damaged)
            assert found().startswith(f"{name}: ")
        write(f"out/{name}", data)
    shard = next(name for name in files if "00000" in name)
    shutil.copy(f"out/{shard}", f"out/{shard.replace('00000', '00099')}")
    assert "stray" in cli("verify", "out", code=1).stdout


@pytest.mark.parametrize(
    ("suffix", "at", "data", "message"),
    [
        ("npy", 200, b"\xff\xff", "beyond the vocabulary"),
        ("npy", -2, b"\0\0", "lacks its eos"),
        ("npy", 23, b"8", "header"),
        ("index", 8, bytes(8), "index does not rise"),
    ],
)
def test_wrong_content_under_a_right_checksum(suffix, at, data, message):
    run(write("in.jsonl", jsonl(TEXTS)))
    path = Path(f"out/train/shard-00000.{suffix}")
    before = path.read_bytes()
    path.write_bytes(before[:at] + data + before[at:][len(data) :])
    checksums = map(xxhash.xxh3_64_hexdigest, (before, path.read_bytes()))
    write("out/manifest.json", Path("out/manifest.json").read_text().replace(*checksums))
    assert message in found()


def test_verify_against_the_source():
    run(write("in.jsonl", jsonl(TEXTS)), shuffle=True, validation=0.1)
    assert "64 sampled documents" in cli("verify", "out", "--source").stdout
    write("in.jsonl", jsonl([TEXTS[0], "changed", *TEXTS[2:]]))
    assert "in.jsonl, line 2" in cli("verify", "out", "--source", code=1).stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: os.unlink("out/manifest.json"), "unfinished"),
        (lambda: os.truncate("out/train/shard-00000.npy", 200), "has 200 bytes"),
        (lambda: edit_manifest(lambda m: m.update(format_version=2, splits=None)), "newer"),
        (lambda: edit_manifest(lambda m: m["splits"]["train"]["shards"][0].update(path="../in.jsonl")), "leaves"),
        (lambda: edit_manifest(lambda m: m["splits"]["train"]["shards"][0].update(path="/in.jsonl")), "leaves"),
        (lambda: edit_manifest(lambda m: m["splits"]["train"].update(tokens=1)), "damaged"),
        (lambda: edit_manifest(lambda m: m["counts"].pop("read")), "counts lack 'read'"),
        (lambda: write("out/manifest.json", "[" * 100_000), "nested too deeply"),
    ],
)
def test_open_refuses(damage, message):
    run(write("in.jsonl", jsonl(TEXTS)))
    damage()
    with pytest.raises(PretokError, match=message):
        pretok.open("out")


def test_a_document_that_the_reference_encoder_fails_on():
    run(write("in.jsonl", jsonl(["first", " " * 1_000_000 + "a", "last"])), tokenizer="llama3", max_run=None)
    done = cli("verify", "out", "--source")
    assert done.stderr == "in.jsonl, line 2 could not be compared: the reference encoder fails on it.\n"
    assert "2 sampled documents" in done.stdout


def parts(value, path=()):
    """The path of each part of a JSON value."""
    for name in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*path, name)
        yield from parts(value[name], (*path, name))


@pytest.mark.parametrize("format", ["megatron", "arrow"])
def test_any_damage_to_a_manifest_is_refused_or_harmless(format):
    def damage(manifest, path, wrong):
        parent = functools.reduce(operator.getitem, path[:-1], manifest)
        if wrong == "missing":
            del parent[path[-1]]
        else:
            parent[path[-1]] = wrong

    def inspect():
        manifest = read_manifest(folder)
        check_sizes(folder, manifest.files())
        reports.inspection(manifest, statistics(folder, manifest))
        reports.summary(folder, manifest, None)
        tokenizer_of(manifest)

    def read():
        assert documents() == expected and pretok.Loader("out", 2)[0].inputs.shape == (1, 2)

    shutil.copytree(FIXTURE / format, "out")
    folder, whole, expected = folder_at("out"), Path("out/manifest.json").read_bytes(), documents()
    for path in parts(json.loads(whole)):
        for wrong in ("missing", None, "uint32", -1, []):
            write("out/manifest.json", whole)
            edit_manifest(functools.partial(damage, path=path, wrong=wrong))
            for use in (found, read, *[inspect] * (wrong in ("missing", -1))):
                with contextlib.suppress(PretokError):
                    use()


@pytest.mark.parametrize(
    "arguments", [["verify"], ["inspect"], ["convert", "out", "new"]], ids=lambda words: words[0]
)
def test_a_manifest_without_vocab_size(arguments):
    shutil.copytree(FIXTURE / "npy", "out")
    edit_manifest(lambda manifest: manifest["tokenizer"].pop("vocab_size"))
    assert "vocab_size" in cli(*arguments, *["out"] * (len(arguments) == 1), code=1).stderr


def test_a_long_document_is_shown_by_its_ends(load):
    lines = reports.token_by_token(load("gpt2"), np.arange(50_000), np.ones(50_000), shorten=True).splitlines()
    assert len(lines) == 1004 and "49,000 tokens not shown" in lines[501] and "49999  trained" in lines[-2]


def test_inspect():
    texts = ["a\x1b[31m\r\n", *TEXTS]
    run(write("in.jsonl", jsonl([*texts, ""])), shard_tokens=5000)
    lengths, facts = np.array(list(map(len, documents()))), json.loads(cli("inspect", "out", "--json").stdout)
    assert facts["bytes_per_token"] == len("".join(texts).encode()) / lengths.sum()
    bins = facts["splits"]["train"]["histogram"]
    assert [each["documents"] for each in bins] == [
        ((lengths >= b["from"]) & (lengths <= b["to"])).sum() for b in bins
    ]
    assert sum(each["documents"] for each in bins) == len(texts)
    assert re.search(r"1 empty.*64-127 +\d+ +#+", cli("inspect", "out").stdout, re.DOTALL)
    shown = cli("inspect", "out", "--doc", "0").stdout
    assert "\\x1b[31m\\r\\n<|endoftext|>" in shown and "\x1b" not in shown
    assert "no document 999" in cli("inspect", "out", "--doc", "999", code=2).stderr


def test_inspect_a_long_document_and_one_split():
    run(write("in.jsonl", jsonl(["a " * 5000, *TEXTS])), validation=0.2)
    assert "4,002 tokens not shown" in cli("inspect", "out", "--doc", "0").stdout
    shown = cli("inspect", "out", "--split", "validation").stdout
    assert "document of validation" in shown and "train" not in shown
    assert "has no split 'test'" in cli("inspect", "out", "--split", "test", code=1).stderr


def test_chat_is_refused_where_the_trainer_reads_no_mask():
    with pytest.raises(PretokError, match=r"datatrove cannot hold chat's loss mask; choose from npy, arrow$"):
        run("in.jsonl", tokenizer="llama3", chat=True, format="datatrove")


def test_dry_run():
    texts = make_texts(4000, words=300)
    write("in/a.jsonl", jsonl(texts * 8))
    write_parquet("in/b.parquet", texts * 30, row_group_size=5000)
    arguments = ["run", "input=in", "tokenizer=gpt2", "output=out", "--dry-run"]
    estimate = int(re.search(r"tokens +([\d,]+)", cli(*arguments).stdout)[1].replace(",", ""))
    assert "no field 'body'" in cli(*arguments, "input.field=body", code=1).stderr
    assert os.listdir() == ["in"]
    assert estimate == pytest.approx(run("in")["splits"]["train"]["tokens"], rel=0.05)


def test_dry_run_refuses_a_max_tokens_that_no_document_fits():
    arguments = ["run", f"input={write('a.txt', 'a')}", "tokenizer=gpt2", "output=out", "--dry-run"]
    assert "longer than max_tokens" in cli(*arguments, "max_tokens=1", code=1).stderr
    cli(*arguments, "max_tokens=2")


def test_version_1_opens():
    expected = json.loads((FIXTURE / "expected.json").read_bytes())
    for format in FORMATS:
        assert not found(FIXTURE / format)
        assert documents(FIXTURE / format) == expected["llmc" if format == "llmc" else "documents"]
    assert pretok.open(FIXTURE / "chat").loss_mask(0).tolist() == expected["loss_mask"]
    loader = pretok.Loader({FIXTURE / "npy": 2, FIXTURE / "arrow": 1}, 4, 3, seed=1)
    loader.load_state_dict(expected["loader_state"])
    assert loader[0].inputs.tolist() == expected["next_inputs"]


@pytest.mark.parametrize("format", ["npy", "arrow"])
def test_version_1_chat_in_datatrove_converts(format):
    old = pretok.open(FIXTURE / "datatrove-chat")
    pretok.convert(FIXTURE / "datatrove-chat", "out", format=format, quiet=True)
    assert not found(FIXTURE / "datatrove-chat") and documents() == [old[0].tolist()]
    assert pretok.open("out").loss_mask(0).tolist() == old.loss_mask(0).tolist() == [0] * 7 + [1] * 6 + [0]
