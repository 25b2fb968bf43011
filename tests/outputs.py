"""Small outputs of every kind that the loader reads, and ways to see what they hold."""

import json
import random
from pathlib import Path

from chats import answer, user
from helpers import jsonl, make_texts, run, write

import pretok

ROW = 128
KINDS = {
    "text": {},
    "best_fit": {"pack": ROW},
    "concatenate": {"pack": {"length": ROW, "method": "concatenate"}},
    "chat": {"tokenizer": "llama3", "chat": {"max_length": ROW}},
    "packed_chat": {"tokenizer": "llama3", "chat": {"max_length": ROW}, "pack": ROW},
}


def source_for(kind, path, count, seed):
    if "chat" not in kind:
        return write(path, jsonl(make_texts(count, seed, words=90)))
    texts = make_texts(2 * count, seed, words=random.Random(seed).randint(15, 20))
    chats = [[user(question), answer(reply)] for question, reply in zip(texts[::2], texts[1::2], strict=True)]
    return {"path": write(path, jsonl(chats, "messages")), "field": "messages"}


def make(kind, folder="out", count=150, seed=0, **config):
    run(source_for(kind, f"{folder}.jsonl", count, seed), folder, **{"shard_tokens": 3000} | KINDS[kind] | config)
    return folder


def masked_documents(folder):
    corpus = pretok.open(folder)
    return [(corpus[n].tolist(), corpus.loss_mask(n).tolist()) for n in range(len(corpus))]


def edit_manifest(folder, change):
    manifest = json.loads(Path(folder, "manifest.json").read_bytes())
    change(manifest)
    write(f"{folder}/manifest.json", json.dumps(manifest))


def append(folder, kind, count, seed, **config):
    sources = [each["source"] for each in json.loads(Path(folder, "manifest.json").read_bytes())["inputs"]]
    sources.append(source_for(kind, f"{folder}-more-{seed}.jsonl", count, seed))
    run(sources, folder, append=True, **{"shard_tokens": 3000} | KINDS[kind] | config)
