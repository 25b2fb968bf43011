"""From a path, folder, glob or URL to the data files that it names, in order."""

import functools
import glob
import json
import logging
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple

from pretok.config import FILE_TYPES, Source
from pretok.errors import ConfigError, PretokError, printable, redact
from pretok.manifest import is_output
from pretok.sources.files import File, local_stamp, remote_stamp
from pretok.storage import filesystem, folder_at, with_retries

log = logging.getLogger(__name__)
TYPES = {kind: kind for kind in FILE_TYPES} | {
    **{"pq": "parquet", "parq": "parquet", "feather": "arrow", "ipc": "arrow", "arrows": "arrow"},
    **{"ndjson": "jsonl", "jsonlines": "jsonl", "jl": "jsonl", "txt": "text"},
}
COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
METADATA = re.compile(
    r"(?i)readme(\.\w+)?\.(md|txt|rst)|readme|licen[cs]e|_success|_(common_)?metadata|dataset_(infos?|dict)\.json"
)
LIKELY_METADATA = re.compile(
    r"(?i)(licen[cs]e|copying|notice)(\.(md|txt|rst))?|(state|_?metadata|croissant|manifest)\.json"
)
OUR_NAMES = re.compile(r"shard-\d{5,}\..+|manifest\.json|skipped\.jsonl|(dataset_\w+|state)\.json")
TYPES_WITH = {
    "encoding": ("jsonl", "json", "text", "csv", "tsv"),
    "separator": ("text", "csv", "tsv"),
    "quoted": ("csv", "tsv"),
}
TOOL_FOLDERS = {"__MACOSX", "_delta_log", "_temporary", "_spark_metadata"}


class Entry(NamedTuple):
    name: str
    size: int
    stamp: str


def find_files(source: Source, index: int) -> list[File]:
    assert source.path
    remote = "://" in source.path
    try:
        entries, named = with_retries(lambda: _remote(str(source.path))) if remote else _local(source.path)
        chosen = entries if named else list(_data_among(entries, source))
    except FileNotFoundError as error:
        missing = (
            f"{source.path} does not exist, or needs a login" if remote else f"{error.filename} does not exist"
        )
        raise ConfigError(f"input: {missing}") from None
    except PretokError:
        raise
    except Exception as error:  # Each remote filesystem has errors of its own.
        raise PretokError(f"input: cannot list {source.path}: {error}") from None
    if not chosen:
        raise ConfigError(f"input: no data files in {source.path}; to read files of any name, set `type`")
    files = [make_file(entry, source, index) for entry in chosen]
    for key, types in TYPES_WITH.items():
        if getattr(source, key) is not None and not any(file.type in types for file in files):
            raise ConfigError(f"input: `{key}` is for {', '.join(types)}, but {source.path} is {files[0].type}")
    if files[0].url.startswith("http") and not files[0].size:
        log.warning(
            "%s does not tell its size, so a download that ends early may go unnoticed.", printable(files[0].name)
        )
    return files


def type_of(name: str) -> tuple[str | None, str | None]:
    """The file type and the compression that a name tells of."""
    words = posixpath.basename(redact(name)).lower().split(".")[1:]
    compression = COMPRESSIONS[words.pop()] if words and words[-1] in COMPRESSIONS else None
    return TYPES.get(words[-1]) if words else None, compression


def make_file(entry: Entry, source: Source, index: int) -> File:
    kind, compression = type_of(entry.name)
    if not (kind := source.type or kind):
        raise ConfigError(
            f"input: cannot tell the type of {entry.name}; set `type` to one of {', '.join(FILE_TYPES)}"
        )
    remote = "://" in entry.name
    # A web server need not serve ranges, and from the middle of "aaa" nobody can tell where an "aa" starts.
    streamed = compression or source.encoding or entry.name.startswith(("http://", "https://"))
    mark = source.separator or ""
    findable = mark and (not mark.strip("\r\n") or not any(mark.endswith(mark[:n]) for n in range(1, len(mark))))
    divisible = {
        "parquet": True,
        "arrow": not remote,
        "jsonl": not streamed,
        "json": not streamed,
        "text": bool(findable) and not streamed,
    }.get(kind, False)
    url = entry.name if remote else os.path.abspath(entry.name)
    return File(index, redact(entry.name), url, entry.size, entry.stamp, kind, compression, divisible)


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in TOOL_FOLDERS


