"""Encodes a sample of the input with the reference encoder, and looks for it in the shards."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from pretok.config import keys
from pretok.errors import PretokError, printable
from pretok.fs.folders import Folder
from pretok.jobs.planning import resolve_inputs, tokenizer_of
from pretok.shards.corpus import Corpus
from pretok.shards.manifest import Manifest
from pretok.sources.reading import read
from pretok.sources.tasks import plan_tasks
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
    sampled, itemsize = len(wanted), np.dtype(manifest.dtype).itemsize
    lengths = np.array([len(ids) // itemsize for ids in wanted])
    for chunk in (chunk for split in manifest.splits for chunk in Corpus(folder, manifest, split).chunks()):
        offsets = np.append(0, chunk.ends)
        for row in np.flatnonzero(np.isin(np.diff(offsets), lengths)).tolist():
            wanted.pop(chunk.ids[offsets[row] : offsets[row + 1]].tobytes(), None)
        if not wanted:
            break
    return sampled, [f"{place}: no shard holds this document's reference ids" for place in wanted.values()]


def _chat_encoder(manifest: Manifest, tokenizer: Tokenizer) -> ChatEncoder[Any]:
    recorded = manifest.tokenizer
    options = keys.chat((manifest.settings["chat"] or {}) | {"date": recorded.get("chat_date")}, "chat")
    assert options
    template = tokenizer.chat_template(options)
    if template and not template.identity().items() <= recorded.items():
        raise PretokError("the chat template is no longer the one that the output was made with")
    return tokenizer.chat_encoder(options, template, manifest.bos_id, manifest.eos_id)


def _reference_sample(manifest: Manifest) -> Iterator[tuple[str, list[int]]]:
    if any(file.type in ("dataset", "iterable") for each in manifest.inputs for file in each.files):
        raise PretokError("the input was a Python object, which --source cannot read again")
    try:
        sources, files, _ = resolve_inputs(
            keys.sources([each.source for each in manifest.inputs], "input"), manifest.inputs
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

    tasks = list(plan_tasks(files))
    most = SAMPLED_DOCUMENTS
    if manifest.cut_at_max_tokens:  # Only the first records are sure to be there.
        tasks, most = tasks[:1], min(manifest.counts["read"], SAMPLED_TASKS * most)
    for task in tasks[:: -(-len(tasks) // SAMPLED_TASKS) or 1]:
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
