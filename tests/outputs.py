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


def make(kind, folder="out", count=150, seed=0, **config):
    if "chat" in kind:
        texts = make_texts(2 * count, seed, words=random.Random(seed).randint(15, 20))
        chats = [[user(question), answer(reply)] for question, reply in zip(texts[::2], texts[1::2], strict=True)]
        source = {"path": write(f"{folder}.jsonl", jsonl(chats, "messages")), "field": "messages"}
    else:
        source = write(f"{folder}.jsonl", jsonl(make_texts(count, seed, words=90)))
    run(source, folder, **{"shard_tokens": 3000} | KINDS[kind] | config)
    return folder


def masked_documents(folder):
    corpus = pretok.open(folder)
    return [(corpus[n].tolist(), corpus.loss_mask(n).tolist()) for n in range(len(corpus))]


def edit_manifest(folder, change):
    manifest = json.loads(Path(folder, "manifest.json").read_bytes())
    change(manifest)
    write(f"{folder}/manifest.json", json.dumps(manifest))


def append(folder, kind, count, seed, **config):
    """Add shards to an output's train split, as --append does."""
    more = make(kind, f"{folder}-more-{seed}", count, seed, **config)

    def add(manifest):
        split = manifest["splits"]["train"]
        manifest["appends"].append({"shards": {"train": len(split["shards"])}, "text_digest": ""})
        for shard in json.loads(Path(more, "manifest.json").read_bytes())["splits"]["train"]["shards"]:
            for file in (shard, *shard["sidecars"]):
                path = f"train/shard-{len(split['shards']):05d}{Path(file['path']).suffix}"
                Path(more, file["path"]).rename(Path(folder, path))
                file["path"] = path
            split["shards"].append(shard)
            split["documents"] += shard["documents"]
            split["tokens"] += shard["tokens"]

    edit_manifest(folder, add)
