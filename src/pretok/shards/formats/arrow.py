"""Arrow IPC streams, in the folder that `datasets.load_from_disk` expects."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from pretok.documents import LOSS_MASK, Documents, from_arrow, to_arrow
from pretok.fs.folders import Folder, checksum
from pretok.shards.formats.base import Chunk, Contents, Format
from pretok.shards.manifest import SPLITS, Manifest, Plan, Shard, Split, filled, to_json

BATCH_TOKENS = 1 << 20
UNTRAINED = -100  # the label that PyTorch's losses ignore


def _rebatch(batches: Iterable[Documents]) -> Iterator[Documents]:
    """Regroup documents, so that each batch ends with the one that fills it, wherever the given batches end."""
    pending: list[Documents] = []
    room = BATCH_TOKENS
    for batch in batches:
        first = 0
        while (last := int(batch.offsets.searchsorted(batch.offsets[first] + room))) <= len(batch):
            yield Documents.join([*pending, batch[first:last]])
            pending, room, first = [], BATCH_TOKENS, last
        if first < len(batch):
            pending.append(batch[first:])
            room -= len(pending[-1].ids)
    if pending:
        yield Documents.join(pending)


def _record_batch(documents: Documents) -> pa.RecordBatch:
    ids, offsets = documents.ids, to_arrow(documents.offsets.astype(np.int32))
    columns = {"input_ids": ids}
    if (mask := documents.per_token.get(LOSS_MASK)) is not None:
        columns["attention_mask"] = np.ones(len(ids), np.int8)
        columns["labels"] = np.where(mask, ids.astype(np.int32), np.int32(UNTRAINED))
    lists = [pa.ListArray.from_arrays(offsets, to_arrow(values)) for values in columns.values()]
    return pa.RecordBatch.from_arrays(lists, list(columns))


class Arrow(Format):
    suffix = ".arrow"
    other_names = (
        "dataset_dict.json",
        *(f"{split}/{name}.json" for split in SPLITS for name in ("state", "dataset_info")),
    )
    is_globbed = False  # state.json lists the shards, and `datasets` leaves its cache files beside them.

    def disk_bytes(self, tokens: float, documents: float, plan: Plan) -> float:
        return tokens * (np.dtype(plan.dtype).itemsize + 5 * plan.loss_mask) + 8 * documents

    def write(self, folder: Folder, stem: str, batches: Iterable[Documents], tokens: int, plan: Plan) -> Shard:
        documents, tokens, writer = 0, 0, None
        with folder.create(stem + self.suffix) as sink:
            for batch in map(_record_batch, _rebatch(batches)):
                writer = writer or pa.ipc.new_stream(sink, batch.schema)
                writer.write_batch(batch)
                documents, tokens = documents + len(batch), tokens + len(batch["input_ids"].values)
            assert writer
            writer.close()
        return Shard(stem + self.suffix, sink.size, sink.checksum, documents, tokens, [])

    def parse(self, contents: Contents, shard: Shard, plan: Plan) -> list[Chunk]:
        stream = pa.ipc.open_stream(pa.py_buffer(contents[shard.path]))
        ids, names = stream.schema.field("input_ids").type, stream.schema.names
        if ids != pa.list_(pa.from_numpy_dtype(plan.dtype)) or ("labels" in names) != plan.loss_mask:
            raise ValueError(f"it has {', '.join(names)}, and its ids are a {ids}")
        return [
            Chunk(
                from_arrow(batch["input_ids"].values, plan.dtype),
                from_arrow(batch["input_ids"], np.int32, extra=1)[1:],
                from_arrow(batch["labels"].values, np.int32) if plan.loss_mask else None,
            )
            for batch in stream
        ]

    def other_files(self, splits: Mapping[str, Split]) -> dict[str, bytes]:
        files = {"dataset_dict.json": to_json({"splits": list(filled(splits))})}
        for name, split in filled(splits).items():
            state: dict[str, object] = {
                "_data_files": [{"filename": posixpath.basename(shard.path)} for shard in split.shards],
                "_fingerprint": checksum("".join(shard.xxh3_64 for shard in split.shards).encode()),
                "_format_columns": None,
                "_format_kwargs": {},
                "_format_type": None,
                "_output_all_columns": False,
                "_split": name,
            }
            files |= {f"{name}/state.json": to_json(state), f"{name}/dataset_info.json": b"{}\n"}
        return files

    def usage(self, folder: str, manifest: Manifest) -> str:
        return f"datasets.load_from_disk({folder!r})['train']"


FORMAT = Arrow()
