"""Checks every file of an output against its manifest."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pretok.config import usable_cpus
from pretok.errors import PretokError
from pretok.fs.folders import Folder, checksum
from pretok.shards import formats, metadata
from pretok.shards.formats.base import Chunk
from pretok.shards.manifest import SPLITS, Manifest, Shard, Stored


def file_problems(folder: Folder, manifest: Manifest) -> Iterator[str]:
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    with ThreadPoolExecutor(min(usable_cpus(), 8)) as threads:  # Hashing and NumPy release the GIL.
        for found in threads.map(lambda shard: list(_shard_problems(folder, manifest, shard)), shards):
            yield from found
    for file in manifest.other_files:
        yield from _load(folder, file, {})
    listed = {file.path for file in manifest.files()}
    layout = formats.BY_NAME[manifest.format]
    for split in SPLITS:
        for name in sorted(folder.list(split)):
            looks_like_shard = formats.SHARD_FILE.fullmatch(name) or (
                layout.is_globbed and name.endswith(layout.suffix)
            )
            if looks_like_shard and f"{split}/{name}" not in listed:
                yield f"{split}/{name}: a stray file, which the manifest does not list"
    if not _counts_add_up(manifest):
        yield "manifest.json: its counts do not add up"


def _counts_add_up(manifest: Manifest) -> bool:
    counts, sources = manifest.counts, manifest.sources
    # An output without `trained_tokens` is from when conversations with nothing to train on were written.
    untrained = counts["untrained"] * ("trained_tokens" in counts)
    left_out = counts["empty"] + counts["bad"] + counts.get("filtered", 0) + untrained
    given = sum(each.documents + each.validation_documents for each in sources)
    held = sum(split.documents for split in manifest.splits.values())
    return (
        counts["read"] == counts["written"] + left_out
        and (given >= counts["written"] if any(each.epochs > 1 for each in sources) else given == counts["written"])
        and (held >= given if manifest.has_pieces else held == given)
    )


def _load(folder: Folder, file: Stored, contents: dict[str, Any]) -> Iterator[str]:
    """Put a file in `contents` if it is as the manifest says, and otherwise say what is wrong."""
    try:
        data = folder.map(file.path)
    except OSError as error:
        yield f"{file.path}: {'missing' if isinstance(error, FileNotFoundError) else error}"
        return
    if len(data) != file.bytes:
        yield f"{file.path}: {len(data)} bytes, where the manifest has {file.bytes}"
    elif checksum(data) != file.xxh3_64:
        yield f"{file.path}: its checksum differs from the manifest's"
    else:
        contents[file.path] = data


def _shard_problems(folder: Folder, manifest: Manifest, shard: Shard) -> Iterator[str]:
    contents: dict[str, Any] = {}
    for file in shard.files:
        yield from _load(folder, file, contents)
    if len(contents) < len(shard.files):
        return
    layout = formats.BY_NAME[manifest.format]
    try:
        chunks = layout.read(contents, shard, manifest)
    except PretokError as error:
        yield str(error)
        return
    yield from (f"{path}: its header or table is wrong" for path in layout.faults(contents, shard, manifest))
    if (
        manifest.has_metadata
        and metadata.parse(contents[shard.sidecars[-1].path]).metadata.num_rows != shard.documents
    ):
        yield f"{shard.sidecars[-1].path}: it does not have a row for each document"
    if fault := next(filter(None, (_chunk_fault(chunk, manifest) for chunk in chunks)), None):
        yield f"{shard.path}: {fault}"


def _chunk_fault(chunk: Chunk, manifest: Manifest) -> str | None:
    ids, offsets = chunk.ids, np.append(0, chunk.ends)
    if offsets[-1] != len(ids) or np.diff(offsets).min() < 1:
        return "its index does not rise to its end"
    if (largest := ids.view(f"u{ids.itemsize}").max()) >= manifest.tokenizer["vocab_size"]:
        return f"the id {largest} is beyond the vocabulary"
    for name, marker, places in (
        ("bos", manifest.bos_id, offsets[:-1]),
        ("eos", manifest.eos_id, offsets[1:] - 1),
    ):
        if marker is not None and not manifest.has_pieces and (ids[places] != marker).any():
            return f"a document lacks its {name}"
    if chunk.rows is not None:
        rows = np.append(0, chunk.rows)
        if (
            rows[-1] != len(chunk.ends)
            or np.diff(rows).min() < 1
            or np.diff(offsets[rows]).max() > (manifest.row_length or 0)
        ):
            return "its rows do not fit its documents"
    mask = chunk.mask(0, len(ids))
    return (
        "its loss mask does not fit its ids"
        if mask is not None and (len(mask) != len(ids) or mask.max() > 1)
        else None
    )
