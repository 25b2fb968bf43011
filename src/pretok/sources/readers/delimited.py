"""CSV and TSV. Python's reader is used because it reports a quote that never closes; Arrow's drops the rest."""

import csv
import io
import itertools
import logging
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pretok.config import Source
from pretok.documents import Texts
from pretok.errors import printable
from pretok.sources import files
from pretok.sources.files import (
    BATCH_BYTES,
    BadFile,
    Extent,
    Fields,
    Records,
    no_field,
    not_utf8,
    too_large,
    way_out,
)
from pretok.sources.kernels import KERNELS, TABLE, padded
from pretok.sources.readers.columnar import MOST_ROWS
from pretok.sources.streams import TextStream, whole_lines

log = logging.getLogger(__name__)
HEADER_WITHIN = 20  # lines
DECODED_BYTES = 4 << 10  # at a time, as Python often needs only one row
KERNEL_DELIMITERS = "\t\x01\x1f" + string.punctuation.replace('"', "")
UNQUOTED = "if quotes are ordinary text in this file, set `quoted` to false"
JOINED = f"a quote joins lines that each look like a row; {UNQUOTED}, or else true"
EXCEL_SEPARATOR = re.compile(r'"?sep=([^\r\n])"?[,;\s]*', re.IGNORECASE)  # a first line that names the delimiter


class Header(NamedTuple):
    above: int  # lines
    delimiter: str
    spaced: bool  # whether a space follows each delimiter
    columns: list[int]  # of the fields


