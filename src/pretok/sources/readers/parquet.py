"""Parquet, in steady batches, however its rows differ in size."""

import bisect
import contextlib
import functools
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from pretok.config import Source, conditions
from pretok.documents import Texts, holds_text
from pretok.sources.fields.values import plain_type
from pretok.sources.files import BATCH_BYTES, BadFile, Extent, File, Records, stands_apart
from pretok.sources.kernels import joined
from pretok.sources.readers.columnar import (
    MOST_ROWS,
    column_at,
    column_paths,
    field_paths,
    needed_paths,
    texts_of,
    to_batches,
    type_at,
)
from pretok.sources.readers.parquet_pages import (
    DELTA,
    DELTA_LENGTH,
    DICTIONARY,
    LARGEST_PAGE,
    PLAIN,
    LightCopy,
    byte_range,
    can_lighten,
    pages_of,
)
from pretok.sources.readers.parquet_text import Unusual, texts_in
from pretok.sources.streams import open_file

FEW_ROWS = 8  # read at a time where nothing tells how large they are
LARGEST_READ = 16 << 20  # Rows that may take more than this are read a few at a time.
_last_footer: dict[File, tuple[Any, list[int]]] = {}


class _HugePage(Exception):
    pass


def _footer(file: File, opened: Any) -> tuple[Any, list[int]]:
    """A Parquet file's metadata, and roughly where each row group starts."""
    import pyarrow.parquet as pq

    if not (footer := _last_footer.get(file)):
        metadata = pq.read_metadata(opened)
        if any("dictionary<" in str(kind) for kind in metadata.schema.to_arrow_schema().types):
            # With the schema that Arrow stored, each batch would bring a copy of the whole dictionary.
            metadata.write_metadata_file(sink := pa.BufferOutputStream())
            data = sink.getvalue().to_pybytes().replace(b"ARROW:schema", b"ARROW:unused")
            metadata = pq.read_metadata(pa.BufferReader(data))
        sizes = [metadata.row_group(group).total_byte_size + 1 for group in range(metadata.num_row_groups)]
        total = sum(sizes) or 1
        footer = metadata, [before * file.size // total for before in itertools.accumulate(sizes, initial=0)]
        _last_footer.clear()
        _last_footer[file] = footer
    return footer


def read_parquet(extent: Extent, source: Source, chat: bool) -> Iterator[Records]:
    if chat or source.columns:
        tables = _parts(
            extent, source, chat, (lambda reader, _: reader.read) if chat else functools.partial(_by_both, source)
        )
        yield from to_batches(_joined_tables(tables), source, chat)
        return
    done, parts = 0, _parts(extent, source, chat, lambda reader, _: reader.texts)
    for texts, stored in _joined(parts, lambda texts: texts.size, joined):
        for first in range(0, len(texts), MOST_ROWS):
            some = texts[first : first + MOST_ROWS]
            yield Records(
                some, range(done + 1, (done := done + len(some)) + 1), done, stored * len(some) / len(texts)
            )


def _parts[Rows: (Texts, pa.RecordBatch)](
    extent: Extent, source: Source, chat: bool, way: Callable[[_Reader, range], Callable[[int], Iterator[Rows]]]
) -> Iterator[tuple[Rows, float]]:
    """What is read of each row group, with the bytes of the file that it accounts for.

    `way` is given the reader and the extent's row groups, and returns the function that reads one of them.
    """
    file = extent.file
    with open_file(file) as opened:
        metadata, starts = _footer(file, opened)
        reader = _Reader(file, opened, metadata, needed_paths(metadata.schema.to_arrow_schema(), source, chat))
        groups = range(*(bisect.bisect_left(starts, at, hi=len(starts) - 1) for at in (extent.start, extent.end)))
        read = way(reader, groups)
        if file.is_remote:
            chunks = (metadata.row_group(group).column(leaf) for group in groups for leaf in reader.leaves)
            opened.will_read(map(byte_range, chunks), len(reader.leaves))
        for group in groups:
            left = rows = metadata.row_group(group).num_rows
            for part in read(group) if rows else ():
                left -= len(part)
                yield part, (starts[group + 1] - starts[group]) * len(part) / rows
            if left:
                raise BadFile(f"corrupt: row group {group} gave {rows - left} of its {rows} rows")


def _by_both(source: Source, reader: _Reader, groups: range) -> Callable[[int], Iterator[pa.RecordBatch]]:
    """The kernels take the largest field of the text, and pyarrow the other fields."""
    schema = reader.metadata.schema.to_arrow_schema()
    paths = column_paths(schema, source) | {name: field_paths(schema, (name,), False)[0] for name in source.fields}
    sizes = {}
    # The kernels give a null as an empty text, which would not do for `where` or `keep`.
    exact = {*conditions.fields(source.where), *(source.keep or ())}
    for name in source.fields:
        if holds_text(type_at(schema, paths[name])) and stands_apart(name, paths):
            leaf = reader.only([paths[name]]).leaves[0]
            chunks = [reader.metadata.row_group(group).column(leaf) for group in groups]
            if name not in exact or all(chunk.statistics and chunk.statistics.null_count == 0 for chunk in chunks):
                sizes[name] = sum(chunk.total_uncompressed_size for chunk in chunks)
    if not sizes:
        return reader.read
    name = max(sizes, key=sizes.__getitem__)
    kind = plain_type(type_at(schema, paths[name])) if name in exact else pa.large_binary()
    largest, others = reader.only([paths.pop(name)]), reader.only(list(paths.values()))

    def read(group: int) -> Iterator[pa.RecordBatch]:
        columns = (pa.record_batch([texts.to_arrow(kind)], [name]) for texts in largest.texts(group))
        return _side_by_side(columns, others.tables(group)) if paths else columns

    return read


def _side_by_side(columns: Iterable[pa.RecordBatch], others: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The two give the same rows, in batches that end at different places."""
    other = None
    for column in columns:
        while len(column) and (other := other or next(others, None)):
            rows = min(len(column), len(other))
            yield other[:rows].append_column(column.field(0), column[0][:rows])
            column, other = column[rows:], other[rows:]


def _joined[Rows: (Texts, pa.RecordBatch)](
    parts: Iterable[tuple[Rows, float]], size_of: Callable[[Rows], int], join: Callable[[list[Rows]], Rows]
) -> Iterator[tuple[Rows, float]]:
    """Small parts joined into ones that are worth encoding. What was read before an error is given before it."""
    pending: list[Rows] = []
    size, rows, stored = 0, 0, 0.0
    try:
        for part, share in parts:
            is_large = size_of(part) >= BATCH_BYTES // 4
            if pending and (is_large or size >= BATCH_BYTES // 2 or rows >= MOST_ROWS):
                whole, pending, size, rows, stored = (join(pending), stored), [], 0, 0, 0.0
                yield whole
            if is_large:
                yield part, share
            else:
                pending.append(part)
                size, rows, stored = size + size_of(part), rows + len(part), stored + share
    except Exception:
        if pending:
            yield join(pending), stored
        raise
    if pending:
        yield join(pending), stored


def _joined_tables(tables: Iterable[tuple[pa.RecordBatch, float]]) -> Iterator[tuple[pa.RecordBatch, float]]:
    return _joined(tables, lambda table: table.nbytes, pa.concat_batches)


def _after(tables: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """All but the first rows."""
    for table in tables:
        table, rows = table[min(rows, len(table)) :], max(0, rows - len(table))
        if len(table):
            yield table


class _Reader:
    """Reads some columns of a file's row groups. The headers of their pages tell how many rows are safe to read."""

    def __init__(self, file: File, opened: Any, metadata: Any, paths: list[list[str]]) -> None:
        import pyarrow.parquet as pq

        self.file, self.opened, self.metadata, self.paths = file, opened, metadata, paths
        self.columns = list(dict.fromkeys(map(".".join, paths)))
        self.open = functools.partial(
            pq.ParquetFile,
            metadata=metadata,
            buffer_size=BATCH_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        prefixes = tuple(f"{name}." for name in self.columns)
        self.leaves = [n for n, column in enumerate(metadata.schema) if f"{column.path}.".startswith(prefixes)]

    def only(self, paths: list[list[str]]) -> _Reader:
        return _Reader(self.file, self.opened, self.metadata, paths)

    @functools.cached_property
    def source(self) -> Any:
        return self.opened if self.file.is_remote else pa.OSFile(self.file.url)

    @functools.cached_property
    def parquet(self) -> Any:
        return self.open(self.source)

    def texts(self, group: int) -> Iterator[Texts]:
        done = 0
        if len(self.leaves) == 1:
            chunk = self.metadata.row_group(group).column(self.leaves[0])
            with contextlib.suppress(Unusual):
                for texts in texts_in(self.opened, chunk, self.metadata.schema.column(self.leaves[0])):
                    done += len(texts)
                    yield texts
                return
        for table in self.tables(group, done):
            yield from texts_of(column_at(table, self.paths[0]))

    def tables(self, group: int, skipped: int = 0) -> Iterator[pa.RecordBatch]:
        """Like `read`, with small batches joined."""
        return (table for table, _ in _joined_tables((table, 0.0) for table in _after(self.read(group), skipped)))

    def read(self, group: int) -> Iterator[pa.RecordBatch]:
        done = 0
        try:
            borders = heapq.merge(*(self._borders(group, leaf) for leaf in self.leaves))
            tables = self.parquet.iter_batches(FEW_ROWS, [group], self.columns, use_threads=False)
            for border in itertools.chain(borders, [self.metadata.row_group(group).num_rows]):
                while done < border:
                    self.parquet.reader.set_batch_size(min(border - done, MOST_ROWS))
                    if (table := next(tables, None)) is None:
                        return
                    done += len(table)
                    yield table
        except _HugePage:
            yield from self._read_lightened(group, done)

    def _borders(self, group: int, leaf: int) -> Iterator[int]:
        """Rows at which a read must end, to keep one column's share of it small."""
        rows, column = self.metadata.row_group(group).num_rows, self.metadata.schema.column(leaf)
        chunk = self.metadata.row_group(group).column(leaf)
        if chunk.physical_type != "BYTE_ARRAY":
            return
        if column.max_repetition_level:  # In a list, pages count items and not rows.
            may_be_huge = 2 * chunk.total_uncompressed_size > LARGEST_PAGE
            if may_be_huge and any(can_lighten(page, chunk) for page in pages_of(self.opened, chunk)):
                raise _HugePage
            yield from range(FEW_ROWS, rows, FEW_ROWS)
            return
        row = size = longest = 0
        for page in pages_of(self.opened, chunk):
            if can_lighten(page, chunk):
                raise _HugePage
            if page.kind == DICTIONARY:
                longest = page.size
                # Looking for the longest value pays where so loose a bound would make for many tiny reads.
                if rows * longest > 16 * LARGEST_READ and page.values > 2048:
                    longest = self._longest(group, column.path)
                continue
            # A page may give one value again and again: the dictionary's longest, or one of its own.
            is_flat = page.encoding in (PLAIN, DELTA_LENGTH)
            most = page.size if is_flat else page.values * (page.size if page.encoding == DELTA else longest)
            if size and size + most > BATCH_BYTES:
                yield row
                size = 0
            if most > LARGEST_READ:
                # Within a large flat page only the average is known, so reads stay far below the limit.
                step = max(FEW_ROWS, page.values * (LARGEST_READ // 1024 if is_flat else LARGEST_READ) // most)
                yield from range(row + step, row + page.values, step)
            row, size = row + page.values, size + most

    def _longest(self, group: int, path: str) -> int:
        """The bytes of the longest value in a column's dictionary."""
        coded = self.open(self.source, read_dictionary=[path])
        column = next(coded.iter_batches(1, [group], [path], use_threads=False)).column(0)
        while pa.types.is_struct(column.type):
            column = column.field(0)
        if not pa.types.is_dictionary(column.type):
            return LARGEST_READ
        return int(Texts.from_arrow(column.dictionary).lengths.max(initial=1))

    def _read_lightened(self, group: int, done: int) -> Iterator[pa.RecordBatch]:
        """The rest of a row group that has a page too large for memory."""
        with contextlib.closing(LightCopy(self.file.size)) as copy:
            for leaf in self.leaves:
                copy.add(
                    self.opened, self.metadata.row_group(group).column(leaf), self.metadata.schema.column(leaf)
                )
            tables = self.open(copy.file).iter_batches(FEW_ROWS, [group], self.columns, use_threads=False)
            yield from map(copy.restored, _after(tables, done))


def row_group_bytes(file: File) -> int:
    """The average, as stored. It is 0 if the file cannot be read, which the run reports in its turn."""
    with contextlib.suppress(Exception), open_file(file) as opened:
        return file.size // max(int(_footer(file, opened)[0].num_row_groups), 1)
    return 0


def rows_before(extent: Extent) -> int:
    if not (footer := _last_footer.get(extent.file)):
        with open_file(extent.file) as opened:
            footer = _footer(extent.file, opened)
    metadata, starts = footer
    groups = bisect.bisect_left(starts, extent.start, hi=len(starts) - 1)
    return sum(metadata.row_group(group).num_rows for group in range(groups))
