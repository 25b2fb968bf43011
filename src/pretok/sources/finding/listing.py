"""All the files at a path, folder, glob or URL."""

import fnmatch
import glob
import os
import posixpath
import re
import stat
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pretok.config import FILE_TYPES
from pretok.errors import ConfigError
from pretok.fs.network import filesystem, may_pass
from pretok.sources.files import local_stamp
from pretok.sources.finding.splits import split_named
from pretok.sources.stamps import remote_stamp
from pretok.urls import Url, is_web, redact, redact_missing

TYPES = {kind: kind for kind in FILE_TYPES} | {
    **{"pq": "parquet", "parq": "parquet", "feather": "arrow", "ipc": "arrow", "arrows": "arrow"},
    **{"ndjson": "jsonl", "jsonlines": "jsonl", "jl": "jsonl", "txt": "text"},
}
COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
TOOL_FOLDERS = {"__MACOSX", "_delta_log", "_temporary", "_spark_metadata"}
WILDCARD = re.compile(r"[*?[]")
Holds = Callable[[str, str], bool]  # whether anything in a folder matches a pattern


class Entry(NamedTuple):
    name: str  # without credentials
    url: str
    size: int
    stamp: str
    identity: str  # the same for all the symbolic links to a local file
    links: int = 0  # how many of them the name passes through


class Listing(NamedTuple):
    entries: list[Entry]
    base: str | None  # the folder that all the names start with; None if the path names one file itself
    holds: Holds = lambda folder, pattern: False


def type_of(name: str) -> tuple[str | None, str | None]:
    """The file type and the compression that a name tells of."""
    words = posixpath.basename(name).lower().split(".")[1:]
    compression = COMPRESSIONS[words.pop()] if words and words[-1] in COMPRESSIONS else None
    return TYPES.get(words[-1]) if words else None, compression


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in TOOL_FOLDERS


def local_entry(name: str, links: int = 0, real_path: str | None = None) -> Entry:
    status = os.stat(name)
    if not stat.S_ISREG(status.st_mode):
        raise ConfigError(f"input: {name} is not a regular file; save a pipe's output to a file first")
    real_path = real_path or os.path.realpath(name)
    return Entry(name, os.path.abspath(name), status.st_size, local_stamp(status), real_path, links)


def remote_entry(url: str, info: Mapping[str, Any]) -> Entry:
    # A file with no stamp gets a random one. So a later run takes it for touched, and compares its records.
    stamp = remote_stamp(url, info) or f"unknown-{uuid.uuid4().hex}"
    return Entry(redact(url), url, info.get("size") or 0, stamp, url)


def list_local(path: str) -> Listing:
    """The walk is our own, because `glob.glob` would go round a loop of links until the system stops it."""
    base = path = os.path.normpath(os.path.expanduser(path))
    if not os.path.isdir(path) and (os.path.lexists(path) or not WILDCARD.search(path)):
        return Listing([local_entry(path)], None)
    while base and not os.path.isdir(base):  # A folder that exists is no pattern, even with [] in its name.
        base = os.path.dirname(base)
    entries, seen = {}, set()
    queue = deque([(base, tuple(filter(None, path[len(base) :].split(os.sep))), 0)])
    while queue:
        name, pattern, links = queue.popleft()
        if not os.path.isdir(name or "."):
            if not pattern:
                entries[name] = local_entry(name, links)
            continue
        if (visit := (os.path.realpath(name), pattern, split_named(os.path.basename(name)))) in seen:
            continue
        seen.add(visit)
        word, rest = (pattern[0], pattern[1:]) if pattern else ("*", ())
        if word == "**":
            queue.appendleft((name, rest, links))
            word, rest = "*", pattern
        children = {each.name: each for each in os.scandir(name or ".")}
        for child in map(children.__getitem__, sorted(fnmatch.filter(children, word))):
            if _hidden(child.name) and not _hidden(word):
                continue
            child_name, is_link = os.path.normpath(child.path), child.is_symlink()
            if not rest and child.is_file(follow_symlinks=False):  # Finding a real path anew is slow.
                entries[child_name] = local_entry(child_name, links, os.path.join(visit[0], child.name))
            else:  # Links wait, so that a folder is found by its own name first.
                (queue.append if is_link else queue.appendleft)((child_name, rest, links + is_link))
    if not entries and base != path:
        raise ConfigError(f"input: nothing matches {redact_missing(path)}")
    return Listing(list(entries.values()), "" if base == "." else base, holds_near(path))


