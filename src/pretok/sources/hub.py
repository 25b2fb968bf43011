"""Hugging Face datasets: on the Hub, in a folder, or already loaded."""

import csv
import dataclasses
import functools
import os
import posixpath
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import xxhash

from pretok.config import Source
from pretok.errors import ConfigError, PretokError
from pretok.fs.network import client_options, explain, filesystem, limit_hub_timeout, may_pass, with_retries
from pretok.sources.files import Extent, File, Records, Typing
from pretok.sources.finding.discovery import make_file
from pretok.sources.finding.listing import WILDCARD, Entry, local_entry, remote_entry, type_of
from pretok.sources.finding.mixtures import check_found
from pretok.sources.readers.columnar import to_batches
from pretok.sources.readers.json_records import record_batches
from pretok.sources.remote import failures_explained
from pretok.sources.web import HUB_REQUEST
from pretok.urls import WEB, redact, redact_missing

ROWS = 256  # asked of `datasets` at a time
# For each builder of `datasets`, the file types that our own readers can read in its place.
OUR_TYPES = {
    "parquet": ["parquet"],
    "arrow": ["arrow"],
    "json": ["json", "jsonl"],
    "csv": ["csv", "tsv"],
    "text": ["text"],
}
# Settings of a builder that do not change its rows. A CSV file's separator is passed on.
LABELS = {"name", "version", "description"}
HARMLESS = LABELS | {"data_dir", "data_files", "features", "batch_size", "chunksize", "sep"}


def _datasets() -> Any:
    import datasets

    # Its own retries sit above the decompressor, where they lose rows. We retry whole tasks.
    datasets.config.STREAMING_READ_MAX_RETRIES = 1
    limit_hub_timeout()
    return datasets


def _arguments(source: Source) -> dict[str, Any]:
    return {
        "path": source.dataset,
        "name": source.name,
        "data_files": source.data_files,
        "revision": source.revision,
        "storage_options": _storage_options(),
    }


def _storage_options() -> dict[str, Any]:
    return {"hf": {"block_size": HUB_REQUEST}} | {protocol: client_options(f"{protocol}://") for protocol in WEB}


def resolve_dataset(source: Source, index: int, commit: str | None) -> tuple[Source, list[File]]:
    """The source with its revision pinned (to `commit`, when a run is resumed), and its files."""
    if source.rows is not None:
        return source, [_object_file(source, index)]
    from huggingface_hub import HfApi, errors

    datasets, name, builder = _datasets(), str(source.dataset), None
    if any(os.path.exists(os.path.join(name, each)) for each in ("state.json", "dataset_dict.json")):
        # `datasets` would read the folder's cache files too.
        raise ConfigError(f"input: the dataset {name}: it was written by save_to_disk; give it as `path`")
    try:
        if os.path.isdir(name):
            source = dataclasses.replace(source, dataset=os.path.abspath(name))
        elif "/" in name or not source.data_files:  # A builder's name, such as "json", has no commits.
            commit = commit or with_retries(lambda: HfApi().dataset_info(name, revision=source.revision).sha)
            source = dataclasses.replace(source, revision=commit)
        matches = with_retries(lambda: _matches(source))
        builder = with_retries(lambda: datasets.load_dataset_builder(**_arguments(source)))
        splits = builder.config.data_files or {}
        if (split := source.split or "train") not in splits:
            raise ValueError(f"it has no split {split!r}; set `split` to one of {', '.join(map(str, splits))}")
        entries = with_retries(lambda: _entries(splits[split]))
        _check_files(source, dict(zip(splits[split], entries, strict=True)), matches.get(split, {}))
        if _same_rows(builder, source, entries):
            if (separator := getattr(builder.config, "sep", "\n" if builder.name == "text" else ",")) != ",":
                source = dataclasses.replace(source, separator=separator)
            return source, list(_numbered(make_file(entry, source, index) for entry in entries))
        shards = _stream(source).num_shards
    except PretokError:
        raise
    except errors.GatedRepoError:
        problem = "it is gated: accept its terms on the Hub, and log in with `hf auth login`"
    except errors.RevisionNotFoundError:
        problem = f"it has no revision {source.revision!r}"
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        problem = "the Hub has no such dataset; check the name, or for a private one log in with `hf auth login`"
    except Exception as error:
        if may_pass(error) or not isinstance(error, ValueError | FileNotFoundError):
            raise PretokError(f"input: cannot resolve the dataset {redact(name)}: {explain(error)}") from None
        problem = explain(error).partition("\nExample of usage")[0]
        if isinstance(error.__cause__, errors.GatedRepoError):
            problem += "\nLog in with `hf auth login`."
        elif type(error) is ValueError and builder is None:  # A missing or unknown config has no error of its own.
            problem += "\nChoose a config with `name`, if the dataset has several."
    else:
        size = sum(entry.size for entry in entries) // shards
        stamp = xxhash.xxh3_64_hexdigest(ascii([(entry.size, entry.stamp) for entry in entries]).encode())
        return source, [
            File(index, f"{name}, shard {n}", "", size, stamp, "streamed", shard=n) for n in range(shards)
        ]
    raise ConfigError(f"input: the dataset {redact_missing(name)}: {problem}")


