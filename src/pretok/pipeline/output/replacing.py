"""`--overwrite` and `--append` write new shards in a folder within the output, and move them in at the end."""

import contextlib
import dataclasses
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from pretok.errors import PretokError
from pretok.fs.folders import PRIVATE, Folder
from pretok.pipeline.job import Job
from pretok.pipeline.output import changes, ownership
from pretok.shards.corpus import check_sizes
from pretok.shards.manifest import MANIFEST, PLAN, SPLITS, Manifest, Plan, from_json, is_output, to_json

STAGING = f"{PRIVATE}-new"
STAGED_PLAN, SWAP = f"{STAGING}/{PLAN}", f"{STAGING}/swap.json"
MOVES_AT_ONCE = 16  # In an object store, each is a copy.


class Swap(Struct):
    """Once this is written the new output has won, and any later run can finish putting it in place."""

    manifest: Manifest
    old_files: list[str]
    added: list[str] | None = None  # with --append: the only files to move


def staged(job: Job) -> Job:
    """The same job, writing to the staging folder."""
    output, work = ownership.folders(dataclasses.replace(job.config, output=job.output.path(STAGING)))
    return dataclasses.replace(job, output=output, work=work)


def staged_plan(output: Folder, plan: Plan) -> Plan | None:
    """The plan of an unfinished --overwrite, if it has the same settings."""
    with contextlib.suppress(PretokError):  # Only another --overwrite can help a damaged one.
        if (found := ownership.read_plan(output, STAGED_PLAN)) and not changes.in_settings(found, plan):
            return found
    return None


def is_replacing(job: Job, overwrite: bool) -> bool:
    """Without --overwrite, only the config that began a replacement goes on with it."""
    if overwrite:
        return is_output(job.output) or bool(job.output.list(STAGING))
    begun = staged_plan(job.output, job.plan)
    return begun is not None and [each.source for each in begun.inputs] == [each.source for each in job.plan.inputs]


def begin_adding(job: Job, old: Manifest, manifest: Manifest) -> None:
    known = {(file.path, file.xxh3_64) for file in old.files()}
    added = [file for file in manifest.files() if (file.path, file.xxh3_64) not in known]
    check_sizes(staged(job).output, added)
    job.output.write(SWAP, to_json(Swap(manifest, [], [file.path for file in added])))


def begin_swap(job: Job, manifest: Manifest) -> None:
    check_sizes(staged(job).output, manifest.files())
    job.output.write(SWAP, to_json(Swap(manifest, ownership.written_files(job.output))))


def begun_swap(output: Folder) -> Swap | None:
    return None if output.size(SWAP) is None else from_json(output.read(SWAP), Swap)


def finish_swap(job: Job) -> bool:
    """Finish the swap that has begun, if any. Each step may be repeated, and no manifest ever describes a mix."""
    output, new = job.output, staged(job)
    if not (swap := begun_swap(output)):
        return False
    if (names := swap.added) is None:
        names = [file.path for file in swap.manifest.files()]
        output.write(PLAN, to_json(swap.manifest))  # Until it has a manifest again, the folder is unfinished.
        output.remove(MANIFEST)
        output.sync("", *SPLITS)
        ownership.remove_files(output, set(swap.old_files) - set(names))
    others = {file.path for file in swap.manifest.other_files}  # They list shards, so they follow them.
    with ThreadPoolExecutor(MOVES_AT_ONCE) as threads:
        for some in (set(names) - others, set(names) & others):
            list(threads.map(lambda name: output.move(f"{STAGING}/{name}", name), sorted(some)))
    output.sync("", *SPLITS)
    output.write(MANIFEST, to_json(swap.manifest))
    ownership.remove_files(new.output, {*ownership.recognised_files(new.output), *others})
    ownership.remove_traces(new.output, new.work)
    ownership.remove_traces(output, job.work)
    output.remove(SWAP)
    output.remove(STAGING)
    return True
