"""Whole processes: from the command to shards that are synced to disk."""

import itertools
import os
import shutil
import sys

import numpy as np
import pyarrow as pa

import pretok
from bench import inputs
from bench.measuring import FAST_PEERS, PRETOK, fastest, peak_memory
from pretok.config import FORMATS
from pretok.tokenizer.reference import slices


def differences(bench, peer, tokenizer):
    """How many documents a peer encodes otherwise, of those that are not sliced."""
    theirs = (
        document
        for path in sorted((bench.scratch / peer).glob("*.bin"))
        for document in np.split(
            np.fromfile(path, np.uint32), np.fromfile(path.with_suffix(".index"), np.int64)[:-1]
        )
    )
    triples = zip(pretok.open(bench.scratch / "out"), theirs, inputs.texts(bench.corpus), strict=True)
    differing = (text for ours, theirs, text in triples if not np.array_equal(ours[:-1], theirs[:-1]))
    return sum(len(list(slices(text, tokenizer.max_run))) == 1 for text in differing)


def main_job(bench):
    vocabulary, size = inputs.vocabulary(bench), inputs.text_bytes(*bench.corpus)
    peers = {
        "gigatoken": "gigatoken pool",
        "fastokens": "fastokens pool",
        "tiktoken": "tiktoken pool",
        "floor": "read and write only",
    }
    contenders = {"pretok": bench.run()} | {name: bench.peer(name, vocabulary) for name in peers}
    memory = {name: f"{peak_memory(measure) / 1e6:.0f} MB" for name, measure in contenders.items()}
    slow = {"tiktoken": contenders.pop("tiktoken")}
    seconds = bench.medians(contenders) | bench.medians(slow, repeats=1)
    for name, label in peers.items():
        bench.report(f"`pretok run`, {size / 1e6:.0f} MB of Parquet", seconds["pretok"], label, seconds[name])
    for name, label in peers.items():
        bench.note("its largest process", memory["pretok"], label, memory[name])
    for name in ("gigatoken", "fastokens", "tiktoken"):
        count = differences(bench, name, pretok.load_tokenizer("cl100k_base"))
        bench.note("documents whose ids differ from pretok's", "", peers[name], str(count))
        if name == "tiktoken" and count:
            sys.exit("pretok's ids are not tiktoken's")


def corpora(bench):
    for path in bench.corpus:
        pools = {f"{name} pool": bench.peer(name, inputs.vocabulary(bench), [path]) for name in FAST_PEERS}
        seconds = bench.medians({"ours": bench.run(f"input={path}")} | pools)
        what = f"`pretok run`, {path.stem}, {inputs.text_bytes(path) / 1e6:.0f} MB"
        bench.report(what, seconds["ours"], *fastest(seconds, pools))


def against_the_default(bench, label, variants):
    seconds = bench.medians(
        {label: bench.run()} | {what: bench.run(*settings) for what, settings in variants.items()}
    )
    for what in variants:
        bench.report(what, seconds[what], label, seconds[label])


def presets(bench):
    names = {name: name for name in ("gpt2", "o200k_base", "llama3", "llama4")}
    names["zhinao, on cl100k's ranks"] = f"{{preset: zhinao, file: {inputs.vocabulary(bench)}}}"
    against_the_default(bench, "cl100k_base", {what: [f"tokenizer={name}"] for what, name in names.items()})


def file_types(bench):
    folders = {
        suffix: inputs.as_type(bench, suffix)
        for suffix in ("arrow", "jsonl", "jsonl.zst", "jsonl.gz", "txt", "csv")
    }
    variants = {f"8 `.{suffix}` files": [f"input={folder}"] for suffix, folder in folders.items()}
    variants["8 `.txt` files"].append("input.separator=<|sep|>")
    against_the_default(bench, "Parquet", variants)
    for folder in folders.values():
        shutil.rmtree(folder)


def compressed_json(bench):
    eight, one = (inputs.as_type(bench, "jsonl.zst", files) for files in (8, 1))
    labels = {name: f"{name} pool, with msgspec and zstd" for name in FAST_PEERS}
    labels["gigatoken_files"] = "gigatoken pool, with its own reader"
    pools = {name: bench.peer(name, inputs.vocabulary(bench), sorted(eight.iterdir())) for name in labels}
    seconds = bench.medians({"eight": bench.run(f"input={eight}"), "one": bench.run(f"input={one}")} | pools)
    for name, label in labels.items():
        bench.report("`pretok run`, 8 `.jsonl.zst` files", seconds["eight"], label, seconds[name])
    bench.report("one `.jsonl.zst`", seconds["one"], "8 `.jsonl.zst` files", seconds["eight"])
    shutil.rmtree(eight)
    shutil.rmtree(one)


