"""The main job, through real worker processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import (
    cli,
    command,
    contents,
    decoded,
    documents,
    jsonl,
    make_texts,
    run,
    write,
    write_arrow,
    write_parquet,
)

import pretok
from pretok.pipeline import progress

TEXTS = make_texts(1500)


def test_same_bytes_from_any_file_type_and_worker_count(load, small_tasks):
    inputs = {
        1: write("in.jsonl", jsonl(TEXTS)),
        2: write_parquet("in.parquet", TEXTS, row_group_size=100),
        5: write_arrow("in.arrow", pa.table({"text": TEXTS})),
    }
    for workers, path in inputs.items():
        run(path, f"out{workers}", workers=workers, shard_tokens=10_000, tokenizer="llama3")
    assert contents("out1") == contents("out2") == contents("out5")
    assert documents("out1") == [[128000, *load("llama3").encode_reference(text), 128001] for text in TEXTS]


def test_layout():
    texts = [*TEXTS[:40], "word " * 900, *TEXTS[40:80]]
    manifest = run(write("in.jsonl", jsonl([None, *texts, "", "x" * 30])), shard_tokens=500, max_run=20, bos=True)
    assert manifest == json.loads(Path("out/manifest.json").read_bytes())
    assert sorted(os.listdir("out")) == ["manifest.json", "train"]
    counts = {name: manifest["counts"][name] for name in ("read", "written", "empty", "bad", "sliced")}
    assert counts == {"read": 84, "written": 82, "empty": 2, "bad": 0, "sliced": 1}
    shards, lengths = manifest["splits"]["train"]["shards"], [len(ids) for ids in documents()]
    for shard in shards:
        ids, ends = np.load(f"out/{shard['path']}"), np.fromfile(f"out/{shard['path'][:-4]}.index", "<u8")
        assert (ids.dtype, ids.shape, ids[0]) == (np.uint16, (shard["tokens"],), 50256)
        own, lengths = lengths[: shard["documents"]], lengths[shard["documents"] :]
        assert ends.tolist() == np.cumsum(own).tolist()
        assert sum(own) <= 500 or len(own) == 1
        assert not lengths or sum(own) + lengths[0] > 500
    os.rename("out", "moved")
    assert decoded("moved") == [*texts, "x" * 30]
    assert pretok.open("moved")[-2].tolist() == documents("moved")[80]


def test_from_a_script_without_a_main_guard():
    write("in.jsonl", jsonl(TEXTS))
    write("numpy.py", "raise ImportError('the working directory is not on the path')")
    script = (
        "import os, pretok\ndel os.fork\npretok.run({'input': 'in.jsonl', 'tokenizer': 'gpt2', 'output': 'out'})"
    )
    subprocess.run([sys.executable, write("scripts/job.py", script)], check=True)
    assert decoded() == TEXTS


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["input=missing.jsonl"], 2, "missing.jsonl does not exist"),
        (["input.field=body"], 1, "in.jsonl, line 1: no field 'body' (its fields: 'id', 'text')"),
        (["tokenizer=lama3"], 2, "unknown preset 'lama3'; choose from gpt2"),
        (["shufle=true"], 2, "did you mean 'shuffle'"),
        (["output=mine"], 2, "mine holds files that pretok did not write (manifest.json is damaged, or another"),
        (["output=mine", "--overwrite"], 2, "did not write"),
        (["output=in.jsonl"], 2, "is a file"),
        (["input=empty.jsonl"], 1, "no tokens: of 2 records, 2 are empty"),
    ],
)
def test_mistakes_get_one_message_and_change_nothing(arguments, code, message):
    write("in.jsonl", jsonl(TEXTS))
    write("empty.jsonl", jsonl(["", None]))
    write("mine/manifest.json", '{"format_version": 1}')
    write("config.yaml", "input: in.jsonl\ntokenizer: gpt2\noutput: out")
    before = contents(".", "**/*")
    done = cli("run", "config.yaml", *arguments, code=code)
    assert message in done.stderr and done.stderr.count("Error") == 1 and not done.stdout
    assert contents(".", "**/*") == before and not Path("out").exists()


def test_what_a_run_prints():
    write("config.yaml", f"input: {write('in.jsonl', jsonl(TEXTS))}\ntokenizer: gpt2\noutput: out")
    done = cli("run", "config.yaml")
    assert "bos: none; eos: <|endoftext|> (50256)" in done.stderr and "1,500 documents" in done.stdout
    assert "already complete" in cli("run", "config.yaml").stdout
    quiet = cli("run", "config.yaml", "--quiet", "--overwrite")
    assert quiet.stdout == quiet.stderr == ""


def test_progress_lines(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    pretok.run({"input": write("in.jsonl", jsonl(TEXTS)), "tokenizer": "gpt2", "output": "out"})
    shown = capsys.readouterr().err
    assert "kB of" in shown and "left" in shown and "k tokens" in shown and "\r" not in shown


def test_progress_bar():
    reader, terminal = os.openpty()
    write("in.jsonl", jsonl(TEXTS))
    termios = pytest.importorskip("termios")
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run(command("run", "input=in.jsonl", "tokenizer=gpt2", "output=out"), stderr=terminal, check=True)
    assert b"100%|" in os.read(reader, 1 << 16)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import pretok.cli.commands", "numpy pyarrow yaml"),
        (
            "import pretok; pretok.open('out')[0]; pretok.Loader('out', 8)[0]",
            "numba llvmlite datasets pandas torch",
        ),
        (
            "import pretok; pretok.run({'input': ['in.parquet', 'in.jsonl'], 'tokenizer': 'gpt2', 'output': 'o'})",
            "numba datasets pandas fsspec",
        ),
    ],
)
def test_imports_stay_light(code, absent):
    run([write_parquet("in.parquet", [None, *TEXTS]), write("in.jsonl", jsonl(TEXTS))])
    absent = set(absent.split()) - ({"numba"} if os.environ.get("NUMBA_BOUNDSCHECK") else set())
    check = f"{code}; import sys; assert not {absent} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_workers_import_the_callers_own_copy():
    shutil.copytree(Path(pretok.__file__).parent, "a:b/pretok")
    write(
        "a:b/pretok/executors/worker.py", Path("a:b/pretok/executors/worker.py").read_text() + "open('seen', 'w')"
    )
    write("elsewhere/a.txt", "a")
    code = "import os, sys; sys.path.insert(0, 'a:b'); import pretok; os.chdir('elsewhere'); pretok.run(%r)"
    subprocess.run(
        [sys.executable, "-c", code % {"input": "a.txt", "tokenizer": "gpt2", "output": "o"}], check=True
    )
    assert Path("elsewhere/seen").exists()


@pytest.mark.heavy
def test_compiling_with_no_cache(monkeypatch):
    monkeypatch.setenv("PRETOK_CACHE", write("a file", ""))
    done = cli("encode", "gpt2", "Hello", "--json")
    assert done.stdout == "[15496]\n" and done.stderr.count("set PRETOK_CACHE") == 1


@pytest.mark.heavy
def test_a_100_mb_document(load):
    text = " ".join(TEXTS) * 400
    assert len(text.encode()) > 100e6
    run(write("in.txt", text), tokenizer="llama3")
    assert np.array_equal(pretok.open("out")[0][1:-1], load("llama3").encode_reference(text))
