"""A finished output as a source. Its documents are read from its shards, and only their bos and eos may change."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pretok import tables
from pretok.config import Source, given_keys
from pretok.documents import ENDS_ROW, Documents, Texts, steps, to_arrow
from pretok.errors import ConfigError, PretokError
from pretok.fs.folders import Folder, LocalFolder, folder_at
from pretok.shards import formats, metadata
from pretok.shards.corpus import check_sizes
from pretok.shards.manifest import SPLITS, Manifest, Plan, Shard, is_output, joint_checksum, read_manifest
from pretok.shards.reading import ShardReader
from pretok.sources.fields.filtering import meets
from pretok.sources.fields.keeping import stored_name
from pretok.sources.files import HELD_OUT_SHARD, SHARD, BadFile, Extent, File, Records, no_field
from pretok.sources.finding.listing import WILDCARD, type_of
from pretok.sources.reading import Unreachable
from pretok.tokenizer.api import Tokenizer

BATCH_TOKENS = 1 << 19
KEYS = {"path", "split", "where", "keep", "label", "weight", "max_epochs"}


@dataclass
class ShardRecords(Records):
    """Its values are Documents."""

    file: File | None = None
    text_bytes: np.ndarray | None = None  # of each, by the output's average

    def content(self) -> Texts:
        return Texts(self.values.ids.view(np.uint8), self.values.offsets * self.values.ids.itemsize)

    def divide(self, row: int) -> tuple[Records, Records]:
        """A part takes the whole batch, so that it ends with a packed row."""
        return self, ShardRecords(self.values[:0], (), 0, 0.0)


def output_at(source: Source, own: Folder) -> Output | None:
    """The output that a source names, if it does. A run's `own` folder stands for the other files in it."""
    if not source.path or (folder := folder_at(source.path)).url == own.url:
        return None
    if not isinstance(folder, LocalFolder) and (
        source.type or WILDCARD.search(source.path) or type_of(source.path)[0]
    ):
        return None
    found = False
    with contextlib.suppress(PretokError, OSError):  # Looking for its files will say what is wrong.
        found = is_output(folder)
    return Output.open(folder, source) if found else None


