"""Files that must not be read together: a table's versions, copies of each other, and train with test."""

import itertools
import os
import posixpath
import re
from collections.abc import Iterable

from pretok.config import Source
from pretok.errors import ConfigError
from pretok.fs.network import with_retries
from pretok.sources.finding.listing import Entry, Holds, holds_near, type_of
from pretok.sources.finding.splits import Shown, kind_of, splits_of
from pretok.urls import is_web

# A table's folder is known by a subfolder, and for Iceberg by a file within that too.
TABLES = {"Delta Lake": ("_delta_log",), "Hudi": (".hoodie",), "Iceberg": ("metadata", "*.metadata.json*")}


def check_found(entries: list[Entry], source: Source) -> None:
    """Make a folder's checks on the files that `datasets` found in a folder or by a glob."""
    if not is_web(url := entries[0].url) and "::" not in url:
        with_retries(lambda: refuse_tables(holds_near(url), entries))
    refuse_twins(entries, source)
    if repeated := set(entries) - set(each_once(entries)):
        raise ConfigError(
            f"input: {min(repeated).name} is one of several links to a file, which `datasets` would read each "
            "time; narrow `data_files`, or give the files as `path`"
        )
    names = [entry.name for entry in entries]
    shared = sum(itertools.takewhile(bool, map(str.__eq__, min(names), max(names))))  # characters
    base = posixpath.dirname(names[0][:shared])
    shown = splits_of([name[len(base) :] for name in names], {})
    if source.data_files and mixes_splits(entries, shown, source):  # Otherwise `datasets` has parted them.
        raise ConfigError(
            f"input: a glob in `data_files` matches several splits: {examples(entries, shown)}\n"
            "Narrow it to one split, or list the files one by one."
        )


def refuse_tables(holds: Holds, entries: list[Entry]) -> None:
    """A table keeps the files of its earlier versions, and only its log tells which rows still count."""
    parquet = (entry for entry in entries if type_of(entry.name)[0] == "parquet")
    folders = {
        posixpath.dirname(each.name if "://" in each.url else os.path.realpath(each.url)) for each in parquet
    }
    above = {folder[: end.start()] for folder in folders for end in re.finditer(r"(?<![:/])(/|$)", folder)}
    for folder in sorted(filter(None, above)):
        for kind, (name, *within) in TABLES.items():
            if holds(folder, name) and all(holds(f"{folder}/{name}", each) for each in within):
                raise ConfigError(
                    f"input: {folder} is a table of {kind}, whose files may hold deleted rows and old copies; "
                    "export the table to plain Parquet files, and read those"
                )


def mixes_splits(entries: list[Entry], shown: list[Shown], source: Source) -> bool:
    """Whether train stands with another split. Titles and code have such words too, so it takes two signs."""
    named = {entry: each for entry, each in zip(entries, shown, strict=True) if each.split}
    kinds = {kind_of(each.split) for each in named.values()}
    training = {entry: each for entry, each in named.items() if "train" in kind_of(each.split).split("+")}
    signs = (
        any(each.is_paired for each in training.values()),
        any((source.type or type_of(entry.name)[0]) != "text" or source.separator for entry in training),
        2 * total_size(named) > total_size(entries),
    )
    return len(kinds) > 1 and sum(signs) >= 2


def total_size(entries: Iterable[Entry]) -> int:
    return sum(entry.size for entry in entries)


def examples(entries: list[Entry], shown: list[Shown]) -> str:
    first = {each.split: entry.name for each, entry in zip(shown[::-1], entries[::-1], strict=True) if each.split}
    return ", ".join(f"{split} ({name})" for split, name in sorted(first.items()))


def each_once(entries: list[Entry]) -> list[Entry]:
    """Keep one name of each file, the one that passes through the fewest symbolic links."""
    kept: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: entry.links):
        kept.setdefault(entry.identity, entry)
    return [entry for entry in entries if kept[entry.identity] is entry]


def refuse_twins(entries: list[Entry], source: Source) -> None:
    """Of names that differ only in type or compression, one is likely a copy of the other, or its metadata."""
    stems: dict[str, str] = {}
    for name in (entry.name for entry in entries):
        kind, compression = type_of(name)
        suffixes = bool(compression) + bool(kind and source.type != "text")  # As text, a.json is just a name.
        if (twin := stems.setdefault(name.rsplit(".", suffixes)[0], name)) != name:
            raise ConfigError(
                f"input: {twin} and {name} may hold the same documents, or one may describe the other; "
                "remove one, or use a glob that matches only one. To read both, make each a source."
            )