def single_files(bench):
    """Files that workers cannot divide by bytes."""
    folder, group = inputs.as_type(bench, "csv", files=1), inputs.one_row_group(bench)
    against_the_default(bench, "Parquet", {"one `.csv`": [f"input={folder}"], "one row group": [f"input={group}"]})
    shutil.rmtree(folder)
    group.unlink()


def small_things(bench):
    usual = inputs.text_bytes(*bench.corpus)
    cases = {
        f"60-byte documents, one `.{suffix}`": inputs.tiny_documents(bench, suffix)
        for suffix in ("parquet", "jsonl")
    }
    (folder := bench.scratch / "small").mkdir()
    table = pa.Table.from_batches(inputs.batches(bench.corpus))
    for number, (first, last) in enumerate(itertools.pairwise(np.linspace(0, len(table), 10_001, dtype=int))):
        inputs.write(folder / f"{number}.jsonl", table[first:last])
    cases["10,000 `.jsonl` files"] = folder, usual
    seconds = bench.medians(
        {"usual": bench.run()} | {what: bench.run(f"input={path}") for what, (path, _) in cases.items()}
    )
    for what, (_, size) in cases.items():
        bench.report(what, seconds[what], "the usual corpus", seconds["usual"] * size / usual, size)


def outputs(bench):
    variants = {f"`format={name}`": [f"format={name}"] for name in FORMATS[1:]}
    variants |= {f"`{setting}`": [setting] for setting in ("validation=0.01", "shuffle=true")}
    against_the_default(bench, "`npy`", variants)


def tools(bench):
    bench.run()()
    out, new = bench.scratch / "out", bench.scratch / "new"
    shards = sorted(out.glob("train/*"))
    contenders = {
        "copy": bench.process("sh", "-c", f"cp -r {out} {new} && sync {new}/train/*", output=new),
        "convert": bench.process(
            PRETOK, "convert", "-q", out, new, "format=megatron", f"workers={bench.workers}", output=new
        ),
        "read": bench.process("cat", *shards),
        "verify": bench.process(PRETOK, "verify", out),
    }
    seconds, size = bench.medians(contenders), sum(shard.stat().st_size for shard in shards)
    bench.report("`pretok convert`", seconds["convert"], "`cp` and `sync`", seconds["copy"], size)
    bench.report("`pretok verify`, from the page cache", seconds["verify"], "`cat`", seconds["read"], size)


def start_up(bench):
    small = inputs.write(bench.scratch / "1mb.parquet", pa.table({"text": inputs.head(bench.corpus[-1:], 10**6)}))
    cache = bench.scratch / "cache"
    first = bench.run(f"input={small}", env=os.environ | {"PRETOK_CACHE": str(cache)}, stderr=-3)
    contenders = {
        "help": bench.process(PRETOK, "--help"),
        "python": bench.process(sys.executable, "-c", "pass"),
        "job": bench.run(f"input={small}"),
        "peer": bench.peer("gigatoken", inputs.vocabulary(bench), [small]),
        "first": lambda: shutil.rmtree(cache, ignore_errors=True) or first(),
    }
    seconds = bench.medians(contenders)
    bench.report("`pretok --help`", seconds["help"], "`python -c pass`", seconds["python"])
    bench.report("a 1 MB job", seconds["job"], "gigatoken pool", seconds["peer"])
    bench.report("the first job after installing", seconds["first"], "gigatoken pool", seconds["peer"])


def ray(bench):
    """Needs scripts/loopback_ray.py around the benchmark. Ten times the corpus, as connecting takes a second."""
    import loopback_ray

    for times in (1, 10):
        many = f"input=[{', '.join(map(str, bench.corpus * times))}]"
        with loopback_ray.cluster(bench.workers) as cluster:
            seconds = bench.medians({"ray": bench.run(many, f"ray={cluster.address}"), "local": bench.run(many)})
        what = f"on Ray, {times * inputs.text_bytes(*bench.corpus) / 1e9:.1f} GB"
        bench.report(what, seconds["ray"], "local workers", seconds["local"])