def _local(path: str) -> tuple[list[Entry], bool]:
    """The files at a path, and whether it names just one file itself."""

    def walk(name: str, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
        status = os.stat(name)
        if stat.S_ISREG(status.st_mode):
            yield Entry(name, status.st_size, local_stamp(status))
        elif not stat.S_ISDIR(status.st_mode):
            raise ConfigError(f"input: {name} is not a regular file; save a pipe's output to a file first")
        elif (identity := (status.st_dev, status.st_ino)) not in above:  # Links may form a loop.
            for child in os.listdir(name):
                if not _hidden(child):
                    yield from walk(os.path.normpath(os.path.join(name, child)), above | {identity})

    path = os.path.normpath(os.path.expanduser(path))
    if os.path.lexists(path) or not re.search(r"[*?[]", path):
        return list(walk(path, frozenset())), os.path.isfile(path)
    base = path
    while base and not os.path.isdir(base):  # A folder that exists is no pattern, even with [] in its name.
        base = os.path.dirname(base)
    if not (matches := glob.glob(glob.escape(base) + path[len(base) :], recursive=True)):
        raise ConfigError(f"input: nothing matches {path}")
    return list({entry for match in matches for entry in walk(os.path.normpath(match), frozenset())}), False


def _remote(url: str) -> tuple[list[Entry], bool]:
    fs, path = filesystem(url)
    web = url.startswith(("http://", "https://"))
    prefix = "" if web else "".join(re.findall(r"^\w+://(?:[^/]*@[^/]*)?", url))

    def entry(name: str, info: dict[str, Any]) -> Entry:
        return Entry(prefix + name, info.get("size") or 0, remote_stamp(info))

    if web or fs.isfile(path):
        return [entry(path, fs.info(path))], True
    base = posixpath.dirname(re.split(r"[*?[]", path)[0]) if not fs.exists(path) else path
    matches = {path: {"type": "directory"}} if base == path else fs.glob(path, detail=True)
    found: dict[str, Any] = {}
    for name, info in sorted(matches.items()):
        if name not in found:
            found |= fs.find(name, withdirs=True, detail=True) if info["type"] == "directory" else {name: info}
    if not found:
        raise FileNotFoundError
    shown = (name for name in found if not any(map(_hidden, name[len(base) :].split("/"))))
    return [entry(name, found[name]) for name in shown if found[name]["type"] == "file" and name[-1] != "/"], False


def _natural(entry: Entry) -> tuple[Any, ...]:
    parts = (re.split(r"([0-9]+)", part) for part in entry.name.split("/"))
    return [[int(word) if index % 2 else word for index, word in enumerate(part)] for part in parts], entry.name


def _data_among(entries: list[Entry], source: Source) -> Iterator[Entry]:
    """Of the files in a folder or glob, those that are data. Any other is named in the log."""
    ours = functools.cache(lambda folder: is_output(folder_at(folder or ".")))
    names = {entry.name for entry in entries}

    @functools.cache
    def saved_order(folder: str) -> list[str] | None:
        """The files of a `save_to_disk` folder."""
        if posixpath.join(folder, "state.json") not in names:
            return None
        try:
            listed = [
                each["filename"] for each in json.loads(folder_at(folder or ".").read("state.json"))["_data_files"]
            ]
        except (ValueError, LookupError, TypeError):
            return None
        if missing := [name for name in listed if posixpath.join(folder, name) not in names]:
            raise PretokError(
                f"input: {posixpath.join(folder, missing[0])} is listed in state.json, but is missing"
            )
        return listed

    passed = []
    for entry in sorted(entries, key=_natural):
        folder, name = posixpath.split(entry.name)
        if OUR_NAMES.fullmatch(name) and (ours(folder) or ours(posixpath.dirname(folder))):
            continue
        if name == "dataset_dict.json":
            splits = json.loads(folder_at(folder or ".").read(name)).get("splits", ())
            if len(splits) > 1:
                choices = ", ".join(posixpath.join(folder, split) for split in splits)
                raise ConfigError(f"input: {folder} holds several splits; choose from {choices}")
        if METADATA.fullmatch(name) or (name == "state.json" and saved_order(folder)):
            continue
        is_data = (source.type or type_of(name)[0]) and not LIKELY_METADATA.fullmatch(name)
        if is_data and name in (saved_order(folder) or [name]):
            yield entry
        else:
            passed.append(printable(redact(entry.name)))
    if passed:
        more = f" and {len(passed) - 3} more" if len(passed) > 3 else ""
        log.warning(
            "Not read, as they do not look like data (to read one, give its path and `type`): %s%s",
            ", ".join(passed[:3]),
            more,
        )
