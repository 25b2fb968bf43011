"""Digests of records, to tell later whether a file that was touched has changed."""

import xxhash

from pretok.documents import Offsets, Texts
from pretok.fs.folders import checksum
from pretok.pipeline.work.names import VERSION
from pretok.sources.files import Records

BAD, REPAIRED = 1 << 62, 1 << 61  # added to a record's length


class PartDigest:
    """Hashes the records' bytes apart from their lengths, so that it does not matter where batches end."""

    def __init__(self) -> None:
        self._bytes, self._lengths = xxhash.xxh3_128(), xxhash.xxh3_128()

    def add(self, content: Texts, lengths: Offsets) -> None:
        self._bytes.update(content.bytes().data)
        self._lengths.update(lengths.data)

    def __str__(self) -> str:
        return xxhash.xxh3_128_hexdigest(self._bytes.digest() + self._lengths.digest())


def flagged_lengths(batch: Records, content: Texts) -> Offsets:
    """The lengths for a digest, in which a bad record differs from an empty one."""
    lengths = content.lengths
    for rows, flag in ((batch.bad, BAD), (batch.repaired, REPAIRED)):
        if rows:
            lengths[list(rows)] |= flag
    return lengths


def chain(text_digest: str, part_digest: str) -> str:
    """A manifest's `text_digest`, with one more part."""
    return f"{VERSION}-{checksum((text_digest + part_digest).encode())}"


def is_comparable(text_digest: str) -> bool:
    """Another version divides the same records into other parts."""
    return text_digest.startswith(f"{VERSION}-")
