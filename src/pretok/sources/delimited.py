"""CSV and TSV. Python's reader is used because it reports a quote that never closes; Arrow's drops the rest."""

import csv
import io
import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

from pretok.config import Source
from pretok.documents import Texts
from pretok.errors import printable
from pretok.sources import files
from pretok.sources.files import BATCH_BYTES, BadFile, Batch, Span, no_field, too_large
from pretok.sources.streams import Blocks, split_at, split_records

log = logging.getLogger(__name__)
HEADER_WITHIN = 20  # lines
UNQUOTED = "if quotes are ordinary text in this file, set `quoted` to false"


class Header(NamedTuple):
    lines: int  # up to and with it
    delimiter: str
    spaced: bool  # whether a space follows each delimiter
    width: int
    column: int  # of the field


def read_delimited(span: Span, source: Source, _: bool) -> Iterator[Batch]:
    blocks = Blocks(span, source.encoding)
    lines = _Lines(blocks)
    csv.field_size_limit(files.MAX_DOCUMENT_BYTES)
    texts: list[bytes] = []
    places: list[int] = []
    bad: dict[int, str] = {}
    done = size = 0
    problem = None
    try:
        rest = iter(lines)
        head = list(itertools.islice(rest, HEADER_WITHIN))
        above, delimiter, spaced, width, column = _find_header(head, source, span)
        reader = csv.reader(
            itertools.chain(head[above:], rest),
            delimiter=delimiter,
            skipinitialspace=spaced,
            quoting=csv.QUOTE_NONE if source.quoted is False else csv.QUOTE_MINIMAL,
            strict=True,
        )
        done, doubting = above, delimiter == "\t" and width > 1 and source.quoted is None
        for row in reader:
            if doubting and above + reader.line_num > done + 1 and _may_be_rows(row):
                problem = BadFile(
                    f"a quote joins lines that each look like a row; {UNQUOTED}, or else true", done + 1
                )
                break
            # Spreadsheets save an empty row as a row of separators.
            if any(row) and not (len(row) == 1 < width and row[0].isspace()):
                if len(row) < width and above + reader.line_num == lines.unended:
                    problem = BadFile("the file ends within a row: it is cut short", done + 1)
                    break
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
    except OverflowError:
        problem = too_large(done + 1)
    except csv.Error as error:
        quoting = BadFile(f"a quote is not closed, or not doubled within a cell ({error}); {UNQUOTED}", done + 1)
        problem = too_large(done + 1) if "limit" in str(error) else quoting
    yield Batch(Texts.from_bytes(texts), places, done, blocks.take_stored(), "line", bad)
    if problem:
        raise problem


def _may_be_rows(cells: list[str]) -> bool:
    """Many programs write TSV with no quoting. Then a text that starts with a quote swallows the next rows."""
    return all(line.count("\t") == len(cells) - 1 for line in "\t".join(cells).split("\n"))


class _Lines:
    """Bytes that are not UTF-8 pass through, to be reported with their record."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.unended = 0  # the number of the last line, if that has no line end

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._lists())

    def _lists(self) -> Iterator[list[str]]:
        def split(data: bytes) -> list[bytes]:
            return split_at(data, max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)))

        count = 0
        for (chunk,), _ in split_records(self.blocks, split):
            lines = io.StringIO(chunk.decode("utf-8", "surrogateescape"), newline="").readlines()
            count += len(lines)
            self.unended = 0 if chunk.endswith((b"\n", b"\r")) else count
            yield lines


def _find_header(lines: list[str], source: Source, span: Span) -> Header:
    field, usual = str(source.field), "\t" if span.file.type == "tsv" else ","
    if len(source.separator or usual) != 1:
        raise BadFile("the `separator` of a CSV or TSV file is one character")

    def cells_of(line: str, delimiter: str) -> list[str]:
        return next(csv.reader([line[:BATCH_BYTES]], delimiter=delimiter, skipinitialspace=delimiter != " "), [])

    for number, line in enumerate(lines, 1):
        for delimiter in source.separator or usual + ",;\t|":
            cells = cells_of(line, delimiter)
            alike = [at for at, cell in enumerate(cells) if cell.strip().casefold() == field.casefold()]
            if not (matches := [at for at in alike if cells[at] == field] or alike):
                continue
            titles = [
                cells_of(title, delimiter) for title in lines[: number - 1] if title.strip(" \r\n" + delimiter)
            ]
            if titles and all(len(title) == len(cells) for title in titles) and all(titles[0]) and len(cells) > 1:
                raise BadFile(f"the header has {no_field(field, titles[0])}, or remove what is above line {number}")
            if len(matches) > 1:
                raise BadFile(f"the header has {len(matches)} columns named {field!r}", number)
            if titles:
                name = printable(span.file.name)
                log.warning("%s: the header is on line %d; the lines above it are not read.", name, number)
            first_row = next(filter(str.strip, lines[number:]), "")
            in_header, in_row = (each.partition(delimiter)[2][:1] for each in (line, first_row))
            spaced = in_header == " " and in_row in (" ", '"')
            return Header(number, delimiter, spaced, len(cells), matches[0])
    first = next((line for line in lines if line.strip()), "")
    if "\0" in first or "\udcff" in first:
        raise BadFile("not UTF-8; if the file is UTF-16, say so with `encoding`", 1)
    raise BadFile(f"the header has {no_field(field, cells_of(first, usual))}")
