"""The job of every run: the records of each source, be it text or a finished output, become documents."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from msgspec.structs import replace
from numpy.typing import NDArray

from pretok import tables
from pretok.config import Source
from pretok.documents import LOSS_MASK, Texts, to_arrow
from pretok.jobs.outputs import Output, ShardRecords
from pretok.jobs.text import RecordDocuments, TextEncoder
from pretok.pipeline.job import EncodedRecords, Job
from pretok.pipeline.work.receipts import Fate
from pretok.shards.manifest import SKIPPED, SPLITS, Manifest, Stored
from pretok.sources import reading
from pretok.sources.files import HELD_OUT_SHARD, Extent, File, Records
from pretok.sources.readers import parquet


@dataclass
class Recipe(Job):
    sources: list[Source]
    text: TextEncoder | None  # None if all sources are finished outputs
    outputs: dict[int, Output]  # by source

    def __reduce__(self) -> tuple[Any, ...]:
        """An iterable dataset stays in the driver: it may not pickle, and no worker reads it."""
        stays = [any(file.type == "iterable" for file in each.files[:1]) for each in self.plan.inputs]
        sources = [
            dataclasses.replace(each, rows=None) if stay else each
            for each, stay in zip(self.sources, stays, strict=True)
        ]
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields |= {"config": dataclasses.replace(self.config, input=()), "sources": sources}
        return functools.partial(Recipe, **fields), ()

    @property
    def uses_threads(self) -> bool:
        return bool(self.text and self.text.uses_threads)

    def preload(self) -> None:
        if self.text:
            reading.warm_up()
            self.text.preload()

    def environment(self) -> dict[str, Any]:
        return super().environment() | (self.text.tokenizer.backend.identity() if self.text else {})

    def amend(self, manifest: Manifest, files_read: int) -> None:
        if "converted_from" in manifest.settings:
            self._inherit(manifest, self.outputs[0])
        elif manifest.cut_at_max_tokens and not manifest.is_weighted:
            manifest.inputs = [replace(only, files=only.files[:files_read]) for only in manifest.inputs]

    def _inherit(self, manifest: Manifest, output: Output) -> None:
        """What `convert` writes still tells of the run that read the text."""
        old = output.manifest
        for name in ("inputs", "versions", "counts", "sources", "text_digest", "cut_at_max_tokens"):
            setattr(manifest, name, getattr(old, name))
        shards = {name: len(split.shards) for name, split in manifest.splits.items()}
        manifest.appends = [replace(each, shards=shards) for each in old.appends]
        if old.counts["bad"]:
            manifest.other_files = [Stored.of(SKIPPED, self.output.write(SKIPPED, output.folder.read(SKIPPED)))]

    def lines_before(self, extent: Extent) -> int | None:
        if extent.file.source in self.outputs or not extent.start:
            return 0
        return parquet.rows_before(extent) if extent.file.type == "parquet" else None

    @property
    def keeps_labels(self) -> bool:
        """A single output without a label of its own still names the sources that it was made from."""
        output = self.outputs.get(0)
        return bool(output and output.manifest.has_metadata and len(self.sources) == 1 and not output.source.label)

    def label_of(self, file: File) -> str | None:
        return self.outputs[0].shards[file.shard][1].source if self.keeps_labels else self.labels[file.source]

    def read(self, extent: Extent) -> Iterator[Records]:
        index = extent.file.source
        batches: Iterator[Records]
        if output := self.outputs.get(index):
            batches = output.read(extent, self.plan, self.keeps_rows)
        else:
            assert self.text
            batches = reading.read(extent, self.sources[index], self.plan.loss_mask, bool(self.text.allowed))
        for batch in batches:
            if self.plan.has_metadata and not self.keeps_labels:
                rows = len(batch.values)
                columns = (
                    {}
                    if batch.kept is None
                    else dict(zip(batch.kept.schema.names, batch.kept.columns, strict=True))
                )
                if columns and not output:
                    columns["file"] = tables.repeated(extent.file.name, rows)
                batch.kept = pa.table(columns | {"source": tables.repeated(self.labels[index], rows)})
            yield batch

    def encode(self, batch: Records) -> EncodedRecords:
        if isinstance(batch, ShardRecords):
            found, is_held_out = self._of_output(batch)
        else:
            assert self.text
            found = self.text.encode(batch)
            is_held_out = self._held_out(found.texts)
        rows, documents = found.rows, found.documents.astype(self.plan.dtype)
        fates = np.full(len(batch.values), Fate.EMPTY, np.uint16)
        sizes = np.zeros(len(fates), np.uint32)
        sizes[rows] = found.sizes
        fates[rows] = np.where(is_held_out, Fate.VALIDATION, Fate.TRAIN) | found.facts
        fates[batch.repaired] |= np.uint16(Fate.REPAIRED)
        if batch.filtered is not None:
            fates[batch.filtered] = Fate.FILTERED
        fates[list(batch.bad)] = Fate.BAD
        if not (kept := documents.lengths > 0).all():  # A normalizer left nothing, and there are no markers.
            fates[rows[~kept]] = Fate.EMPTY
        trained = None
        if found.trained is not None:
            trained = np.zeros(len(fates), np.uint32)
            trained[rows] = found.trained
            if not isinstance(batch, ShardRecords):
                kept = found.trained > 0
                fates[rows[~kept]], sizes[rows[~kept]] = Fate.UNTRAINED | found.facts[~kept], 0
        if batch.kept is not None:
            own = batch.kept if len(rows) == len(fates) else batch.kept.take(to_arrow(rows))
            documents = dataclasses.replace(documents, metadata=own)
        chosen = zip(SPLITS, (kept & ~is_held_out, kept & is_held_out), strict=True)
        splits = {
            name: documents if mask.all() else documents.take(np.flatnonzero(mask))
            for name, mask in chosen
            if mask.any()
        }
        return EncodedRecords(splits, fates, sizes, trained)

    def _of_output(self, batch: ShardRecords) -> tuple[RecordDocuments, NDArray[np.bool_]]:
        assert batch.file and batch.text_bytes is not None
        output, documents, rows = self.outputs[batch.file.source], batch.values, np.arange(len(batch.values))
        if batch.filtered is not None and batch.filtered.any():
            documents = documents.take(rows := np.flatnonzero(~batch.filtered))
        is_held_out = np.full(len(rows), batch.file.type == HELD_OUT_SHARD)
        if output.holds_out_more:
            is_held_out |= self._held_out(output.texts(documents))
        trained = None
        if self.plan.loss_mask:
            trained = np.add.reduceat(documents.per_token[LOSS_MASK], documents.offsets[:-1], dtype=np.uint32)
        marked, facts = output.marked(documents, self.plan), np.zeros(len(rows), np.uint16)
        return RecordDocuments(
            rows, marked, Texts.from_bytes([]), batch.text_bytes[rows], facts, trained
        ), is_held_out

    def _held_out(self, texts: Texts) -> NDArray[np.bool_]:
        if not self.config.validation:
            return np.zeros(len(texts), np.bool_)
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))
        return hashes < np.uint64(math.floor(self.config.validation * 2**64))