class Row(NamedTuple):
    start: int  # its lines, as a slice
    stop: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Without the empty cells at its end, with which spreadsheets pad a title."""
        return max((at for at, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def read_delimited(extent: Extent, source: Source, chat: bool) -> Iterator[Records]:
    if chat and not source.messages:
        advice = "use JSON Lines or Parquet, or make them from its columns with `messages`"
        raise BadFile(f"a {extent.file.type} file cannot hold conversations; {advice}")
    names = list(dict.fromkeys([*source.fields, *source.columns]))
    for batch in _read_columns(extent, source, names):
        cells = dict(zip(names, batch.values, strict=True))
        if columns := {name: cells[name].to_arrow(pa.large_string()) for name in source.columns}:
            batch.fields = Fields(columns, dict(batch.bad), "csv")
        batch.values = _as_records(cells, source.fields, batch.bad) if chat else cells[names[0]]
        yield batch


def _as_records(cells: dict[str, Texts], names: Sequence[str], bad: dict[int, str]) -> list[Any]:
    for name in names:
        bad |= {row: not_utf8(error) for row, error in cells[name].invalid().items()}
    rows = enumerate(zip(*(cells[name] for name in names), strict=True))
    return [
        None if at in bad else {n: str(c, "utf-8") for n, c in zip(names, row, strict=True)} for at, row in rows
    ]


def _read_columns(extent: Extent, source: Source, fields: list[str]) -> Iterator[Records]:
    """Batches whose values are a list, with the Texts of each field.

    Python reads the header. Then the kernel and Python take turns: Python reads on wherever the kernel stops.
    """
    blocks = TextStream(extent, source.encoding)
    lines = _Lines(blocks)
    csv.field_size_limit(files.MAX_DOCUMENT_BYTES)
    texts: list[bytes] = []  # row after row
    places: list[int] = []
    bad: dict[int, str] = {}
    done = size = 0
    problem = None

    def batch() -> Records:
        values = [Texts.from_bytes(texts[first :: len(fields)]) for first in range(len(fields))]
        return Records(values, places, done, blocks.take_stored(), "line", bad)

    try:
        rest = iter(lines)
        head = list(itertools.islice(rest, HEADER_WITHIN))
        above, delimiter, spaced, columns = _find_header(head, source, fields, extent)
        reader = csv.reader(
            itertools.chain(head[above:], rest),
            delimiter=delimiter,
            skipinitialspace=spaced,
            quoting=csv.QUOTE_NONE if source.quoted is False else csv.QUOTE_MINIMAL,
            strict=True,
        )
        done = above  # From here on, `above` counts all lines that Python's reader has not seen.
        width = len(names := next(reader))
        doubting = delimiter == "\t" and width > 1 and source.quoted is None
        if doubting and reader.line_num > 1 and _may_be_rows(names):
            raise BadFile(JOINED, done + 1)
        done += reader.line_num
        facts = ord(delimiter), spaced, source.quoted is not False, doubting, width
        tables = [np.array([(*facts, column, files.MAX_DOCUMENT_BYTES)], TABLE) for column in columns]
        for row in reader:
            if doubting and above + reader.line_num > done + 1 and _may_be_rows(row):
                problem = BadFile(JOINED, done + 1)
                break
            # Spreadsheets save an empty row as a row of separators.
            if any(row) and not (len(row) == 1 < width and row[0].isspace()):
                if len(row) < width and above + reader.line_num == lines.unended:
                    problem = BadFile("the file ends within a row: it is cut short", done + 1)
                    break
                if len(row) < width or any(row[width:]):
                    bad[len(places)] = (
                        f"{len(row)} cells where the header has {width}; text that holds"
                        f" {delimiter!r} or a line break must be quoted, or `separator` is another character"
                    )
                for column in columns:
                    texts.append(b"" if len(places) in bad else row[column].encode("utf-8", "surrogateescape"))
                    size += len(texts[-1]) + 64
                places.append(done + 1)
            done = above + reader.line_num
            is_kernels_turn = lines.is_untried and delimiter in KERNEL_DELIMITERS and done >= len(head)
            if size >= BATCH_BYTES or is_kernels_turn:
                yield batch()
                texts, places, bad, size = [], [], {}, 0
            if is_kernels_turn:
                for plain in lines.by_kernel(tables):
                    above, done = above + plain.end - done, plain.end
                    yield plain
    except OverflowError:
        problem = too_large(done + 1)
    except csv.Error as error:
        quoting = BadFile(f"a quote is not closed, or not doubled within a cell ({error}); {UNQUOTED}", done + 1)
        problem = too_large(done + 1) if "limit" in str(error) else quoting
    yield batch()
    if problem:
        raise problem


def _may_be_rows(cells: list[str]) -> bool:
    """Many programs write TSV with no quoting. Then a text that starts with a quote swallows the next rows."""
    return all(line.count("\t") == len(cells) - 1 for line in "\t".join(cells).split("\n"))


class _Lines:
    """A file's lines, in chunks. Bytes that are not UTF-8 pass through, to be reported with their record."""

    def __init__(self, blocks: TextStream) -> None:
        self.blocks = blocks
        self.chunks = whole_lines(
            blocks, lambda block: max(end := block.rfind(b"\n"), block.rfind(b"\r", max(end, 0), -1))
        )
        self.text, self.at, self.size, self.ended = b"", 0, 0, True  # the chunk, and how far it has been read
        self.decoded: Iterator[str] = iter(())  # lines before that place, which Python has yet to take
        self.count = 0  # of all lines before that place
        self.unended = 0  # the number of the last line, if that has no line end
        self.is_untried = False  # whether the kernel has yet to see the chunk

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._lists())

    def _has_more(self) -> bool:
        if self.at == self.size and (chunk := next(self.chunks, None)):
            (self.text, self.size, self.ended), self.at = chunk, 0
            self.is_untried = self.ended
        return self.at < self.size

    def _lists(self) -> Iterator[Iterator[str]]:
        while self._has_more():
            stop = self.text.find(b"\n", self.at + DECODED_BYTES, self.size) + 1 or self.size
            lines = io.StringIO(
                self.text[self.at : stop].decode("utf-8", "surrogateescape"), newline=""
            ).readlines()
            self.at, self.count, self.decoded = stop, self.count + len(lines), iter(lines)
            self.unended = 0 if lines[-1].endswith(("\n", "\r")) else self.count
            yield self.decoded

    def by_kernel(self, tables: list[Any]) -> Iterator[Records]:
        """The rows from here on, up to one that is not plain or that goes on in the next chunk.

        There is a table for each field.
        """
        unread = list(self.decoded)
        self.at -= len("".join(unread).encode("utf-8", "surrogateescape"))
        self.count -= len(unread)
        while self._has_more() and self.is_untried:
            values = []
            for table in tables:  # The rows are the same, whichever column is taken.
                out = padded(self.size - self.at)
                ends, (offsets, places) = np.array([self.at, self.count]), np.empty((2, MOST_ROWS + 1), np.int64)
                rows = KERNELS.call(
                    "csv_texts", self.text, self.size, table.ctypes.data, out, offsets, places, ends
                )
                values.append(Texts(out[: offsets[rows]], offsets[: rows + 1]))
            (self.at, self.count), self.is_untried = ends.tolist(), rows == MOST_ROWS
            yield Records(values, places[:rows].data, self.count, self.blocks.take_stored(), "line")


