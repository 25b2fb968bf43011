"""Formats that are a header and then ids. Each has an index of document ends beside it."""

import contextlib
from collections.abc import Iterable

import numpy as np

from pretok.documents import ENDS_ROW, LOSS_MASK, Documents, Offsets
from pretok.fs.folders import Folder
from pretok.shards.formats.base import Chunk, Contents, Format, misdescribed
from pretok.shards.manifest import Plan, Shard, Stored


class Flat(Format):
    suffix, index_suffix, mask_suffix, rows_suffix = ".bin", ".index", ".mask", ".rows"
    table_suffixes: tuple[str, ...] = ()  # those of `tables`

    def suffixes(self, loss_mask: bool, is_packed: bool) -> list[str]:
        optional = [self.mask_suffix] * loss_mask + [self.rows_suffix] * is_packed
        return [self.suffix, self.index_suffix, *optional, *self.table_suffixes]

    def disk_bytes(self, tokens: float, documents: float, plan: Plan) -> float:
        return tokens * (np.dtype(plan.dtype).itemsize + plan.loss_mask) + 8 * documents

    def header(self, tokens: int, plan: Plan) -> bytes:
        return b""

    def tables(self, ends: Offsets, plan: Plan) -> dict[str, bytes]:
        """Further sidecars, by suffix."""
        return {}

    def write(self, folder: Folder, stem: str, batches: Iterable[Documents], tokens: int, plan: Plan) -> Shard:
        ends, ends_row, done = [], [], 0
        with contextlib.ExitStack() as files:
            ids = files.enter_context(folder.create(stem + self.suffix))
            mask = files.enter_context(folder.create(stem + self.mask_suffix)) if plan.loss_mask else None
            ids.write(self.header(tokens, plan))
            for batch in batches:
                ids.write(batch.ids)
                if mask:
                    mask.write(batch.per_token[LOSS_MASK])
                ends.append(batch.offsets[1:] + done)
                done += len(batch.ids)
                if plan.row_length:
                    ends_row.append(batch.per_document[ENDS_ROW])
            if not tokens and (header := self.header(done, plan)):
                ids.replace_start(header, (batch.ids for batch in batches))
        index = np.concatenate(ends)
        del ends
        sinks = {self.index_suffix: folder.write(stem + self.index_suffix, index)} | (
            {self.mask_suffix: mask} if mask else {}
        )
        rows = np.flatnonzero(np.concatenate(ends_row)) + 1 if ends_row else ()
        if ends_row:
            sinks[self.rows_suffix] = folder.write(stem + self.rows_suffix, rows)
        sinks |= {suffix: folder.write(stem + suffix, table) for suffix, table in self.tables(index, plan).items()}
        sidecars = [Stored.of(stem + suffix, sink) for suffix, sink in sinks.items()]
        return Shard(stem + self.suffix, ids.size, ids.checksum, len(index), done, sidecars, len(rows))

    def check(self, shard: Shard, plan: Plan) -> None:
        super().check(shard, plan)
        stem, sizes = shard.path.removesuffix(self.suffix), {file.path: file.bytes for file in shard.files}
        if (
            shard.bytes != len(self.header(shard.tokens, plan)) + shard.tokens * np.dtype(plan.dtype).itemsize
            or sizes[stem + self.index_suffix] != 8 * shard.documents
            or sizes.get(stem + self.mask_suffix, shard.tokens) != shard.tokens
            or sizes.get(stem + self.rows_suffix, 0) != 8 * shard.rows
        ):
            raise misdescribed(shard, plan, "its files have other sizes")

    def parse(self, contents: Contents, shard: Shard, plan: Plan) -> list[Chunk]:
        stem, size = shard.path.removesuffix(self.suffix), shard.tokens * np.dtype(plan.dtype).itemsize
        ids = contents[shard.path][-size:].view(plan.dtype)
        ends = contents[stem + self.index_suffix].view(np.int64)
        rows = contents[stem + self.rows_suffix].view(np.int64) if plan.row_length else None
        return [Chunk(ids, ends, contents[stem + self.mask_suffix] if plan.loss_mask else None, rows)]

    def faults(self, contents: Contents, shard: Shard, plan: Plan) -> list[str]:
        stem, chunk = shard.path.removesuffix(self.suffix), self.read(contents, shard, plan)[0]
        tables = {stem + suffix: table for suffix, table in self.tables(chunk.ends, plan).items()}
        found = [path for path, table in tables.items() if contents[path].tobytes() != table]
        header = contents[shard.path][: -chunk.ids.nbytes].tobytes()
        return found if header == self.header(shard.tokens, plan) else [shard.path, *found]
