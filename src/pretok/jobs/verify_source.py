"""Encodes a sample of the input with the reference encoder, and looks for it in the shards."""

import bisect
import contextlib
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pretok.config import keys
from pretok.errors import PretokError, printable
from pretok.fs.folders import Folder
from pretok.jobs.planning import resolve_inputs, tokenizer_of
from pretok.shards.corpus import Corpus
from pretok.shards.formats.base import Chunk
from pretok.shards.manifest import Manifest
from pretok.sources.files import SHARD_TYPES, File
from pretok.sources.reading import read
from pretok.sources.tasks import Task, plan_tasks, task_queues
from pretok.tokenizer.api import Tokenizer
from pretok.tokenizer.backends import Unencodable
from pretok.tokenizer.chat.encoder import ChatEncoder

log = logging.getLogger(__name__)
SAMPLED_TASKS, SAMPLED_DOCUMENTS = 16, 64  # of each such task


def source_problems(folder: Folder, manifest: Manifest) -> tuple[int, list[str]]:
    """How many documents were sampled, and a problem for each that no shard holds."""
    wanted: dict[bytes, str] = {}
    for place, ids in _reference_sample(manifest):
        wanted[np.asarray(ids, manifest.dtype).tobytes()] = place
    missing = _missing(folder, manifest, wanted)
    if missing and manifest.row_length:
        missing = _missing_in_pieces(folder, manifest, sorted(missing))
    problems = [
        f"{place}: no shard holds this document's reference ids" for ids, place in wanted.items() if ids in missing
    ]
    return len(wanted), problems


def _chunks(folder: Folder, manifest: Manifest) -> Iterator[Chunk]:
    return (chunk for split in manifest.splits for chunk in Corpus(folder, manifest, split).chunks())


def _missing(folder: Folder, manifest: Manifest, documents: Iterable[bytes]) -> set[bytes]:
    missing = set(documents)
    lengths = np.array([len(ids) // np.dtype(manifest.dtype).itemsize for ids in missing])
    for chunk in itertools.takewhile(lambda _: missing, _chunks(folder, manifest)):
        offsets = np.append(0, chunk.ends)
        for row in np.flatnonzero(np.isin(np.diff(offsets), lengths)).tolist():
            missing.discard(chunk.ids[offsets[row] : offsets[row + 1]].tobytes())
    return missing


def _missing_in_pieces(folder: Folder, manifest: Manifest, documents: list[bytes]) -> set[bytes]:
    """The first piece of a document that was cut ends a row. Whole rows follow it, and then the rest."""
    step = (manifest.row_length or 0) * np.dtype(manifest.dtype).itemsize
    rests: dict[tuple[bytes, int], list[bytes]] = {}  # by document, and by the size of a possible first piece
    for chunk in _chunks(folder, manifest):
        offsets = np.append(0, chunk.ends)
        for row in np.asarray(chunk.rows).tolist():
            piece = chunk.ids[offsets[row - 1] : offsets[row]].tobytes()
            following = itertools.islice(documents, bisect.bisect_left(documents, piece), None)
            for ids in itertools.takewhile(lambda ids: ids.startswith(piece), following):  # noqa: B023
                rests[ids, len(piece)] = [ids[at : at + step] for at in range(len(piece), len(ids), step)]
    missing = _missing(folder, manifest, itertools.chain.from_iterable(rests.values()))
    return set(documents) - {ids for (ids, _), pieces in rests.items() if missing.isdisjoint(pieces)}


def _chat_encoder(manifest: Manifest, tokenizer: Tokenizer) -> ChatEncoder[Any]:
    recorded = manifest.tokenizer
    options = keys.chat((manifest.settings["chat"] or {}) | {"date": recorded.get("chat_date")}, "chat")
    assert options
    template = tokenizer.chat_template(options)
    if template and not template.identity().items() <= recorded.items():
        raise PretokError("the chat template is no longer the one that the output was made with")
    return tokenizer.chat_encoder(options, template, manifest.bos_id, manifest.eos_id)


def _sampled_tasks(manifest: Manifest, files: list[File]) -> Iterator[tuple[Task, int]]:
    """Each with how many of its first records to take."""
    if not manifest.cut_at_max_tokens:
        tasks = list(plan_tasks(files))
        yield from ((task, SAMPLED_DOCUMENTS) for task in tasks[:: -(-len(tasks) // SAMPLED_TASKS) or 1])
        return
    # Only each queue's first records are sure to be there.
    for queue, source in zip(task_queues(manifest, files), manifest.sources, strict=True):
        most = min(source.counts["read"], SAMPLED_TASKS * SAMPLED_DOCUMENTS // len(manifest.sources))
        yield from ((task, most) for task in itertools.islice(queue, 1))


def _reference_sample(manifest: Manifest) -> Iterator[tuple[str, list[int]]]:
    if any(file.type in ("dataset", "iterable") for each in manifest.inputs for file in each.files):
        raise PretokError("the input was a Python object, which --source cannot read again")
    outputs: dict[int, list[File]] = {
        n: [] for n, each in enumerate(manifest.inputs) if each.files[0].type in SHARD_TYPES
    }
    if len(outputs) == len(manifest.inputs) or {"converted_from", "packed_before"} <= manifest.settings.keys():
        raise PretokError("this was made from finished outputs; use --source on those")
    try:
        sources, files, _ = resolve_inputs(
            keys.sources([each.source for each in manifest.inputs], "input"), manifest.inputs, outputs
        )
    except PretokError as error:
        raise PretokError(
            f"{error}\n--source reads the input by the paths of the run, from its working directory."
        ) from None
    tokenizer = tokenizer_of(manifest)
    chat = _chat_encoder(manifest, tokenizer) if manifest.loss_mask else None
    before, after = ([] if marker is None else [marker] for marker in (manifest.bos_id, manifest.eos_id))

    def encode(value: Any) -> list[int]:
        if chat:
            return chat.encode_reference(value)
        ids = tokenizer.encode_reference(str(value, "utf-8"), manifest.settings.get("allowed_special") or ())
        return [*before, *ids.tolist(), *after] if len(value) else []

    for task, most in _sampled_tasks(manifest, files):
        records = (
            (
                f"{extent.file.name}, {batch.unit} {place}"
                + (f" after byte {extent.start}" if extent.start else ""),
                value,
            )
            for extent in task.extents
            for batch in read(extent, sources[extent.file.source], manifest.loss_mask, has_special_tokens=True)
            for place, value in zip(batch.places, batch.values, strict=False)
        )
        try:
            for place, value in itertools.islice(records, most):
                try:
                    with _without_stderr():
                        ids = encode(value)
                except Unencodable:
                    log.warning("%s could not be compared: the reference encoder fails on it.", printable(place))
                    continue
                if ids:
                    yield place, ids
        except PretokError as error:
            raise PretokError(f"{task}: {error}") from None


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """Rust writes a panic straight to the descriptor, before Python can catch it."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
