"""From a path, folder, glob or URL to the data files that it names, in order."""

import functools
import json
import logging
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from pretok.config import FILE_TYPES, Source
from pretok.errors import ConfigError, PretokError, printable
from pretok.fs.folders import Folder, folder_at
from pretok.fs.network import explain, http_answer, may_pass, with_retries
from pretok.shards.manifest import MANIFEST, is_output
from pretok.sources.files import File
from pretok.sources.finding.listing import Entry, Listing, list_local, list_remote, type_of
from pretok.sources.finding.mixtures import (
    each_once,
    examples,
    mixes_splits,
    refuse_tables,
    refuse_twins,
    total_size,
)
from pretok.sources.finding.splits import KEYWORDS, kind_of, splits_of
from pretok.units import plural
from pretok.urls import Url, is_web, redact, redact_missing

log = logging.getLogger(__name__)
METADATA = re.compile(
    r"(?i)readme(\.\w+)?\.(md|txt|rst)|readme|licen[cs]e|_success|_(common_)?metadata|dataset_(infos?|dict)\.json"
)
LIKELY_METADATA = re.compile(
    r"(?i)(licen[cs]e|copying|notice)(\.(md|txt|rst))?|(state|_?metadata|croissant|manifest)\.json"
)
OUR_NAMES = re.compile(r"shard-\d{5,}\..+|manifest\.json|skipped\.jsonl|(dataset_\w+|state)\.json")
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
FOR_OUTPUTS = "\nTo read finished outputs, give the folder of each as a source of its own, and write to another."
TYPES_WITH = {
    "encoding": ("jsonl", "json", "text", "csv", "tsv"),
    "separator": ("text", "csv", "tsv"),
    "quoted": ("csv", "tsv"),
}


def find_files(source: Source, index: int) -> list[File]:
    assert source.path
    path, remote = redact(source.path), "://" in source.path
    try:
        listing = with_retries(lambda: list_remote(str(source.path))) if remote else list_local(source.path)
        chosen = listing.entries
        if listing.base is not None:
            chosen = list(_data_among(chosen, source))
            refuse = functools.partial(refuse_tables, listing.holds, chosen)
            with_retries(refuse) if remote else refuse()
        if not chosen:
            raise ConfigError(
                f"input: no data files in {path}; to read files of any name, set `type`"
                + FOR_OUTPUTS * any(entry.name.endswith(MANIFEST) for entry in listing.entries)
            )
        chosen = each_once(_of_split(listing, chosen, source))
        refuse_twins(chosen, source)
    except PretokError:
        raise
    except Exception as error:  # Each remote filesystem has errors of its own.
        if isinstance(error, FileNotFoundError) and not remote:
            may_be_dataset = HUB_NAME.fullmatch(path) and not type_of(path)[0]
            hint = f"; for a dataset on the Hub, use input.dataset={path}" if may_be_dataset else ""
            raise ConfigError(f"input: {redact_missing(error.filename)} does not exist{hint}") from None
        status = http_answer(error)[0]
        if isinstance(error, FileNotFoundError) and status in (0, 401, 403, 404) and not may_pass(error):
            raise ConfigError(f"input: {path} does not exist, or needs a login") from None
        raise PretokError(f"input: cannot list {path}: {explain(error, source.path)}") from None
    files = [make_file(entry, source, index) for entry in chosen]
    for key, types in TYPES_WITH.items():
        if getattr(source, key) is not None and not any(file.type in types for file in files):
            raise ConfigError(f"input: `{key}` is for {', '.join(types)}, but {path} is {files[0].type}")
    if is_web(files[0].url) and not files[0].size:
        log.warning(
            "%s does not tell its size, so a download that ends early may go unnoticed.", printable(files[0].name)
        )
    return files


def make_file(entry: Entry, source: Source, index: int) -> File:
    kind, compression = type_of(entry.name)
    if not (kind := source.type or kind):
        raise ConfigError(
            f"input: cannot tell the type of {entry.name}; set `type` to one of {', '.join(FILE_TYPES)}"
        )
    remote = "://" in entry.name
    from_start_only = compression or source.encoding or is_web(entry.url)  # A web server need not serve ranges.
    # A separator that overlaps itself cannot be found from the middle: in "aaa", either "aa" may be the one.
    mark = source.separator or ""
    findable = mark and (not mark.strip("\r\n") or not any(mark.endswith(mark[:n]) for n in range(1, len(mark))))
    divisible = {
        "parquet": True,
        "arrow": not remote,
        "jsonl": not from_start_only,
        "json": not from_start_only,
        "text": bool(findable) and not from_start_only,
    }.get(kind, False)
    return File(index, entry.name, entry.url, entry.size, entry.stamp, kind, compression, divisible)


