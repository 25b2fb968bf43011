"""The corpus in other shapes, made once in the scratch folder."""

import functools
import itertools
from compression import zstd

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal import igzip

import pretok


def batches(paths):
    return (batch for path in paths for batch in pq.ParquetFile(path).iter_batches(1000, columns=["text"]))


def texts(paths):
    return (text for batch in batches(paths) for text in batch.column(0).to_pylist())


@functools.cache
def text_bytes(*paths):
    return sum(batch.column(0).nbytes - 4 * len(batch) for batch in batches(paths))


def head(paths, size):
    """The first documents, up to so many characters."""
    found = []
    for text in texts(paths):
        if (size := size - len(text)) < 0:
            break
        found.append(text)
    return found


def vocabulary(bench):
    (path := bench.scratch / "cl100k.tiktoken").write_bytes(
        pretok.load_tokenizer("cl100k_base").backend.vocabulary.data
    )
    return path


def as_type(bench, suffix, files=8, table=None):
    """The corpus as several files of one type, in a folder."""
    folder, table = bench.scratch / f"{files}-{suffix}", table or pa.Table.from_batches(batches(bench.corpus))
    folder.mkdir()
    ends = pc.binary_length(table.column(0)).to_numpy().cumsum()
    edges = ends.searchsorted(np.linspace(0, ends[-1], files + 1))
    for number, (first, last) in enumerate(itertools.pairwise([0, *edges[1:-1], len(table)])):
        write(folder / f"{number}.{suffix}", table[first:last])
    return folder


def write(path, table):
    import pyarrow.csv

    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=max(1000, len(table) * (8 << 20) // table.nbytes))
    elif path.suffix == ".arrow":
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".txt":
        path.write_bytes("<|sep|>".join(table.column(0).to_pylist()).encode())
    else:
        with {".zst": zstd.open, ".gz": igzip.open}.get(path.suffix, open)(path, "wb") as file:
            for batch in table.to_batches(10_000):
                file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))
    return path


def one_row_group(bench):
    table = pa.Table.from_batches(batches(bench.corpus))
    pq.write_table(table, path := bench.scratch / "one-group.parquet", row_group_size=len(table))
    return path


def tiny_documents(bench, suffix, count=10_000_000, size=60):
    """The corpus cut into documents of 60 bytes. Only ASCII is used, as it can be cut anywhere."""
    data = b"".join(text.encode() for text in texts(bench.corpus) if text.isascii())
    count = min(count, len(data) // size)
    column = (
        pa.Array.from_buffers(pa.binary(size), count, [None, pa.py_buffer(data)])
        .cast(pa.binary())
        .cast(pa.string())
    )
    return write(bench.scratch / f"tiny.{suffix}", pa.table({"text": column})), count * size


def conversations(bench, size=200_000_000, length=400):
    """Six messages of 400 characters to a conversation."""
    pieces = (
        text[start : start + length] for text in head(bench.corpus, size) for start in range(0, len(text), length)
    )
    messages = (
        {"role": role, "content": piece} for role, piece in zip(itertools.cycle(["user", "assistant"]), pieces)
    )
    rows = list(iter(lambda: list(itertools.islice(messages, 6)), []))
    return pa.table({"messages": rows})
