"""Arrow IPC streams, in the folder that `datasets.load_from_disk` expects."""

import posixpath
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from pretok.documents import ENDS_ROW, LOSS_MASK, Documents, from_arrow, offsets_of, rebatch, to_arrow
from pretok.fs.folders import Folder, checksum
from pretok.shards.formats.base import Chunk, Contents, Format
from pretok.shards.manifest import SPLITS, Manifest, Plan, Shard, Split, filled, to_json

BATCH_TOKENS = 1 << 20
UNTRAINED = -100  # the label that PyTorch's losses ignore


def _columns(plan: Plan) -> list[str]:
    has_mask = plan.settings.get("attention_mask") or (plan.loss_mask and not plan.row_length)
    wanted = {"attention_mask": has_mask, "labels": has_mask or plan.row_length, "seq_lengths": plan.row_length}
    return ["input_ids", *filter(wanted.get, wanted)]


def _record_batch(documents: Documents, names: list[str]) -> pa.RecordBatch:
    """A row for each document, or for each packed row."""
    ids, mask, rows = documents.ids, documents.per_token.get(LOSS_MASK), np.arange(len(documents) + 1)
    if "seq_lengths" in names:
        rows = rows[np.append(True, documents.per_document[ENDS_ROW])]
    offsets = documents.offsets[rows]
    columns = [(offsets, ids)]
    if "attention_mask" in names:
        columns.append((offsets, np.ones(len(ids), np.int8)))
    if "labels" in names:
        labels = documents.astype("int32").ids
        columns.append((offsets, labels if mask is None else np.where(mask, labels, np.int32(UNTRAINED))))
    if "seq_lengths" in names:
        columns.append((rows, documents.lengths.astype(np.int32)))
    lists = [pa.ListArray.from_arrays(to_arrow(at.astype(np.int32)), to_arrow(values)) for at, values in columns]
    return pa.RecordBatch.from_arrays(lists, names)


def _chunk(batch: pa.RecordBatch, plan: Plan) -> Chunk:
    ids = from_arrow(batch["input_ids"].values, plan.dtype)
    labels = from_arrow(batch["labels"].values, np.int32) if plan.loss_mask else None
    if not plan.row_length:
        return Chunk(ids, from_arrow(batch["input_ids"], np.int32, extra=1)[1:], labels)
    ends = offsets_of(from_arrow(batch["seq_lengths"].values, np.int32))[1:]
    return Chunk(ids, ends, labels, from_arrow(batch["seq_lengths"], np.int32, extra=1)[1:])


class Arrow(Format):
    suffix, holds_rows = ".arrow", True
    other_names = (
        "dataset_dict.json",
        *(f"{split}/{name}.json" for split in SPLITS for name in ("state", "dataset_info")),
    )
    is_globbed = False  # state.json lists the shards, and `datasets` leaves its cache files beside them.

    def disk_bytes(self, tokens: float, documents: float, plan: Plan) -> float:
        names = _columns(plan)
        token_bytes = np.dtype(plan.dtype).itemsize + ("attention_mask" in names) + 4 * ("labels" in names)
        return tokens * token_bytes + 8 * documents

    def write(self, folder: Folder, stem: str, batches: Iterable[Documents], tokens: int, plan: Plan) -> Shard:
        documents, tokens, rows, writer = 0, 0, 0, None
        with folder.create(stem + self.suffix) as sink:
            for some in rebatch(batches, BATCH_TOKENS):
                batch = _record_batch(some, _columns(plan))
                writer = writer or pa.ipc.new_stream(sink, batch.schema)
                writer.write_batch(batch)
                documents, tokens, rows = documents + len(some), tokens + len(some.ids), rows + len(batch)
            assert writer
            writer.close()
        return Shard(
            stem + self.suffix, sink.size, sink.checksum, documents, tokens, [], rows * bool(plan.row_length)
        )

    def parse(self, contents: Contents, shard: Shard, plan: Plan) -> list[Chunk]:
        stream = pa.ipc.open_stream(pa.py_buffer(contents[shard.path]))
        ids, names = stream.schema.field("input_ids").type, stream.schema.names
        if ids != pa.list_(pa.from_numpy_dtype(plan.dtype)) or names != _columns(plan):
            raise ValueError(f"it has {', '.join(names)}, and its ids are a {ids}")
        return [_chunk(batch, plan) for batch in stream]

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
