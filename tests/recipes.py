"""A recipe that uses every key, on sources of any size."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from helpers import make_texts, run, write

import pretok


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def web_records(count, seed=1, words=60):
    return [
        {"text": text, "id": n, "url": f"https://example.org/{n}", "score": n % 5}
        for n, text in enumerate(make_texts(count, seed, words))
    ]


def make_recipe(scale=1, words=60):
    """Its sources hold about 90,000, 4,500 and 18,000 tokens for each unit of `scale`, at 60 `words`."""
    Path("web").mkdir()
    web = web_records(1600 * scale, words=words)
    pq.write_table(pa.Table.from_pylist(web[::2]), "web/a.parquet", row_group_size=20 * scale)
    write("web/b.jsonl", lines(web[1::2]).replace(b'"text": "1.13 ', b'"text": 1, "x": "'))
    books = [{"title": f"Book {n}", "text": text} for n, text in enumerate(make_texts(80 * scale, 2, words))]
    write("books.jsonl.gz", gzip.compress(lines(books)))
    code = [{"text": text, "id": f"c{n}"} for n, text in enumerate(make_texts(320 * scale, 3, words))]
    tokens = scale * words
    run(
        {"path": write("code.jsonl", lines(code)), "keep": ["id"]},
        "code",
        validation=0.05,
        shard_tokens=100 * tokens,
    )
    sources = [
        {"path": "web", "label": "web", "weight": 0.6, "where": "score >= 1", "keep": ["id", "url"]},
        {"path": "books.jsonl.gz", "label": "books", "text": "{title}\n\n{text}", "weight": 0.25, "max_epochs": 4},
        {"path": "code", "weight": 0.15, "where": "id != 'c7'"},
    ]
    settings = {"max_tokens": 800 * tokens, "validation": 0.05, "shard_tokens": 120 * tokens, "on_error": "skip"}
    return {"input": sources, "tokenizer": "gpt2", **settings}


def described(folder="out", split="train", source=None):
    """Each document's text, with its metadata."""
    corpus, tokenizer = pretok.open(folder, split, source), pretok.load_tokenizer("gpt2")
    return [(tokenizer.decode(ids, skip_special=True), corpus.metadata(n)) for n, ids in enumerate(corpus)]
