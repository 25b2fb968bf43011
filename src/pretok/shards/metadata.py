"""A shard's Parquet sidecar, with a row for each document: its source, file and row, and the kept fields."""

import pyarrow as pa

from pretok import tables
from pretok.errors import PretokError
from pretok.fs.folders import Folder, checksum
from pretok.shards.manifest import Shard, Stored

SUFFIX = ".parquet"


def file_of(shard: Shard) -> Stored | None:
    return next((file for file in shard.sidecars if file.path.endswith(SUFFIX)), None)


def write(folder: Folder, path: str, table: pa.Table) -> Stored:
    import pyarrow.parquet as pq

    with folder.create(path) as sink:  # Where pages end would depend on the chunks.
        pq.write_table(table.combine_chunks(), sink, use_dictionary=list(tables.PROVENANCE[:2]))
    return Stored.of(path, sink)


def read(folder: Folder, shard: Shard, columns: list[str] | None = None) -> pa.Table:
    import pyarrow.parquet as pq

    file = file_of(shard)
    assert file
    if checksum(data := folder.map(file.path)) != file.xxh3_64:
        raise PretokError(f"{folder}/{file.path} does not match its checksum; `pretok verify` lists all damage")
    return pq.ParquetFile(pa.BufferReader(pa.py_buffer(data))).read(columns, use_threads=False)