def _matches(source: Source) -> dict[str, dict[str, list[str]]]:
    """The files of each entry of `data_files`, by split. `datasets` drops an entry with *, ? or [ that has none."""
    from datasets.data_files import resolve_pattern, sanitize_patterns

    name, options = str(source.dataset), _datasets().DownloadConfig(storage_options=_storage_options())
    if os.path.isdir(name):
        base = name
    else:  # A builder's name, such as "json", has no folder.
        base = f"hf://datasets/{name}@{source.revision}" if "/" in name else os.getcwd()

    def files(pattern: str) -> list[str]:
        try:
            return list(resolve_pattern(pattern, base, download_config=options))
        except FileNotFoundError:
            raise _no_match(pattern) from None

    patterns = sanitize_patterns(source.data_files or {})
    return {split: {pattern: files(pattern) for pattern in each} for split, each in patterns.items()}


def _no_match(pattern: str) -> ConfigError:
    advice = "check the name, and any login or signature that it needs"
    return ConfigError(f"input.data_files: nothing matches {redact_missing(pattern)}; {advice}")


def _check_files(source: Source, entries: dict[str, Entry], matches: dict[str, list[str]]) -> None:
    """Files that the user lists one by one, or that a dataset's card declares, are taken as they are."""
    for pattern, urls in matches.items():
        if not (found := [entries[url] for url in urls if url in entries]):
            raise _no_match(pattern)  # It went missing between our look and that of `datasets`.
        if WILDCARD.search(redact(pattern)):
            check_found(found, source)
    if not source.data_files:
        module = with_retries(lambda: _datasets().load.dataset_module_factory(source.dataset, source.revision))
        if not module.builder_configs_parameters.metadata_configs:
            check_found(list(entries.values()), source)


def _numbered(files: Iterable[File]) -> Iterator[File]:
    """`datasets` reads a file as often as it is listed, and a task is known by its files' names."""
    seen: Counter[str] = Counter()
    for file in files:
        seen[file.name] += 1
        yield file._replace(name=f"{file.name} ({seen[file.name]})") if seen[file.name] > 1 else file


def _entries(urls: list[str]) -> list[Entry]:
    @functools.cache
    def listing(folder: str) -> dict[str, Any]:
        fs, path = filesystem(folder)
        return {posixpath.basename(info["name"]): info for info in fs.ls(path, detail=True)}

    def entry(url: str) -> Entry:
        if "://" not in url:
            return local_entry(url)
        folder, name = posixpath.split(url)
        fs, path = filesystem(url)
        info = listing(folder)[name] if url.startswith("hf://") else fs.info(path)
        return remote_entry(url, info)

    return [entry(url) for url in urls]


