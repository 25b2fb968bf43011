"""Parquet."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from pretok.config import Source
from pretok.sources.columnar import MOST_ROWS, to_batches, wanted_columns
from pretok.sources.files import BATCH_BYTES, BadFile, Batch, File, Span
from pretok.sources.streams import REMOTE_READ, open_file


@functools.lru_cache(maxsize=1)
def _footer(file: File) -> tuple[Any, list[int]]:
    """A Parquet file's metadata, and roughly where each row group starts."""
    import pyarrow.parquet as pq

    with open_file(file) as opened:
        metadata = pq.read_metadata(opened)
    sizes = [metadata.row_group(group).total_byte_size + 1 for group in range(metadata.num_row_groups)]
    total = sum(sizes) or 1
    return metadata, [before * file.size // total for before in itertools.accumulate(sizes, initial=0)]


def read_parquet(span: Span, source: Source, chat: bool) -> Iterator[Batch]:
    import pyarrow.parquet as pq

    file, field = span.file, str(source.field)

    def tables() -> Iterator[tuple[pa.RecordBatch, float]]:
        metadata, starts = _footer(file)
        with (
            open_file(file) as opened,
            pq.ParquetFile(
                opened if file.is_remote else pa.OSFile(file.url),
                metadata=metadata,
                buffer_size=REMOTE_READ if file.is_remote else BATCH_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as parquet,
        ):
            columns = wanted_columns(parquet.schema_arrow, field, chat)
            for group, (start, stop) in enumerate(itertools.pairwise(starts)):
                if span.start <= start < span.end:
                    left = rows = metadata.row_group(group).num_rows
                    for table in _read_group(parquet, group, columns):
                        left -= len(table)
                        yield table, (stop - start) * len(table) / rows
                    if left:
                        raise BadFile(f"corrupt: row group {group} gave {rows - left} of its {rows} rows")

    return to_batches(tables(), field, chat)


def _read_group(parquet: Any, group: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Metadata does not tell how large dictionary-encoded rows are, so each batch sets the next one's rows."""
    for table in parquet.iter_batches(16, [group], columns, use_threads=False):
        fitting = len(table) * BATCH_BYTES // (table.get_total_buffer_size() + 1)
        parquet.reader.set_batch_size(max(1, min(fitting, 8 * len(table), MOST_ROWS)))
        yield table