@dataclass
class Output:
    folder: Folder
    manifest: Manifest
    source: Source
    holds_out_more: bool = False  # whether the new run's `validation` applies to its training documents
    tokenizer: Tokenizer | None = None  # to get their texts for that

    @classmethod
    def open(cls, folder: Folder, source: Source) -> Output:
        output = cls(folder, read_manifest(folder), source)
        check_sizes(folder, output.manifest.files())
        if stray := sorted(
            given_keys(source).keys() - KEYS - ({"field"} if source.field in ("text", "messages") else set())
        ):
            raise ConfigError(f"input: {folder} is a finished output, so `{stray[0]}` does not go with it")
        if not output.shards:
            raise ConfigError(f"input: {folder} has no documents in a split called {source.split!r}")
        if (source.where or source.keep) and not output.manifest.has_metadata:
            raise ConfigError(f"input: {folder} was made without `keep`, so it has no fields for `where` or `keep`")
        if source.where or source.keep:
            try:
                output._fields(output.shards[0][1])
            except BadFile as error:
                raise ConfigError(f"input: {folder}: {error}") from None
        return output

    @functools.cached_property
    def shards(self) -> list[tuple[str, Shard]]:
        """With their splits. Validation comes first, so that a plain max_tokens leaves it whole."""
        wanted = [name for name in reversed(SPLITS) if self.source.split in (None, "all", name)]
        return [
            (name, shard)
            for name in wanted
            if name in self.manifest.splits
            for shard in self.manifest.splits[name].shards
        ]

    @functools.cached_property
    def _schema(self) -> pa.Schema:
        return tables.common_schema(metadata.last_schemas(self.folder, self.manifest))

    @functools.cached_property
    def _tokens_before(self) -> list[int]:
        return [0, *itertools.accumulate(shard.tokens for _, shard in self.shards)]

    @property
    def has_validation(self) -> bool:
        """With `split`, all that is read is ordinary input."""
        return not self.source.split and "validation" in self.manifest.splits

    @property
    def held_out_share(self) -> float:
        return float(self.manifest.settings["validation"]) * self.has_validation

    def files(self, index: int) -> list[File]:
        return [
            File(
                index,
                f"{self.folder}/{shard.path}",
                self.folder.path(shard.path),
                shard.bytes,
                joint_checksum(shard.files),
                HELD_OUT_SHARD if split == "validation" and self.has_validation else SHARD,
                divisible=bool(self.source.weight),
                shard=number,
            )
            for number, (split, shard) in enumerate(self.shards)
        ]

    def read(self, extent: Extent, plan: Plan, keeps_rows: bool) -> Iterator[ShardRecords]:
        """With `keeps_rows`, each batch is whole rows and has the column ENDS_ROW."""
        shard = self.shards[extent.file.shard][1]
        try:
            (kept, filtered), bytes_per_token = self._fields(shard), self.manifest.bytes_per_token
            for first, done, documents in self._documents(extent, shard, keeps_rows):
                self._check(documents, plan)
                rows = slice(first, first + len(documents))
                ends = np.rint(
                    (self._tokens_before[extent.file.shard] + done + documents.offsets) * bytes_per_token
                )
                yield ShardRecords(
                    documents,
                    range(rows.start + 1, rows.stop + 1),
                    0,
                    shard.bytes * len(documents.ids) / shard.tokens,
                    filtered=None if filtered is None else filtered[rows],
                    kept=None if kept is None else kept[rows],
                    file=extent.file,
                    text_bytes=np.diff(ends),
                )
        except BadFile:
            raise
        except (PretokError, OSError) as error:
            raise (Unreachable if extent.file.is_remote else BadFile)(str(error)) from None

    def _fields(self, shard: Shard) -> tuple[pa.Table | None, np.ndarray | None]:
        """A shard's metadata, and the documents that `where` leaves out."""
        if not self.manifest.has_metadata:
            if self.source.keep is None:
                return None, None
            names = tables.repeated(f"{self.folder}/{shard.path}", shard.documents)
            return pa.table({"file": names, "row": to_arrow(np.arange(shard.documents) + 1)}), None
        table = metadata.read(self.folder, shard)
        if self.manifest.appends:  # Later shards may have more fields.
            table = tables.conform(table, self._schema)
        filtered = ~meets(self.source.where, table) if self.source.where else None
        if (keep := self.source.keep) is not None:
            keep = [stored_name(name, keep) for name in keep]
            for name in set(keep) - set(table.schema.names):
                raise BadFile(no_field(name, table.schema.names, "`keep` can take only the fields that were kept"))
            table = table.select([name for name in table.schema.names if name in (*tables.PROVENANCE, *keep)])
        return table, filtered

    def _documents(self, extent: Extent, shard: Shard, keeps_rows: bool) -> Iterator[tuple[int, int, Documents]]:
        """Batches, each with the shard's documents and tokens before it."""
        if extent.start or extent.stop is not None:
            if not extent.start and not extent.file.is_remote:
                self._checked_contents(shard)
            reader = ShardReader(self.folder, self.manifest, shard)
            offsets = np.append(0, reader.ends())
            start, stop = offsets[:-1].searchsorted(
                [shard.tokens * at // shard.bytes for at in (extent.start, extent.end)]
            )
            for first, last in steps(offsets[start : stop + 1], 8 * BATCH_TOKENS):
                yield start + first, offsets[start + first], reader.documents(start + first, start + last)
            return
        before = tokens = 0
        for chunk in formats.BY_NAME[self.manifest.format].read(
            self._checked_contents(shard), shard, self.manifest
        ):
            documents, borders = chunk.documents(), np.arange(len(chunk.ends) + 1)
            if keeps_rows:
                assert chunk.rows is not None
                documents = replace(documents, per_document={ENDS_ROW: np.isin(borders[1:], chunk.rows)})
                borders = np.append(0, chunk.rows)
            for first, last in steps(documents.offsets[borders], BATCH_TOKENS):
                yield before, tokens, (some := documents[borders[first] : borders[last]])
                before, tokens = before + len(some), tokens + len(some.ids)

    def _checked_contents(self, shard: Shard) -> dict[str, np.ndarray]:
        """But for the metadata, which `_fields` reads."""
        files = (file for file in shard.files if not file.path.endswith(metadata.SUFFIX))
        return {file.path: file.read(self.folder) for file in files}

    def _check(self, documents: Documents, plan: Plan) -> None:
        if plan.loss_mask and plan.row_length and (longest := documents.lengths.max()) > plan.row_length:
            raise BadFile(
                f"it holds a conversation of {longest:,} tokens, and a row has only {plan.row_length:,}\n"
                "Pack longer rows, or run from the conversations with `pack`, which truncates them to a row."
            )

    def marked(self, documents: Documents, plan: Plan) -> Documents:
        """With the bos and eos of another plan."""
        old = self.manifest
        if (old.bos_id, old.eos_id) == (plan.bos_id, plan.eos_id):
            return documents
        return self._unmarked(documents).marked(plan.bos_id, plan.eos_id)

    def texts(self, documents: Documents) -> Texts:
        """What `validation` hashes. A conversation's contents cannot be had, so its ids stand for them."""
        bare = self._unmarked(documents).astype("uint32")
        if not self.tokenizer:
            return Texts(bare.ids.view(np.uint8), 4 * bare.offsets)
        return Texts.from_bytes(map(self.tokenizer.decode_bytes, np.split(bare.ids, bare.offsets[1:])[:-1]))

    def _unmarked(self, documents: Documents) -> Documents:
        starts, stops = documents.offsets[:-1], documents.offsets[1:]
        return documents.between(
            starts + (self.manifest.bos_id is not None), stops - (self.manifest.eos_id is not None)
        )
