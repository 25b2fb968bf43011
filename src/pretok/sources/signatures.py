"""Knows by its first bytes a file that is not what its name or `type` says."""

import itertools
import re
from collections.abc import Iterator

from pretok.sources.files import BadFile

HEAD_BYTES = 512
COMPRESSED = {  # how each starts, and its usual extension
    "gzip": (rb"\x1f\x8b", ".gz"),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", ".zst"),
    "xz": (rb"\xfd7zXZ", ".xz"),
    "bz2": (rb"BZh[1-9]1AY&SY", ".bz2"),
}
# How each kind of file starts, and what to tell the user. No ordinary text starts in these ways.
SIGNATURES = {
    "lfs": (
        rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-[^\n]*\n)*oid ",
        "a Git LFS pointer, not the data; fetch that with `git lfs pull`",
    ),
    "annex": (
        rb"/annex/objects/\w+-\S+\s*\Z",
        "a git-annex pointer, not the data; fetch that with `git annex get`",
    ),
    "tar": (rb".{257}ustar(\x0000|  \0)", "a tar archive; unpack it first"),
    "zip": (rb"PK(\x03\x04|\x05\x06)", "a zip archive (or an Excel or Word file); unpack or export it first"),
    "7z": (rb"7z\xbc\xaf\x27\x1c", "a 7z archive; unpack it first"),
    "rar": (rb"Rar!\x1a\x07", "a RAR archive; unpack it first"),
    "lz4": (rb"\x04\x22\x4d\x18", "compressed with LZ4; decompress it first"),
    "pdf": (rb"%PDF-\d\.\d\s*[\r\n](%|\d+ \d+ obj)", "a PDF; extract its text first"),
    "sqlite": (rb"SQLite format 3\0", "an SQLite database; export it as JSON Lines or CSV"),
    "parquet": (rb"PAR1\x15", "Parquet; read it uncompressed, with `type: parquet`"),
    "arrow": (rb"ARROW1\0\0|\xff{4}...\0", "Arrow; read it uncompressed, with `type: arrow`"),
    **{
        name: (start, f"compressed with {name}; decompress it, or end its name with {extension}")
        for name, (start, extension) in COMPRESSED.items()
    },
    # Without a byte order mark, much UTF-16 and UTF-32 is also valid UTF-8, full of NULs.
    **{
        name: (rb"(%b){2}((%b){6}|(%b)*\Z)" % (unit, unit, unit), f"{name}, not UTF-8; say so with `encoding`")
        for name, unit in {
            "utf-16-le": rb"[^\0]\0",
            "utf-16-be": rb"\0[^\0]",
            "utf-32-le": rb"[^\0].\0\0",
            "utf-32-be": rb"\0\0.[^\0]",
        }.items()
    },
}
PATTERNS = {name: re.compile(start, re.DOTALL) for name, (start, _) in SIGNATURES.items()}
ANY = re.compile(b"|".join(start for start, _ in SIGNATURES.values()), re.DOTALL)


def check_head(head: bytes, expected: str | None) -> None:
    """Refuse a file that starts as something other than the expected type, compression or encoding."""
    for name, pattern in PATTERNS.items() if ANY.match(head) else ():
        if pattern.match(head) and not name.startswith(expected or "utf-8"):
            raise BadFile(f"the file is {SIGNATURES[name][1]}")


def checked(blocks: Iterator[bytes], expected: str | None) -> Iterator[bytes]:
    for head in itertools.islice(blocks, 1):
        check_head(head, expected)
        yield head
    yield from blocks