def _find_header(lines: list[str], source: Source, fields: list[str], extent: Extent) -> Header:
    """The first row that names the first field. Only titles may be above it."""
    field, usual = fields[0], "\t" if extent.file.type == "tsv" else ","
    if len(source.separator or usual) != 1:
        raise BadFile("the `separator` of a CSV or TSV file is one character")
    declared = EXCEL_SEPARATOR.fullmatch("".join(lines[:1]))
    if declared:
        lines = ["\n", *lines[1:]]
    delimiters = source.separator or (declared[1] if declared else usual + ",;\t|")
    readings = {delimiter: list(_rows(lines, delimiter, source)) for delimiter in delimiters}
    candidates = [
        (row, delimiter, columns)
        for delimiter, rows in readings.items()
        for row in rows
        if (columns := _columns_named(field, row.cells))
    ]
    if not candidates:
        first = next((line for line in lines if line.strip()), "")
        if "\0" in first or "\udcff" in first:
            raise BadFile("not UTF-8; if the file is UTF-16, say so with `encoding`", 1)
        names = max((rows[0].cells for rows in readings.values() if rows), key=len, default=[])
        raise BadFile(f"the header has {no_field(field, names, way_out(source, field))}")

    header, delimiter, columns = min(candidates, key=lambda candidate: candidate[0].start)
    if rival := _table_above(header, columns[0], delimiter, readings):
        missing = no_field(field, rival.cells, way_out(source, field))
        raise BadFile(f"the header has {missing}, or remove what is above line {header.start + 1}")
    columns = [_column_named(name, header, source) for name in fields]
    if readings[delimiter][0] is not header:
        name = printable(extent.file.name)
        log.warning("%s: the header is on line %d; the lines above it are not read.", name, header.start + 1)
    texts = "".join(lines[header.start : header.stop]), next(filter(str.strip, lines[header.stop :]), "")
    in_header, in_row = (text.partition(delimiter)[2][:1] for text in texts)
    return Header(header.start, delimiter, in_header == " " and in_row in (" ", '"'), columns)


def _column_named(field: str, header: Row, source: Source) -> int:
    if not (columns := _columns_named(field, header.cells)):
        raise BadFile(f"the header has {no_field(field, header.cells, way_out(source, field))}")
    if len(columns) > 1:
        raise BadFile(f"the header has {len(columns)} columns named {field!r}", header.start + 1)
    return columns[0]


def _rows(lines: list[str], delimiter: str, source: Source) -> Iterator[Row]:
    """The rows that are not empty, read leniently: the delimiter may be the wrong one."""
    reader = csv.reader(
        (line[:BATCH_BYTES] for line in lines),
        delimiter=delimiter,
        skipinitialspace=delimiter != " ",
        quoting=csv.QUOTE_NONE if source.quoted is False else csv.QUOTE_MINIMAL,
    )
    start = 0
    for cells in reader:
        if (row := Row(start, start := reader.line_num, cells)).width:
            yield row


def _columns_named(field: str, cells: list[str]) -> list[int]:
    def plain(name: str) -> list[str]:
        return name.strip('"').casefold().split()

    alike = [at for at, cell in enumerate(cells) if len(cell) < len(field) + 100 and plain(cell) == plain(field)]
    return [at for at in alike if cells[at] == field] or alike


def _table_above(header: Row, column: int, delimiter: str, readings: dict[str, list[Row]]) -> Row | None:
    """The row that may be the true header, if the one that names the field may be data that happens to."""
    above = [row for row in readings[delimiter] if row.start < header.start]
    for row in above:
        adjoins = row.stop == header.start and row.width > max(column, 1)
        is_as_wide = row.width >= header.width or (len(row.cells) == len(header.cells) and row.width > 1)
        # An empty line follows a title.
        is_title = header.width == len(above) == row.width == 1 and row.stop < header.start
        if (is_as_wide or adjoins) and not is_title:
            return above[0]
    for rows in readings.values() if above else ():  # By another delimiter, the row may be part of a table too.
        holder = [row for row in rows if row.start <= header.start < row.stop]
        if holder and rows[0].start < header.start and rows[0].width >= holder[0].width > 1:
            return rows[0]
    return None
