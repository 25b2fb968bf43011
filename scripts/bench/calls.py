"""Calls from Python, on one core. Each measurement has a new tokenizer, so its cache has not seen the text."""

import random

import numpy as np
import tiktoken

import pretok
from bench import inputs, peers
from bench.measuring import FAST_PEERS, fastest, timed


def fresh(name="cl100k_base"):
    tokenizer = pretok.load_tokenizer(name)
    tokenizer.encode("a")
    return tokenizer


def each(function, items):
    for item in items:
        function(item)


def batches(bench):
    import gigatoken

    vocabulary = inputs.vocabulary(bench)
    for path in bench.corpus:
        arrays, size = [batch.column(0) for batch in inputs.batches([path])], inputs.text_bytes(path)

        def lists(arrays=arrays):  # New strings each time: one that has been encoded keeps its UTF-8.
            return [array.to_pylist() for array in arrays]

        def gigatoken_lists():
            tokenizer = gigatoken.Tokenizer.from_tiktoken(vocabulary, pretokenizer="cl100k")
            return timed(each, lambda texts: tokenizer.encode_batch(texts, parallel=False), lists())

        on_arrow = {
            "pretok": lambda arrays=arrays: timed(each, fresh().encode_batch, arrays),
            "gigatoken": lambda arrays=arrays: timed(each, peers.gigatoken_encoder(vocabulary), arrays),
            "fastokens": lambda arrays=arrays: timed(each, peers.fastokens_encoder(vocabulary), arrays),
        }
        on_lists = {
            "pretok": lambda: timed(each, fresh().encode_batch, lists()),
            "gigatoken": gigatoken_lists,
            "fastokens": lambda: timed(each, peers.fastokens_encoder(vocabulary), lists()),
        }
        for kind, contenders in {"Arrow": on_arrow, "lists": on_lists}.items():
            seconds = bench.medians(contenders)
            bench.report(
                f"`encode_batch`, {path.stem}, {kind}", seconds["pretok"], *fastest(seconds, FAST_PEERS), size
            )


def strings(bench):
    texts = [text for path in bench.corpus for text in inputs.head([path], 5_000_000)]
    short = [text[start : start + 100] for text in texts for start in range(0, len(text) - 100, 100)]
    encoding, ids = tiktoken.get_encoding("cl100k_base"), fresh().encode_batch(texts).values.to_numpy()
    decoder = fresh()
    decoder.decode(ids[:9])
    listed = ids.tolist()  # tiktoken's faster input
    contenders = {
        "encode": lambda: timed(each, fresh().encode, short) / len(short),
        "their encode": lambda: timed(each, encoding.encode_ordinary, short) / len(short),
        "decode": lambda: timed(decoder.decode, ids),
        "their decode": lambda: timed(encoding.decode, listed),
    }
    seconds = bench.medians(contenders)
    bench.report("`encode`, 100 characters", seconds["encode"], "tiktoken", seconds["their encode"])
    bench.report(
        "`decode`, a long array", seconds["decode"], "tiktoken", seconds["their decode"], len(ids), "M tokens"
    )


def reading(bench):
    bench.run("format=datatrove")()
    out = bench.scratch / "out"
    corpus = pretok.open(out)
    wanted = random.Random(0).choices(range(len(corpus)), k=100_000)
    ids, ends = (
        np.memmap(out / "train/shard-00000.ds", np.uint32, "r"),
        np.fromfile(out / "train/shard-00000.ds.index", np.int64),
    )
    sum(chunk.ids.max() for chunk in corpus.chunks()).item()  # into the page cache

    contenders = {
        "open": lambda: timed(each, pretok.open(out).__getitem__, wanted) / len(wanted),
        "memmap": lambda: timed(each, lambda n: ids[ends[n % 999] : ends[n % 999 + 1]], wanted) / len(wanted),
    }
    seconds = bench.medians(contenders)
    bench.report("`pretok.open`, a random document", seconds["open"], "slicing an `np.memmap`", seconds["memmap"])