def _natural(entry: Entry) -> tuple[Any, ...]:
    return list(map(_words_and_numbers, entry.name.split("/"))), entry.name


@functools.lru_cache(64)  # for the names of folders
def _words_and_numbers(name: str) -> list[Any]:
    return [int(word) if index % 2 else word for index, word in enumerate(re.split(r"([0-9]+)", name))]


def _data_among(entries: list[Entry], source: Source) -> Iterator[Entry]:
    """Of the files in a folder or glob, those that are data. Any other is named in the log."""
    ours = functools.cache(lambda folder: is_output(_folder(folder, source)))
    names = {entry.name for entry in entries}

    @functools.cache
    def saved_order(folder: str) -> list[str] | None:
        """The files of a `save_to_disk` folder."""
        if posixpath.join(folder, "state.json") not in names:
            return None
        try:
            listed = [
                each["filename"] for each in json.loads(_folder(folder, source).read("state.json"))["_data_files"]
            ]
        except ValueError, LookupError, TypeError:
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
        if METADATA.fullmatch(name) or (name == "state.json" and saved_order(folder)):
            continue
        is_data = (source.type or type_of(name)[0]) and not LIKELY_METADATA.fullmatch(name)
        if is_data and name in (saved_order(folder) or [name]):
            yield entry
        else:
            passed.append(entry.name)
    _warn("Not read, as they do not look like data (to read one, give its path and `type`)", passed)


def _folder(name: str, source: Source) -> Folder:
    """A folder within a source. Names have no login, so the source's is put back."""
    scheme, login, *_ = Url.parse(str(source.path))
    return folder_at(name.replace(scheme, scheme + login, 1) if login else name or ".")


def _warn(what: str, names: list[str]) -> None:
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        log.warning("%s: %s%s", what, printable(", ".join(names[:3])), more)


def _of_split(listing: Listing, entries: list[Entry], source: Source) -> list[Entry]:
    """The files of the source's split. Test data must not get into training unasked."""
    path, wanted = redact(str(source.path)), source.split and KEYWORDS.get(source.split.lower(), source.split)
    if wanted == "all":
        return entries

    def relative(name: str) -> str:
        return posixpath.basename(name) if listing.base is None else name[len(listing.base) :].lstrip("/")

    declared: dict[str, str] = {}
    for folder, name in (posixpath.split(entry.name) for entry in listing.entries):
        if name == "dataset_dict.json" and any(entry.name.startswith(folder) for entry in entries):
            saved = json.loads(_folder(folder, source).read(name)).get("splits", ())
            places = {posixpath.join(folder, split): KEYWORDS.get(split, split) for split in saved}
            if len(saved) > 1 and not wanted:
                raise ConfigError(
                    f"input: {folder} holds several splits; set `split`, or choose from {', '.join(places)}"
                )
            declared |= {relative(place): split for place, split in places.items()}
    shown = splits_of([relative(entry.name) for entry in entries], declared)
    if not wanted and not mixes_splits(entries, shown, source):
        return entries
    splits = {each.split for each in shown} - {""}
    if not splits and wanted == (kind_of(splits_of([path], {})[0].split) or "train"):
        return entries
    fitting = splits & {source.split} or {split for split in splits if kind_of(split) == (wanted or "train")}
    unclear = [entry for entry, (split, _) in zip(entries, shown, strict=True) if not split or "+" in split]
    main = [entry for entry, (split, _) in zip(entries, shown, strict=True) if split in {*fitting, "train"}]
    would_lose = unclear and (total_size(unclear) > total_size(main) or not any(each.is_paired for each in shown))
    if wanted and len(fitting) != 1:
        raise ConfigError(
            f"input: no names in {path} show the split {source.split!r}; they show "
            f"{examples(entries, shown) or 'none'}. To read every file, set `split` to `all`."
        )
    if would_lose:
        raise ConfigError(
            f"input: some names in {path} show a split: {examples(entries, shown)}. But `split` would leave out "
            f"{plural(len(unclear), 'file')} with no clear split, such as {unclear[0].name}.\n"
            "Set the source's `split` to `all` to read every file, or use globs that match only what you want."
        )
    if not wanted:
        raise ConfigError(
            f"input: the names in {path} show several splits: {examples(entries, shown)}\nSet the source's "
            f"`split` to one of them (input.split={min(fitting or splits)}), or to `all` to read every file."
        )
    _warn(f"Not read, as their names do not show that they are {wanted}", [entry.name for entry in unclear])
    return [entry for entry, each in zip(entries, shown, strict=True) if each.split in fitting]
