"""Telling whether a file is still the version that was planned."""

from collections.abc import Mapping
from typing import Any

from pretok.sources.files import BadFile, File
from pretok.urls import Url, is_web

CHANGED = "the file changed during the run; run again once it is whole"
STAMPS = (  # the keys under which filesystems and servers give a file's version, best first
    *("etag", "blob_id", "generation", "mtime", "lastmodified", "last-modified", "last_modified", "modify"),
    *("modificationtime", "content-md5", "digest"),
)


def remote_stamp(url: str, info: Mapping[str, Any]) -> str:
    """What tells this version of a file from others, from a filesystem's `info` or a reply's headers."""
    known = {key.lower(): value for key, value in info.items()}
    stamp = next((str(known[key]).strip('"') for key in STAMPS if known.get(key)), "")
    return stamp and stamp + Url.parse(url).version


def check_unchanged(file: File, size: int | None, stamp: str) -> None:
    """Refuse a file whose size or stamp is not as planned. What is unknown, now or then, is not compared."""
    is_resized = size is not None and size != file.size and (file.size or not is_web(file.url))
    if is_resized or (stamp and stamp != file.stamp and not file.stamp.startswith("unknown")):
        raise BadFile(CHANGED)
