"""Reads an extent with the reader for its type, and checks what every type must."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from pretok.config import Source
from pretok.documents import Texts
from pretok.errors import ConfigError, PretokError
from pretok.sources import files, hub
from pretok.sources.fields.composing import compose
from pretok.sources.fields.selecting import check_first_records, select
from pretok.sources.files import BadFile, Extent, Fields, File, Records, not_utf8, too_large
from pretok.sources.kernels import KERNELS, are_utf8
from pretok.sources.readers import columnar, delimited, json_records, parquet, plain_text
from pretok.sources.signatures import HEAD_BYTES, check_head
from pretok.sources.streams import open_file

FIRST_FILES = 64  # the most that `check_fields` looks into
READERS: dict[str, Callable[[Extent, Source, bool], Iterator[Records]]] = {
    "parquet": parquet.read_parquet,
    "arrow": columnar.read_arrow,
    "jsonl": json_records.read_json,
    "json": json_records.read_json,
    "text": plain_text.read_text,
    "csv": delimited.read_delimited,
    "tsv": delimited.read_delimited,
    "dataset": hub.read_dataset,
    "iterable": hub.read_iterable,
    "streamed": hub.read_streamed,
}


class Unreachable(PretokError):
    """Reading over a network failed. Another try may work."""


def warm_up() -> None:
    """Compile and load the readers' kernels once, before any worker needs them."""
    _ = KERNELS.entries
    # glibc keeps freed memory up to twice the largest block that it has seen freed (mallopt(3)). Without
    # this it hands back the pages of each batch, and takes a fault for each of them again in the next.
    np.empty(16 << 20, np.uint8)


def check_fields(source: Source, own: list[File], chat: bool) -> None:
    """Before a run, refuse a field that a text file cannot have, and a kept one that seems misspelt."""
    text = next((file for file in own if file.type == "text"), None)
    if text and (source.where or source.keep or set(source.columns) - {"text"}):
        raise ConfigError(
            f"input: {text.name} is a text file, which has no fields; `where` does not go with it,"
            ' `keep` can only be true, and the only place in `text` is "{text}"'
        )
    if own and own[0].type in ("json", "jsonl"):
        extents = (Extent(file) for file in own[:FIRST_FILES] if file.type in ("json", "jsonl"))
        check_first_records(source, _first_fields(extents, source, chat), own[0].name)


def _first_fields(extents: Iterable[Extent], source: Source, chat: bool) -> Iterator[Fields]:
    """Of the first batch, or of small files that would fill one."""
    size = 0.0
    with contextlib.suppress(PretokError, OSError, ValueError, EOFError):  # The run says what is wrong, and where.
        for extent in extents:
            for batch in READERS[extent.file.type](extent, source, chat):
                yield batch.fields or Fields({})
                if (size := size + batch.stored) >= files.BATCH_BYTES:
                    return


def read(extent: Extent, source: Source, chat: bool, has_special_tokens: bool = False) -> Iterator[Records]:
    """An extent's records. Every text is valid UTF-8 and within the limit."""
    file = extent.file
    done = 0
    try:
        for batch in READERS[file.type](extent, source, chat):
            if file.type == "text" and not has_special_tokens:
                plain_text.check_undivided(batch, source.separator)
            if source.columns or source.keep is not None:
                if file.type == "iterable" and batch.fields and not done:  # It may give its records only once.
                    check_first_records(source, [batch.fields], file.name)
                if not chat:
                    _check_offsets(batch)
                # A CSV file's places are lines, of which a record may have several.
                numbers = range(done + 1, (done := done + len(batch.values)) + 1)
                select(batch, source, numbers if file.type in ("csv", "tsv") else batch.places)
            if source.messages:
                compose(batch, source.messages)
            yield from [batch] if chat or _is_sound(batch.values, file.type) else _checked(batch, file.type)
    except PretokError, MemoryError:
        raise
    except Exception as error:  # Readers and remote filesystems have many errors, and none may pass for an end.
        if file.type == "iterable":
            raise
        if file.type in ("parquet", "arrow") and (isinstance(error, pa.ArrowInvalid) or not file.is_remote):
            _name_what_it_is(file)
        if isinstance(error, UnicodeDecodeError):
            raise BadFile(not_utf8(error)) from None
        if file.is_remote or file.type == "streamed":
            raise Unreachable(f"cannot be read: {error or type(error).__name__}") from None
        if isinstance(error, OSError) and error.strerror:
            raise BadFile(f"cannot be read: {error.strerror}") from None
        if isinstance(error, pa.ArrowException | OSError | ValueError | EOFError | RecursionError):
            raise BadFile(f"corrupt, cut short, or not {file.type}: {error}") from None
        raise


def _name_what_it_is(file: File) -> None:
    """Arrow's readers do not start at the start of a file, so that is looked at only once they have failed."""
    head = b""
    with contextlib.suppress(Exception), open_file(file) as opened:  # The first error is the one to report.
        head = opened.read(min(HEAD_BYTES, file.size))
    check_head(head, file.type)


def _is_sound(texts: Texts, kind: str) -> bool:
    return texts.size <= files.MAX_DOCUMENT_BYTES and (kind in ("json", "jsonl") or are_utf8(texts))


def _check_offsets(batch: Records) -> None:
    texts = batch.values
    if len(texts) and (texts.lengths.min() < 0 or texts.offsets[0] < 0 or texts.offsets[-1] > len(texts.data)):
        raise BadFile("corrupt: a text's offsets lie outside its data", batch.places[0], batch.unit)


def _checked(batch: Records, kind: str) -> Iterator[Records]:
    """Find what is wrong with a batch."""
    _check_offsets(batch)
    texts, problem = batch.values, None
    if (oversized := np.flatnonzero(texts.lengths > files.MAX_DOCUMENT_BYTES)).size:
        problem, batch = too_large(batch.places[oversized[0]], batch.unit), batch.before(oversized[0])
        texts = batch.values
    if invalid := texts.invalid():
        batch.bad |= {row: not_utf8(error) for row, error in invalid.items()}
        if kind == "text":  # The line with the byte says more than the document's first.
            batch.places = list(batch.places)
            for row, error in invalid.items():
                batch.places[row] += error.object.count(b"\n", 0, error.start)
        texts = texts.without(invalid)
    batch.values = texts
    yield batch
    if problem:
        raise problem
