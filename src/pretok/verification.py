"""`pretok verify`: every file against the manifest, and a sample of documents against the source."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from pretok import formats
from pretok.config import usable_cpus
from pretok.corpus import Corpus
from pretok.errors import PretokError
from pretok.formats.base import Chunk
from pretok.manifest import SHARD_FILE, SPLITS, Manifest, Shard, Stored
from pretok.storage import Folder, checksum

if TYPE_CHECKING:
    from pretok.tokenizer.api import Tokenizer

SAMPLED_TASKS, SAMPLED_DOCUMENTS = 16, 64  # of each such task


def problems(folder: Folder, manifest: Manifest) -> Iterator[str]:
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    with ThreadPoolExecutor(min(usable_cpus(), 8)) as threads:  # Hashing and NumPy release the GIL.
        for found in threads.map(lambda shard: list(_shard_problems(folder, manifest, shard)), shards):
            yield from found
    for file in manifest.other_files:
        yield from _load(folder, file, {})
    listed = {file.path for file in manifest.files()}
    suffix = formats.BY_NAME[manifest.format].suffix
    for split in SPLITS:
        for name in sorted(folder.list(split)):
            if f"{split}/{name}" not in listed and (name.endswith(suffix) or SHARD_FILE.fullmatch(name)):
                yield f"{split}/{name}: a stray file, which the manifest does not list"
    counts, written = manifest.counts, sum(split.documents for split in manifest.splits.values())
    if counts["written"] != written or counts["read"] != written + counts["empty"] + counts["bad"]:
        yield "manifest.json: its counts do not add up"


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
        yield from (f"{path}: its header or table is wrong" for path in layout.faults(contents, shard, manifest))
    except (ValueError, LookupError, OSError) as error:
        yield f"{shard.path}: not a {manifest.format} shard of {manifest.dtype} ({error})"
        return
    if (sum(len(chunk.ends) for chunk in chunks), sum(len(chunk.ids) for chunk in chunks)) != (
        shard.documents,
        shard.tokens,
    ):
        yield f"{shard.path}: its documents or tokens are not as many as the manifest says"
    elif fault := next(filter(None, (_chunk_fault(chunk, manifest) for chunk in chunks)), None):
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
        if marker is not None and (ids[places] != marker).any():
            return f"a document lacks its {name}"
    mask = chunk.mask(0, len(ids))
    return (
        "its loss mask does not fit its ids"
        if mask is not None and (len(mask) != len(ids) or mask.max() > 1)
        else None
    )


def tokenizer_of(manifest: Manifest) -> "Tokenizer":
    from pretok.tokenizer.loading import load_tokenizer

    recorded = manifest.tokenizer
    tokenizer = load_tokenizer(recorded["config"], recorded["slicing"]["max_run"])
    if tokenizer.identity()["vocabulary_sha256"] != recorded["vocabulary_sha256"]:
        raise PretokError(f"the vocabulary of {tokenizer.name} is no longer the one that the output was made with")
    return tokenizer


def source_problems(folder: Folder, manifest: Manifest) -> tuple[int, list[str]]:
    """Encode a sample of the input with the reference encoder. Returns its size, and what no shard holds."""
    wanted: dict[bytes, str] = {}
    for place, ids in _reference_sample(manifest):
        wanted[np.asarray(ids, manifest.dtype).tobytes()] = place
    sampled, itemsize = len(wanted), np.dtype(manifest.dtype).itemsize
    lengths = np.array([len(ids) // itemsize for ids in wanted])
    for chunk in (chunk for split in manifest.splits for chunk in Corpus(folder, manifest, split).chunks()):
        offsets = np.append(0, chunk.ends)
        for row in np.flatnonzero(np.isin(np.diff(offsets), lengths)).tolist():
            wanted.pop(chunk.ids[offsets[row] : offsets[row + 1]].tobytes(), None)
        if not wanted:
            break
    return sampled, [f"{place}: no shard holds this document's reference ids" for place in wanted.values()]


def _reference_sample(manifest: Manifest) -> Iterator[tuple[str, list[int]]]:
    from pretok import config as schema
    from pretok.pipeline.planning import resolve_inputs
    from pretok.sources.reading import read
    from pretok.sources.tasks import plan_tasks
    from pretok.tokenizer.chat import ChatEncoder

    if any(file.type in ("dataset", "iterable") for each in manifest.inputs for file in each.files):
        raise PretokError("the input was a Python object, which --source cannot read again")
    try:
        sources, files, _ = resolve_inputs(
            schema.sources([each.source for each in manifest.inputs], "input"), manifest.inputs
        )
    except PretokError as error:
        raise PretokError(
            f"{error}\n--source reads the input by the paths of the run, from its working directory."
        ) from None
    tokenizer, options = (
        tokenizer_of(manifest),
        manifest.settings["chat"] and schema.chat(manifest.settings["chat"], "chat"),
    )
    chat = ChatEncoder(tokenizer, options, manifest.bos_id, manifest.eos_id) if options else None
    before, after = ([] if marker is None else [marker] for marker in (manifest.bos_id, manifest.eos_id))

    def encode(value: Any) -> list[int]:
        if chat:
            return chat.encode_reference(value)
        return [*before, *tokenizer.encode_reference(str(value, "utf-8")).tolist(), *after] if len(value) else []

    tasks = list(plan_tasks(files))
    most = SAMPLED_DOCUMENTS
    if manifest.cut_at_max_tokens:  # Only the first records are sure to be there.
        tasks, most = tasks[:1], min(manifest.counts["read"], SAMPLED_TASKS * most)
    for task in tasks[:: -(-len(tasks) // SAMPLED_TASKS)]:
        records = (
            (
                f"{span.file.name}, {batch.unit} {place}" + (f" after byte {span.start}" if span.start else ""),
                value,
            )
            for span in task.spans
            for batch in read(span, sources[span.file.source], manifest.loss_mask)
            for place, value in zip(batch.places, batch.values, strict=False)
        )
        try:
            yield from ((place, ids) for place, value in itertools.islice(records, most) if (ids := encode(value)))
        except PretokError as error:
            raise PretokError(f"{task}: {error}") from None
