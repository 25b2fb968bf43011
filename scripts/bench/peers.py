"""Pipelines on other libraries, written as their best user would.

    python peers.py ENCODER VOCABULARY WORKERS OUTPUT FILE...

The vocabulary is cl100k_base as a rank file, or a tokenizer.json. Each row group of Parquet, or each `.jsonl.zst`,
becomes a file of ids with an eos after each document, and an index of document ends. All are synced to disk at the
end, as pretok's shards are.
"""

import os

# One core for each process. fastokens has threads of its own beside Rayon's.
os.environ.update(OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1", FASTOKENS_BPE_THREADS="1")

import multiprocessing
import sys

import numpy as np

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

    def as_awkward(texts):
        data, offsets = text_buffers(texts)  # Arrow's own buffers: no Python strings are made.
        characters = ak.contents.NumpyArray(data, parameters={"__array__": "char"})
        return ak.Array(
            ak.contents.ListOffsetArray(ak.index.Index64(offsets), characters, parameters={"__array__": "string"})
        )

    def encode(texts):
        if isinstance(texts, str):
            layout = tokenizer.encode_files(gigatoken.JsonlFileSource([texts]), parallel=False).layout
        else:
            layout = tokenizer.encode_batch(
                texts if isinstance(texts, list) else as_awkward(texts), parallel=False
            ).layout
        return layout.content.data, layout.offsets.data

    return encode


gigatoken_files_encoder = gigatoken_encoder  # It is given a path, and reads JSON Lines itself.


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


def parquet_batches(path, group):
    if path not in opened:
        opened[path] = pq.ParquetFile(path, buffer_size=BATCH_BYTES, pre_buffer=False)
    metadata = opened[path].metadata.row_group(group)
    rows = max(1, metadata.num_rows * BATCH_BYTES // metadata.total_byte_size)
    return (batch.column(0) for batch in opened[path].iter_batches(rows, [group], ["text"], use_threads=False))


def json_batches(path):
    """msgspec skips the fields that are not asked for, and takes many lines in one call."""
    decoder = msgspec.json.Decoder(msgspec.defstruct("Record", [("text", str)], gc=False))
    with zstd.open(path) as file:
        while lines := file.read(BATCH_BYTES):
            yield [record.text for record in decoder.decode_lines(lines + file.readline())]


def work(task):
    path, group, stem = task
    if group is not None:
        batches = parquet_batches(path, group)
    else:
        batches = [path] if name == "gigatoken_files" else json_batches(path)
    eos, lengths = np.uint32(EOS).tobytes(), []
    with open(f"{stem}.bin", "wb") as file:
        for batch in batches:
            ids, offsets = encode(batch)
            view, edges = memoryview(ids), offsets.tolist()
            file.write(eos.join([*map(view.__getitem__, map(slice, edges, edges[1:])), b""]))
            lengths.append(np.diff(offsets) + 1)
        file.flush()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # The disk starts now.
    np.concatenate(lengths).cumsum().tofile(f"{stem}.index")


if __name__ == "__main__":
    name, vocabulary, workers, output, *paths = sys.argv[1:]
    encode, opened = globals()[f"{name}_encoder"](vocabulary), {}  # Loaded once, and shared by forking.
    if paths[0].endswith(".parquet"):
        import pyarrow.parquet as pq

        groups = [(path, group) for path in paths for group in range(pq.read_metadata(path).num_row_groups)]
    else:
        from compression import zstd

        import msgspec

        groups = [(path, None) for path in paths]
    os.makedirs(output)
    with multiprocessing.get_context("fork").Pool(int(workers)) as pool:
        pool.map(work, [(*each, f"{output}/{number:06d}") for number, each in enumerate(groups)], chunksize=1)
    for written in [*os.listdir(output), "."]:
        descriptor = os.open(f"{output}/{written}", os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