def _same_rows(builder: Any, source: Source, entries: list[Entry]) -> bool:
    """Whether our own readers give the same rows as `datasets`, apart from what it alters in a text."""
    if not all(type_of(entry.name)[0] in OUR_TYPES.get(builder.name, ()) for entry in entries):
        return False
    given, defaults = vars(builder.config), vars(builder.BUILDER_CONFIG_CLASS())
    if any(repr(given.get(name)) != repr(default) for name, default in defaults.items() if name not in HARMLESS):
        return False
    features = _features(builder)
    if builder.name in ("parquet", "arrow"):  # These store their types, so a number needs no cast.
        return not source.field or _is_text(_feature(features, source.field))
    # JSON and CSV may hold a class's name, of which `datasets` makes its number.
    if any(hasattr(_feature(features, name), "names") for name in source.columns):
        return False
    return bool(source.text) or all(_is_text(_feature(features, field)) for field in source.fields)


def _features(builder: Any) -> Any:
    return builder.info.features or builder.config.features


def _feature(feature: Any, field: str) -> Any:
    for name in field.split("."):
        feature = feature.get(name) if isinstance(feature, dict) else None
    return feature


def _is_text(feature: Any) -> bool:
    """Lists and `Json` have no dtype, and our readers decode them. Any other feature is cast on the way."""
    return getattr(feature, "dtype", "string") in ("string", "large_string", "list")


def _stream(source: Source) -> Any:
    builder = _datasets().load_dataset_builder(**_arguments(source))
    options = builder.config
    if builder.name == "csv":  # Left alone, it makes a null of NA and a number of 007.
        texts = [name for name in (*source.fields, *source.columns) if _is_text(_feature(_features(builder), name))]
        options.converters, options.keep_default_na, options.na_values = dict.fromkeys(texts, str), False, [""]
        options.encoding = source.encoding or options.encoding
        options.quoting = csv.QUOTE_NONE if source.quoted is False else options.quoting
    return builder.as_streaming_dataset(source.split or "train")


def _object_file(source: Source, index: int) -> File:
    rows = source.rows
    if not hasattr(rows, "__len__") or rows.format["type"] == "custom":
        # Nothing says that it would give the same rows again, so no earlier run matches its stamp.
        return File(index, "the iterable dataset", "", 0, uuid.uuid4().hex, "iterable")
    size = max(1, rows.data.nbytes * len(rows) // max(1, rows.data.num_rows))
    return File(index, "the dataset", "", size, rows._fingerprint, "dataset", divisible=True)


def read_dataset(extent: Extent, source: Source, chat: bool) -> Iterator[Records]:
    rows, size = source.rows, extent.file.size
    first, last = len(rows) * extent.start // size, len(rows) * extent.end // size
    arrow = rows.with_format("arrow")
    tables = (arrow[start : min(start + 4 * ROWS, last)] for start in range(first, last, 4 * ROWS))
    batches = ((batch, size * len(batch) / len(rows)) for table in tables for batch in _joined(table))
    return to_batches(batches, source, chat)


def read_streamed(extent: Extent, source: Source, chat: bool) -> Iterator[Records]:
    with failures_explained():
        whole = _stream(source)
        shard = whole.shard(whole.num_shards, extent.file.shard).with_format("arrow")
        batches = (batch for table in shard.iter(ROWS) for batch in _joined(table))
        typing: Typing = "csv" if whole.info.builder_name == "csv" else "table"
        yield from to_batches(((batch, batch.nbytes) for batch in batches), source, chat, typing)


def read_iterable(_: Extent, source: Source, chat: bool) -> Iterator[Records]:
    streams = isinstance(source.rows, _datasets().IterableDataset)
    records = iter(source.rows.with_format(None) if streams else source.rows)
    return record_batches(records, source, chat)


def _joined(table: Any) -> Any:
    """Joining chunks copies them, which pays only for short rows."""
    return (table if table.nbytes > 16 << 20 else table.combine_chunks()).to_batches()
