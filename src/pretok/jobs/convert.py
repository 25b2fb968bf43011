"""`pretok convert`: a job whose input is an output's shards, and whose encode step only changes bos and eos."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pretok.config import Config
from pretok.config.sections import section
from pretok.documents import Texts, steps
from pretok.errors import ConfigError, suggest
from pretok.fs.folders import Folder, checksum, folder_at
from pretok.jobs.planning import make_plan
from pretok.jobs.run import as_dict, executor_for
from pretok.logs import logging_to_stderr
from pretok.pipeline.job import EncodedRecords, Job
from pretok.pipeline.lifecycle import execute
from pretok.pipeline.output import ownership
from pretok.pipeline.work.receipts import Fate
from pretok.shards import formats
from pretok.shards.corpus import check_sizes
from pretok.shards.manifest import MANIFEST, SKIPPED, Manifest, Stored, read_manifest
from pretok.sources.files import BadFile, Extent, File, Records

KEYS = (
    "format",
    "shard_tokens",
    "bos",
    "eos",
    "shuffle",
    "seed",
    "pack",
    "attention_mask",
    "workers",
    "ray",
    "work_dir",
)
BATCH_TOKENS = 1 << 18


@dataclass
class ConvertJob(Job):
    origin: Folder
    manifest: Manifest

    def read(self, extent: Extent) -> Iterator[Records]:
        split = list(self.manifest.splits)[extent.file.source]
        shard = self.manifest.splits[split].shards[extent.file.shard]
        contents = {file.path: self.origin.map(file.path) for file in shard.files}
        for file in shard.files:
            if checksum(contents[file.path]) != file.xxh3_64:
                raise BadFile(f"{file.path} does not match its checksum")
        for chunk in formats.BY_NAME[self.manifest.format].read(contents, shard, self.manifest):
            documents = chunk.documents()
            for first, last in steps(documents.offsets, BATCH_TOKENS):
                some = documents[first:last]
                yield ShardRecords(
                    some, range(first + 1, last + 1), last, extent.size * len(some.ids) / shard.tokens, split=split
                )

    def encode(self, batch: Records) -> EncodedRecords:
        assert isinstance(batch, ShardRecords)
        documents, old, new = batch.values, self.manifest, self.plan
        if (old.bos_id, old.eos_id) != (new.bos_id, new.eos_id):
            starts, stops = (
                documents.offsets[:-1] + (old.bos_id is not None),
                documents.offsets[1:] - (old.eos_id is not None),
            )
            documents = documents.between(starts, stops).marked(new.bos_id, new.eos_id)
        fates = np.full(len(documents), Fate[batch.split.upper()], np.uint16)
        return EncodedRecords({batch.split: documents.astype(new.dtype)}, fates, np.zeros(len(fates), np.uint32))

    def amend(self, manifest: Manifest, files_read: int) -> None:
        """The counts and the libraries' versions are those of the run that read the text."""
        for name in ("versions", "counts", "text_digest", "cut_at_max_tokens"):
            setattr(manifest, name, getattr(self.manifest, name))
        if manifest.counts["bad"]:
            manifest.other_files.insert(
                0, Stored.of(SKIPPED, self.output.write(SKIPPED, self.origin.read(SKIPPED)))
            )


@dataclass
class ShardRecords(Records):
    split: str = ""

    def content(self) -> Texts:
        return Texts(self.values.ids.view(np.uint8), self.values.offsets * self.values.ids.itemsize)


def convert(
    folder: str | os.PathLike[str],
    new: str | os.PathLike[str],
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Write an output again with another format or shard size, or shuffled, and return the new manifest."""
    with logging_to_stderr(quiet):
        return as_dict(convert_checked(folder, new, settings, overwrite)[0])


def convert_checked(folder: Any, new: Any, settings: Mapping[str, Any], overwrite: bool) -> tuple[Manifest, bool]:
    for key in settings:
        if key not in KEYS:
            raise ConfigError(f"convert cannot set {key!r}; {suggest(key, KEYS)}")
    origin = folder_at(folder)
    old = read_manifest(origin)
    check_sizes(origin, old.files())
    kept = {key: old.settings[key] for key in ("shard_tokens", "bos", "eos", "chat")} | {"format": old.format}
    config = section(Config, {**kept, **settings, "output": new}, "")
    plan = make_plan(config, old.tokenizer)
    if old.loss_mask and (plan.bos_id, plan.eos_id) != (old.bos_id, old.eos_id):
        raise ConfigError("convert cannot change the bos or eos of chat")
    plan.inputs = old.inputs
    plan.settings |= {
        key: old.settings.get(key)
        for key in ("allowed_special", "validation", "max_tokens", *(() if config.shuffle else ("shuffle", "seed")))
    }
    plan.settings["converted_from"] = checksum("".join(file.xxh3_64 for file in old.files()).encode())
    output, work = ownership.folders(config)
    if output.size(MANIFEST) and output.read(MANIFEST) == origin.read(MANIFEST):  # Names may differ by a link.
        raise ConfigError("convert needs a new folder: it cannot replace the one that it reads, or a copy of it")
    ownership.check_is_ours(output)
    files = [
        File(
            index,
            f"{origin}/{shard.path}",
            origin.path(shard.path),
            shard.bytes,
            shard.xxh3_64,
            "shard",
            shard=number,
        )
        for index, split in enumerate(old.splits.values())
        for number, shard in enumerate(split.shards)
    ]
    job = ConvertJob(dataclasses.replace(config, on_error="skip"), plan, output, work, origin, old)
    with executor_for(config) as executor:
        return execute(job, files, executor, overwrite)
