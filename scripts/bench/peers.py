"""Pipelines on other libraries, written as their best user would.

    python peers.py ENCODER VOCABULARY WORKERS OUTPUT PARQUET...

The vocabulary is cl100k_base as a rank file, or a tokenizer.json.
Each row group becomes a file of ids with an eos after each document, and an index of document
ends. All are synced to disk at the end, as pretok's shards are.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = "1"

import multiprocessing
import sys

import numpy as np
import pyarrow.parquet as pq

EOS = 100257
BATCH_BYTES = 1 << 20


def text_buffers(texts):
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(texts.buffers()[2], np.uint8), offsets.astype(np.int64)


def tiktoken_encoder(_):
    import tiktoken

    encoding = tiktoken.get_encoding("cl100k_base")

    def encode(texts):
        ids = [encoding.encode_to_numpy(text, disallowed_special=()) for text in texts.to_pylist()]
        return np.concatenate(ids), np.cumsum([0, *map(len, ids)])

    return encode


def gigatoken_encoder(vocabulary):
    import awkward as ak
    import gigatoken

    if str(vocabulary).endswith(".json"):
        tokenizer = gigatoken.Tokenizer(vocabulary)
    else:
        tokenizer = gigatoken.Tokenizer.from_tiktoken(vocabulary, pretokenizer="cl100k")

    def encode(texts):
        data, offsets = text_buffers(texts)  # Arrow's own buffers: no Python strings are made.
        characters = ak.contents.NumpyArray(data, parameters={"__array__": "char"})
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(offsets), characters, parameters={"__array__": "string"}
        )
        layout = tokenizer.encode_batch(ak.Array(strings), parallel=False).layout
        return layout.content.data, layout.offsets.data

    return encode


def fastokens_encoder(vocabulary):
    from fastokens._native import Tokenizer

    if str(vocabulary).endswith(".json"):
        tokenizer = Tokenizer.from_file(str(vocabulary))
    else:
        tokenizer = Tokenizer.from_tiktoken(str(vocabulary), encoding="cl100k_base")

    def encode(texts):
        strings = texts if isinstance(texts, list) else texts.to_pylist()  # It takes nothing else.
        ids, offsets = tokenizer.encode_batch_flat(strings, split_special_tokens=True)
        return np.frombuffer(ids, np.uint32), np.frombuffer(offsets, np.int64)

    return encode


def floor_encoder(_):
    """Encodes nothing: the text's bytes are written as if they were ids, which are about as large."""

    def encode(texts):
        data, offsets = text_buffers(texts)
        return data[: len(data) // 4 * 4].view(np.uint32), offsets // 4

    return encode


def work(task):
    path, group, stem = task
    if path not in opened:
        opened[path] = pq.ParquetFile(path, buffer_size=BATCH_BYTES, pre_buffer=False)
    metadata = opened[path].metadata.row_group(group)
    rows, lengths = max(1, metadata.num_rows * BATCH_BYTES // metadata.total_byte_size), []
    eos = np.uint32(EOS).tobytes()
    with open(f"{stem}.bin", "wb") as file:
        for batch in opened[path].iter_batches(rows, [group], ["text"], use_threads=False):
            ids, offsets = encode(batch.column(0))
            view, edges = memoryview(ids), offsets.tolist()
            file.write(eos.join([*map(view.__getitem__, map(slice, edges, edges[1:])), b""]))
            lengths.append(np.diff(offsets) + 1)
        file.flush()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # The disk starts now.
    np.concatenate(lengths).cumsum().tofile(f"{stem}.index")


if __name__ == "__main__":
    name, vocabulary, workers, output, *paths = sys.argv[1:]
    encode, opened = globals()[f"{name}_encoder"](vocabulary), {}  # Loaded once, and shared by forking.
    groups = [(path, group) for path in paths for group in range(pq.read_metadata(path).num_row_groups)]
    os.makedirs(output)
    with multiprocessing.get_context("fork").Pool(int(workers)) as pool:
        pool.map(work, [(*each, f"{output}/{number:06d}") for number, each in enumerate(groups)], chunksize=1)
    for written in [*os.listdir(output), "."]:
        descriptor = os.open(f"{output}/{written}", os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
