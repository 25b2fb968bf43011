"""Arrow IPC streams, in the folder that `datasets.load_from_disk` expects."""

import posixpath
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok.documents import ENDS_ROW, LOSS_MASK, UNTRAINED, Documents, from_arrow, offsets_of, regroup, to_arrow
from pretok.fs.folders import Folder
from pretok.shards.formats import arrow_stream
from pretok.shards.formats.base import Chunk, Contents, Format, Size, misdescribed
from pretok.shards.manifest import SPLITS, Manifest, Plan, Shard, Split, filled, joint_checksum, to_json

BATCH_TOKENS = 1 << 20  # Every batch but a shard's last has at least so many, in outputs of any age.
DTYPES = {pa.from_numpy_dtype(name): name for name in ("uint16", "uint32", "int32", "int8")}
Lists = Mapping[str, tuple[Any, Any]]  # the offsets and the values of each column of a batch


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


def _lists(batch: pa.RecordBatch) -> Lists:
    return {
        name: (from_arrow(column, np.int32, extra=1), from_arrow(column.values, DTYPES[column.type.value_type]))
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    }


def _chunk(lists: Lists, plan: Plan) -> Chunk:
    offsets, ids = lists["input_ids"]
    labels = lists["labels"][1] if plan.loss_mask else None
    if not plan.row_length:
        return Chunk(ids, offsets[1:], labels)
    rows, lengths = lists["seq_lengths"]
    return Chunk(ids, offsets_of(lengths)[1:], labels, rows[1:])


def _listed_sizes(shard: Shard) -> NDArray[np.int64]:
    """The last batch has what the others leave."""
    sizes = np.fromstring(shard.batches.replace(",", " "), np.int64, sep=" ").reshape(-1, len(Size._fields))
    whole = shard.bytes - arrow_stream.END_BYTES, shard.tokens, shard.documents, shard.rows
    return np.vstack([sizes, whole - sizes.sum(0)])


def _found_sizes(stream: Any, plan: Plan) -> NDArray[np.int64]:
    sizes, start = [], 0
    for end, (rows, tokens, *others) in arrow_stream.walk(stream):
        sizes.append(Size(end - start, tokens, *((others[-1], rows) if plan.row_length else (rows, 0))))
        start = end
    return np.array(sizes, np.int64).reshape(-1, len(Size._fields))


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
        sizes, start, writer = [], 0, None
        with folder.create(stem + self.suffix) as sink:
            for some in map(Documents.join, regroup(batches, BATCH_TOKENS)):
                batch = _record_batch(some, _columns(plan))
                writer = writer or pa.ipc.new_stream(sink, batch.schema)
                writer.write_batch(batch)
                sizes.append(Size(sink.size - start, len(some.ids), len(some), len(batch) * bool(plan.row_length)))
                start = sink.size
            assert writer
            writer.close()
        _, tokens, documents, rows = map(sum, zip(*sizes, strict=True))
        listed = " ".join(",".join(map(str, size)) for size in sizes[:-1])
        return Shard(stem + self.suffix, sink.size, sink.checksum, documents, tokens, [], rows, batches=listed)

    def parse(self, contents: Contents, shard: Shard, plan: Plan) -> list[Chunk]:
        stream = pa.ipc.open_stream(pa.py_buffer(contents[shard.path]))
        ids, names = stream.schema.field("input_ids").type, stream.schema.names
        if ids != pa.list_(pa.from_numpy_dtype(plan.dtype)) or names != _columns(plan):
            raise ValueError(f"it has {', '.join(names)}, and its ids are a {ids}")
        return [_chunk(_lists(batch), plan) for batch in stream]

    def survey(self, remote: Mapping[str, Any], shard: Shard, plan: Plan) -> NDArray[np.int64]:
        self.check(shard, plan)
        try:
            if shard.batches or shard.tokens <= BATCH_TOKENS:
                return _listed_sizes(shard)
            sizes = _found_sizes(remote[shard.path], plan)  # An older manifest does not list them.
        except (ValueError, struct.error) as error:
            raise misdescribed(shard, plan, str(error)) from None
        if (tokens := Size(*sizes.sum(0)).tokens) != shard.tokens:
            raise misdescribed(shard, plan, f"it has {tokens} tokens")
        return sizes

    def locate(self, remote: Mapping[str, Any], shard: Shard, plan: Plan, end: int, size: Size) -> Chunk:
        kinds = {
            "input_ids": (plan.dtype, size.tokens),
            "attention_mask": (np.int8, size.tokens),
            "labels": (np.int32, size.tokens),
            "seq_lengths": (np.int32, size.documents),
        }
        names, rows = _columns(plan), size.rows or size.documents
        found = arrow_stream.list_columns(remote[shard.path], end, rows, [kinds[name] for name in names])
        if plan.row_length:  # The documents' ends are sums of all their lengths.
            found[-1] = found[-1].cached()
        lists = {
            name: arrow_stream.offsets_and_values(column, rows, *kinds[name])
            for name, column in zip(names, found, strict=True)
        }
        return _chunk(lists, plan)

    def faults(self, contents: Contents, shard: Shard, plan: Plan) -> list[str]:
        if not shard.batches:
            return []
        try:
            is_right = np.array_equal(_listed_sizes(shard), _found_sizes(contents[shard.path], plan))
        except ValueError:
            is_right = False
        return [] if is_right else [shard.path]

    def other_files(self, splits: Mapping[str, Split]) -> dict[str, bytes]:
        files = {"dataset_dict.json": to_json({"splits": list(filled(splits))})}
        for name, split in filled(splits).items():
            state: dict[str, object] = {
                "_data_files": [{"filename": posixpath.basename(shard.path)} for shard in split.shards],
                "_fingerprint": joint_checksum(split.shards),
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
