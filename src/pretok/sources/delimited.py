"""CSV and TSV. Python's reader is used because it reports a quote that never closes; Arrow's drops the rest."""

import csv
import io
import itertools
import logging
from collections.abc import Iterator

from pretok.config import Source
from pretok.documents import Texts
from pretok.errors import printable
from pretok.sources import files
from pretok.sources.files import BATCH_BYTES, BadFile, Batch, Span, no_field, too_large
from pretok.sources.streams import Blocks, split_at, split_records

log = logging.getLogger(__name__)
HEADER_WITHIN = 20  # lines


def read_delimited(span: Span, source: Source, _: bool) -> Iterator[Batch]:
    blocks = Blocks(span, source.encoding)
    lines = _lines(blocks)
    csv.field_size_limit(files.MAX_DOCUMENT_BYTES)
    texts: list[bytes] = []
    places: list[int] = []
    bad: dict[int, str] = {}
    done = size = 0
    try:
        head = list(itertools.islice(lines, HEADER_WITHIN))
        above, delimiter, width, column = _find_header(head, source, span)
        reader, done = (
            csv.reader(itertools.chain(head[above:], lines), delimiter=delimiter, strict=True),
            above,
        )
        for row in reader:
            if any(row):  # Spreadsheets save an empty row as a row of separators.
                if len(row) < width or any(row[width:]):
                    bad[len(texts)] = (
                        f"{len(row)} cells where the header has {width}; text that holds"
                        f" {delimiter!r} or a line break must be quoted, or `separator` is another character"
                    )
                texts.append(b"" if len(texts) in bad else row[column].encode("utf-8", "surrogateescape"))
                places.append(done + 1)
                size += len(texts[-1]) + 64
            done = above + reader.line_num
            if size >= BATCH_BYTES:
                yield Batch(Texts.from_bytes(texts), places, done, blocks.take_stored(), "line", bad)
                texts, places, bad, size = [], [], {}, 0
        problem = None
    except OverflowError:
        problem = too_large(done + 1)
    except csv.Error as error:
        quoting = BadFile(f"a quote is not closed, or not doubled within a cell ({error})", done + 1)
        problem = too_large(done + 1) if "limit" in str(error) else quoting
    yield Batch(Texts.from_bytes(texts), places, done, blocks.take_stored(), "line", bad)
    if problem:
        raise problem


def _lines(blocks: Blocks) -> Iterator[str]:
    """Bytes that are not UTF-8 pass through, to be reported with their record."""

    def split(data: bytes) -> list[bytes]:
        return split_at(data, max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)))

    for (chunk,), _ in split_records(blocks, split):
        yield from io.StringIO(chunk.decode("utf-8", "surrogateescape"), newline="")


def _find_header(lines: list[str], source: Source, span: Span) -> tuple[int, str, int, int]:
    """The lines up to and with the header, the delimiter, the number of columns, and the field's column."""
    field, usual = str(source.field), "\t" if span.file.type == "tsv" else ","
    if len(source.separator or usual) != 1:
        raise BadFile("the `separator` of a CSV or TSV file is one character")
    for number, line in enumerate(lines, 1):
        for delimiter in source.separator or usual + ",;\t|":
            cells = next(csv.reader([line[:BATCH_BYTES]], delimiter=delimiter), [])
            alike = [at for at, cell in enumerate(cells) if cell.strip().casefold() == field.casefold()]
            if len(matches := [at for at in alike if cells[at] == field] or alike) > 1:
                raise BadFile(f"the header has {len(matches)} columns named {field!r}", number)
            if matches:
                if any(title.strip(" \r\n" + delimiter) for title in lines[: number - 1]):
                    name = printable(span.file.name)
                    log.warning("%s: the header is on line %d; the lines above it are not read.", name, number)
                return number, delimiter, len(cells), matches[0]
    first = next((line for line in lines if line.strip()), "")
    if "\0" in first or "\udcff" in first:
        raise BadFile("not UTF-8; if the file is UTF-16, say so with `encoding`", 1)
    raise BadFile(f"the header has {no_field(field, next(csv.reader([first], delimiter=usual), []))}")
