"""`--append`: a job for the files that a finished output does not hold yet, and the manifest of both."""

import dataclasses
import logging
import re

from msgspec.structs import replace

from pretok.config import Source
from pretok.config.sections import shaping_keys
from pretok.errors import ConfigError
from pretok.executors.scheduler import Scheduler
from pretok.fs.folders import Folder, checksum
from pretok.pipeline.job import Job
from pretok.pipeline.output import changes, ownership, replacing
from pretok.shards.corpus import check_sizes
from pretok.shards.manifest import (
    MANIFEST,
    SKIPPED,
    Append,
    Input,
    Manifest,
    SourceCounts,
    Split,
    Stored,
    read_manifest,
    summed,
)
from pretok.sources.files import File
from pretok.units import plural

log = logging.getLogger(__name__)
ELSEWHERE = "tokenize the new files into another output, and give both outputs as the sources of a third"


def _unpinned(name: str) -> str:
    """A file on the Hub is the same one at a later commit."""
    return re.sub(r"^(hf://[^@]+)@[0-9a-f]{40}/", r"\1/", name)


def addition(job: Job, files: list[File], scheduler: Scheduler) -> tuple[Manifest, Job, list[File]]:
    """The old manifest, with its inputs in the config's order; the job that adds to it; and the new files."""
    old = replacing.begun_swap(job.output)  # Only a dry run finds one.
    manifest = old.manifest if old else read_manifest(job.output)
    if not old:
        check_sizes(job.output, manifest.files())
    if manifest.loss_mask and "trained_tokens" not in manifest.counts:
        raise ConfigError(
            f"--append: an older pretok counted the conversations of {job.output} differently; {ELSEWHERE}"
        )
    changes.check_settings(job, replace(manifest, settings=manifest.settings | {"converted_from": None}))
    inputs, labels = _matched(job, manifest)
    manifest = replace(manifest, inputs=inputs)
    known = {(index, file.name) for index, each in enumerate(inputs) for file in each.files}
    has_own_labels = job.plan.settings.get("metadata") == job.labels
    scheduler.executor.start(job := dataclasses.replace(job, labels=labels))
    changes.check_input(job, manifest, [file for file in files if (file.source, file.name) in known], scheduler)
    for each, now in zip(inputs, job.plan.inputs, strict=True):  # A touched file need not be read a second time.
        stamps = {file.name: file.stamp for file in now.files}
        each.files = [replace(file, stamp=stamps[file.name]) for file in each.files]
    files = [file for file in files if (file.source, file.name) not in known]
    added = [
        replace(each, files=[file for file in each.files if (index, file.name) not in known])
        for index, each in enumerate(job.plan.inputs)
    ]
    base = checksum(job.output.read(MANIFEST))
    begun = ownership.read_plan(job.output, replacing.STAGED_PLAN)
    if files and begun and not old and begun.settings.get("appended_to") != base:
        raise ConfigError(f"{job.output}/{replacing.STAGING} holds an unfinished --overwrite; finish or delete it")
    if files:
        order = (
            ", in shards that are shuffled among themselves and not with the old ones" if job.config.shuffle else ""
        )
        log.log(
            logging.WARNING if order else logging.INFO, "Appending %s%s.", plural(len(files), "new file"), order
        )
    plan = replace(job.plan, inputs=added, settings=job.plan.settings | {"appended_to": base})
    if has_own_labels:
        plan.settings["metadata"] = [label for label, each in zip(labels, added, strict=True) if each.files]
    first_shards = {name: len(split.shards) for name, split in manifest.splits.items()}
    return manifest, dataclasses.replace(replacing.staged(job), plan=plan, first_shards=first_shards), files


def _matched(job: Job, old: Manifest) -> tuple[list[Input], list[str]]:
    """For each source of the config, the files that the output has of it, and its label there."""
    inputs, labels, first = [replace(each, files=[]) for each in job.plan.inputs], list(job.labels), 0
    names = [{_unpinned(file.name): file.name for file in each.files} for each in job.plan.inputs]
    for number, each in enumerate(old.inputs):
        wanted = [_unpinned(file.name) for file in each.files]
        places = [index for index in range(first, len(inputs)) if not names[index].keys().isdisjoint(wanted)]
        differences = {
            index: [
                key
                for key in (*shaping_keys(Source), "split")
                if each.source.get(key) != inputs[index].source.get(key)
            ]
            for index in places
        }
        index = min(places, key=lambda index: len(differences[index]), default=None)
        if gone := [name for name in wanted if index is None or name not in names[index]]:
            raise ConfigError(
                f"--append: {job.output} holds {gone[0]}, which is gone, or has another path or source\n"
                f"The input must still have all the old files, and the old sources in their order. Or {ELSEWHERE}."
            )
        assert index is not None
        for key in differences[index]:
            was, now = each.source.get(key), inputs[index].source.get(key)
            raise changes.other_input(job, f"the {key} of {labels[index]} was {was!r} and is {now!r}")
        inputs[index].files = [replace(file, name=names[index][_unpinned(file.name)]) for file in each.files]
        labels[index] = old.sources[number].label if len(old.sources) == len(old.inputs) else labels[index]
        first = index + 1
    return inputs, labels


def merge(job: Job, folder: Folder, old: Manifest, new: Manifest) -> None:
    """Make the manifest of the new shards that of the old and the new."""
    number, before = len(old.appends) + 1, {name: len(split.shards) for name, split in old.splits.items()}
    new.appends = [*old.appends, Append(before, old.text_digest)]
    new.inputs = [
        replace(now, files=was.files + [replace(file, append=number) for file in now.files])
        for was, now in zip(old.inputs, new.inputs, strict=True)
    ]
    for name, was in old.splits.items():
        now = new.splits.get(name) or Split(0, 0, [])
        new.splits[name] = Split(was.documents + now.documents, was.tokens + now.tokens, was.shards + now.shards)
    earlier = {each.label: each for each in old.sources}
    sources = [_added(earlier.pop(each.label, None), each) for each in new.sources]
    new.sources, new.counts = [*earlier.values(), *sources], summed([new.counts, old.counts])
    new.settings = {key: value for key, value in new.settings.items() if key != "appended_to"}
    if old.has_metadata:
        new.settings["metadata"] = list(dict.fromkeys(old.settings["metadata"] + new.settings["metadata"]))
    if old.settings.get("packed_before"):
        new.settings["packed_before"] = True
    if old.counts["bad"]:
        skipped = folder.read(SKIPPED) + (job.output.read(SKIPPED) if new.other_files else b"")
        new.other_files = [Stored.of(SKIPPED, job.output.write(SKIPPED, skipped))]


def _added(old: SourceCounts | None, new: SourceCounts) -> SourceCounts:
    if not old:
        return new
    sizes = ("documents", "tokens", "validation_documents", "validation_tokens")
    totals = {name: getattr(old, name) + getattr(new, name) for name in sizes}
    return replace(new, counts=summed([new.counts, old.counts]), **totals)