def holds_near(url: str) -> Holds:
    """Looks into folders of the filesystem that a path or URL is on."""
    if "://" not in url:
        return lambda folder, pattern: bool(glob.glob(os.path.join(glob.escape(folder), pattern)))
    fs, parts = filesystem(url)[0], Url.parse(url)

    def holds(folder: str, pattern: str) -> bool:
        name = posixpath.join(_root(fs, parts) + Url.parse(folder).path, pattern)
        try:
            return bool(fs.glob(name) if WILDCARD.search(pattern) else fs.exists(name))
        except Exception as error:  # We may not be allowed to list the folders above a source.
            if may_pass(error):
                raise
            return False

    return holds


def _root(fs: Any, url: Url) -> str:
    """A filesystem's own paths start with the bucket, but lack the host and the login."""
    return str(fs._strip_protocol(f"{url.scheme}{url.login}{url.host}/")).rstrip("/") if url.host else ""


def list_remote(url: str) -> Listing:
    if re.search("[/?#]", (parts := Url.parse(url)).login):  # A client would send part of it to another host.
        raise ConfigError(
            f"input: cannot tell where the login of {redact(url)} ends; write /, ?, # and @ in a password as "
            "%2F, %3F, %23 and %40, and @ in a path as %40"
        )
    fs, path = filesystem(url)
    if is_web(url):
        return Listing([remote_entry(url, fs.info(path))], None)
    origin, root = parts.scheme + parts.login + parts.host, _root(fs, parts)

    def url_of(name: str) -> str:
        return parts.scheme + name if WILDCARD.search(root) else origin + name[len(root) :] + parts.query

    fs.invalidate_cache()
    pin = _pinning(fs, path) if url.startswith("hf://") else str

    def entry(name: str, info: Mapping[str, Any]) -> Entry:
        return remote_entry(url_of(name), info)._replace(url=pin(url_of(name)))

    if fs.isfile(path):
        return Listing([entry(path, fs.info(path))], None)
    base = posixpath.dirname(WILDCARD.split(path)[0]) if not fs.exists(path) else path
    matches = {path: {"type": "directory"}} if base == path else fs.glob(path, detail=True)
    found: dict[str, Any] = {}
    known: dict[str, set[str]] = defaultdict(set)  # the names in each folder that was listed whole
    for name, info in sorted(matches.items()):
        if name not in found:
            within = fs.find(name, withdirs=True, detail=True) if info["type"] == "directory" else {}
            found |= {name: info} | within
            for each in within.keys() - {name}:
                known[redact(url_of(posixpath.dirname(each))).rstrip("/")].add(posixpath.basename(each))
    if not any(info["type"] == "file" for info in found.values()):
        raise FileNotFoundError

    def holds(folder: str, pattern: str) -> bool:
        return bool(fnmatch.filter(known[folder], pattern)) if folder in known else holds_near(url)(folder, pattern)

    shown = (name for name in found if not any(map(_hidden, name[len(base) :].split("/"))))
    entries = [entry(name, found[name]) for name in shown if found[name]["type"] == "file" and name[-1] != "/"]
    return Listing(entries, redact(url_of(base)), holds)


def _pinning(fs: Any, path: str) -> Callable[[str], str]:
    """Gives the URL of a Hub file at today's commit, which a later push cannot change."""
    from huggingface_hub import HfApi

    if path.startswith("buckets/"):
        return str
    repo = fs.resolve_path(path)
    commit = HfApi(token=fs.token).repo_info(repo.repo_id, repo_type=repo.repo_type, revision=repo.revision).sha
    kind = "" if repo.repo_type == "model" else f"{repo.repo_type}s/"
    return lambda url: f"hf://{kind}{repo.repo_id}@{commit}/{fs.resolve_path(url).path_in_repo}"
