"""Digests of records, to tell later whether a file that was touched has changed."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import xxhash

from pretok import tables
from pretok.documents import Offsets, Texts, from_arrow
from pretok.fs.folders import checksum
from pretok.pipeline.work.names import VERSION
from pretok.sources.files import Records

BAD, REPAIRED, FILTERED = 1 << 62, 1 << 61, 1 << 60  # added to a record's length


class PartDigest:
    """Hashes the records' bytes apart from their lengths, so that it does not matter where batches end."""

    def __init__(self) -> None:
        self._hashes: dict[tuple[str, bool], xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self.add(empty := Texts.from_bytes([]), empty.lengths, None)

    def add(self, content: Texts, lengths: Offsets, kept: pa.Table | None) -> None:
        columns = {"": (content, lengths)}
        for name in kept.schema.names if kept else ():
            assert kept
            texts = _as_bytes(kept[name][: len(content)].combine_chunks())
            columns[name] = texts, texts.lengths
        for name, (texts, lengths) in columns.items():
            self._hashes[name, False].update(texts.bytes().data)
            self._hashes[name, True].update(lengths.data)

    def __str__(self) -> str:
        return xxhash.xxh3_128_hexdigest(b"".join(each.digest() for each in self._hashes.values()))


def _as_bytes(column: pa.Array) -> Texts:
    """Text and row numbers take no cast, which would import all of `pyarrow.compute`."""
    if column.type == pa.int64() and not column.null_count:
        return Texts(from_arrow(column, np.int64).view(np.uint8), 8 * np.arange(len(column) + 1))
    return Texts.from_arrow(column if column.type == pa.large_string() else tables.as_text(column))


def flagged_lengths(batch: Records, content: Texts) -> Offsets:
    """The lengths for a digest, in which a bad record differs from an empty one."""
    lengths = content.lengths
    for rows, flag in ((batch.bad, BAD), (batch.repaired, REPAIRED)):
        if rows:
            lengths[list(rows)] |= flag
    if batch.filtered is not None:
        lengths[batch.filtered] |= FILTERED
    return lengths


def chain(text_digest: str, part_digest: str) -> str:
    """A manifest's `text_digest`, with one more part."""
    return f"{VERSION}-{checksum((text_digest + part_digest).encode())}"


def is_comparable(text_digest: str) -> bool:
    """Another version divides the same records into other parts."""
    return text_digest.startswith(f"{VERSION}-")
