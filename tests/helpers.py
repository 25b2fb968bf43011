import json
import random
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import pretok

WORDS = 'the of tide moon water rises falls twice daily Zoë 潮水 вода 😀 42 3.14 don\'t NA 007 "quoted" a,b'.split()
AWKWARD = [
    "NA",
    "007",
    "2024-01-02",
    "nul\0inside",
    "line separator",
    "  padded  ",
    'a "b", c\r\nd\n',
    "<|endoftext|>",
]


def make_texts(count, seed=0, words=60):
    """Distinct documents."""
    rng = random.Random(seed)
    return [f"{seed}.{n} " + " ".join(rng.choices(WORDS, k=rng.randint(1, words))) for n in range(count)]


def jsonl(texts, field="text"):
    return "".join(json.dumps({"id": n, field: text}) + "\n" for n, text in enumerate(texts)).encode()


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return str(path)


def write_parquet(path, texts, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), path, **options)
    return str(path)


def write_arrow(path, table, new=pa.ipc.new_stream, rows=None, **options):
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return str(path)


def run(input, output="out", overwrite=False, append=False, **config):
    config = {"input": input, "tokenizer": "gpt2", "output": output, "workers": 2, **config}
    return pretok.run(config, overwrite=overwrite, quiet=True, append=append)


def documents(folder="out", split="train"):
    return [ids.tolist() for ids in pretok.open(folder, split)]


def decoded(folder="out", split="train"):
    """The texts of a gpt2 output."""
    tokenizer = pretok.load_tokenizer("gpt2")
    return [tokenizer.decode(ids, skip_special=True) for ids in pretok.open(folder, split)]


def contents(folder, pattern="*/*"):
    """Every shard and sidecar, by its path within the folder."""
    found = {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).glob(pattern) if path.is_file()
    }
    assert found
    return found


def command(*arguments):
    return [sys.executable, "-m", "pretok", *map(str, arguments)]


def cli(*arguments, code=0, **options):
    done = subprocess.run(command(*arguments), capture_output=True, encoding="utf-8", timeout=300, **options)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done
