"""A shard's Parquet sidecar, with a row for each document: its source, file and row, and the kept fields."""

from typing import Any

import pyarrow as pa

from pretok import tables
from pretok.fs.folders import Folder, checksum
from pretok.shards.manifest import Manifest, Shard, Stored, filled

SUFFIX = ".parquet"  # It is a shard's last sidecar.


def in_order(schema: pa.Schema) -> pa.Schema:
    first = [name for name in tables.PROVENANCE if name in schema.names]
    return pa.schema(map(schema.field, [*first, *sorted(set(schema.names) - set(first))]))


def write(folder: Folder, path: str, table: pa.Table) -> Stored:
    import pyarrow.parquet as pq

    table = table.select(in_order(table.schema).names).combine_chunks()  # Pages would end where chunks do.
    with folder.create(path) as sink:
        pq.write_table(table, sink, use_dictionary=list(tables.PROVENANCE[:2]))
    return Stored.of(path, sink)


def parse(data: Any) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.BufferReader(pa.py_buffer(data)))


def describe(folder: Folder, path: str) -> tuple[Stored, pa.Schema]:
    data = folder.map(path)
    return Stored(path, len(data), checksum(data)), parse(data).schema_arrow


def last_schemas(folder: Folder, manifest: Manifest) -> list[pa.Schema]:
    """Together they have every column of an output, in its widest type."""
    return [describe(folder, split.shards[-1].sidecars[-1].path)[1] for split in filled(manifest.splits).values()]


def read(folder: Folder, shard: Shard, columns: list[str] | None = None) -> pa.Table:
    table = parse(shard.sidecars[-1].read(folder)).read(columns, use_threads=False)
    return table if columns is None else table.select(columns)  # "a" would bring "a.b" too.
