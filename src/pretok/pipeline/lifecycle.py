"""A job from start to finish: claim the output, resume what holds, drive, and commit."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator

import msgspec

from pretok.errors import ConfigError, PretokError, Resumable, printable
from pretok.executors.scheduler import Executor, Scheduler
from pretok.fs import locks
from pretok.fs.folders import PRIVATE, Folder, RemoteFolder
from pretok.pipeline.counting.ledger import Ledger, NothingToWrite
from pretok.pipeline.driver import drive
from pretok.pipeline.encode import MOST_THREADS
from pretok.pipeline.job import Job
from pretok.pipeline.output import appending, changes, ownership, replacing, resume
from pretok.pipeline.output.checks import check_places
from pretok.pipeline.progress import Progress
from pretok.pipeline.trial import try_each_source
from pretok.pipeline.work import names
from pretok.pipeline.writing.assemble import EarlierShards
from pretok.pipeline.writing.sidecars import make_alike
from pretok.shards import formats, metadata
from pretok.shards.corpus import check_sizes
from pretok.shards.manifest import MANIFEST, PLAN, Manifest, Plan, Stored, from_json, read_manifest, to_json
from pretok.sources.files import File
from pretok.sources.tasks import plan_tasks, task_queues

log = logging.getLogger(__name__)


def execute(job: Job, files: list[File], executor: Executor, overwrite: bool) -> tuple[Manifest, bool]:
    """The manifest, and whether there was anything to do."""
    output, scheduler = job.output, Scheduler(executor)
    with _explaining_failures(output):
        if not _is_finished(job, overwrite):
            check_places(job, files)
        elif not any(map(os.path.exists, (job.work.url, str(output.scratch)))):
            # It may be read-only, so it is not locked.
            return _check_finished(job, files, scheduler), False
        with ownership.opened(output, job.work):
            swapped = replacing.finish_swap(job)
            if _is_finished(job, overwrite):  # A run died while tidying up, or has only just ended.
                manifest = _check_finished(job, files, scheduler)
                ownership.remove_traces(output, job.work)
                output.remove(replacing.STAGING)
                return manifest, swapped
            if replacing.is_replacing(job, overwrite):
                new = replacing.staged(job)
                with ownership.opened(new.output, new.work, lock=False):
                    replacing.begin_swap(job, manifest := _write(new, files, scheduler, overwrite))
                replacing.finish_swap(job)
            else:
                output.write(MANIFEST, to_json(manifest := _write(job, files, scheduler, overwrite)))
                ownership.remove_traces(output, job.work)
            return manifest, True


def append(job: Job, files: list[File], executor: Executor) -> tuple[Manifest, bool]:
    """Like `execute`, for the files that a finished output does not hold yet."""
    scheduler = Scheduler(executor)
    with _explaining_failures(job.output):
        check_places(job, files)
        with ownership.opened(job.output, job.work):
            swapped = replacing.finish_swap(job)
            old, new, files = appending.addition(job, files, scheduler)
            if not files:
                ownership.remove_traces(job.output, job.work)
                job.output.remove(replacing.STAGING)
                return old, swapped
            with ownership.opened(new.output, new.work, lock=False):
                manifest = _write(new, files, scheduler, afresh=False, base=(job.output, old))
                replacing.begin_adding(job, old, manifest)
            replacing.finish_swap(job)
            return manifest, True


def rehearse_append(job: Job, files: list[File], executor: Executor) -> tuple[Job, list[File]]:
    """Make the checks of `append`, writing nothing. Returns the job for the new files, and those."""
    scheduler = Scheduler(executor)
    with _explaining_failures(job.output):
        check_places(job, files)
        locks.check_is_free(ownership.lock_file(job.output))
        _, new, files = appending.addition(job, files, scheduler)
        _check_start(new, files, scheduler, afresh=False)
        return new, files


def rehearse(job: Job, files: list[File], executor: Executor, overwrite: bool) -> None:
    """Make the checks of `execute`, writing nothing."""
    scheduler = Scheduler(executor)
    with _explaining_failures(job.output):
        if _is_finished(job, overwrite):
            _check_finished(job, files, scheduler)
            return
        check_places(job, files)
        locks.check_is_free(ownership.lock_file(job.output))
        if not overwrite and (swap := replacing.begun_swap(job.output)):
            executor.start(job)
            changes.check_finished(job, swap.manifest, files, scheduler)
        else:
            target = replacing.staged(job) if replacing.is_replacing(job, overwrite) else job
            _check_start(target, files, scheduler, overwrite)


@contextlib.contextmanager
def _explaining_failures(output: Folder) -> Iterator[None]:
    try:
        yield
    except locks.Locked:
        raise PretokError(f"another run is writing to {output}") from None
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise Resumable(f"cannot write {output}: {error.strerror or error}{place}; running again resumes") from None
    except MemoryError:
        raise Resumable("out of memory; use fewer workers, and run again to resume") from None


def _is_finished(job: Job, overwrite: bool) -> bool:
    """Whether the output has a manifest that this run will not replace."""
    if overwrite or job.output.size(MANIFEST) is None:
        return False
    return not (replacing.is_replacing(job, overwrite) or replacing.begun_swap(job.output))


def _check_finished(job: Job, files: list[File], scheduler: Scheduler) -> Manifest:
    scheduler.executor.start(job)
    changes.check_finished(job, manifest := read_manifest(job.output), files, scheduler)
    try:
        check_sizes(job.output, manifest.files())
    except PretokError as error:
        raise PretokError(f"{error}\nPut the file back, or make the output again with --overwrite.") from None
    if job.output.size(replacing.STAGED_PLAN) is not None:
        folder = printable(f"{job.output}/{replacing.STAGING}")
        log.warning(
            "%s holds an unfinished --append, or --overwrite with another config. You may delete it.", folder
        )
    return manifest


def _check_start(job: Job, files: list[File], scheduler: Scheduler, afresh: bool) -> resume.Earlier | None:
    scheduler.executor.start(job)
    earlier = None if afresh else resume.find_earlier(job, files, scheduler)
    # Otherwise the first task shows a mistake just as soon, and nothing is at stake.
    if afresh or len(job.plan.inputs) > 1 or job.config.on_error == "skip":
        try_each_source(job, files)
    return earlier


def _write(
    job: Job, files: list[File], scheduler: Scheduler, afresh: bool, base: tuple[Folder, Manifest] | None = None
) -> Manifest:
    """Write all but the manifest. `base` is the output that the job adds to."""
    if scheduler.executor.is_local:
        job.work.keep_parts_nearby()
    earlier = _check_start(job, files, scheduler, afresh)
    if earlier and not earlier.is_lost:
        resume.take_over(job, files, scheduler, earlier)
    else:
        _claim(job, afresh)
    shards = earlier.shards if earlier else {}
    try:
        with contextlib.ExitStack() as logs:
            manifest = _make(job, files, scheduler, ledger := Ledger(job, scheduler, logs), shards)
        _complete(job, manifest, scheduler, base)
    except PretokError as error:
        has_work = not isinstance(error, NothingToWrite) and (earlier or ledger.counts()["written"])
        if has_work or any(each.unchecked for each in shards.values()):
            raise (
                error if isinstance(error, ConfigError) else Resumable(f"{error}\nRunning again resumes.")
            ) from None
        # Where nothing is worth resuming, the mended config should not need --overwrite.
        scheduler.abandon()
        ownership.remove_files(job.output, ownership.recognised_files(job.output))
        ownership.remove_traces(job.output, job.work)
        raise
    if earlier:  # It may have got further, on input that has been mended since.
        stale = set(ownership.recognised_files(job.output)) - {file.path for file in manifest.files()}
        ownership.remove_files(job.output, stale)
    return manifest


def _claim(job: Job, afresh: bool) -> None:
    """Make the output this job's, with an empty work folder."""
    output, work, plan = job.output, job.work, to_json(job.plan)
    if not afresh and output.size(PLAN) is not None:
        log.warning("The work so far is in another work_dir, or lost. Without it, encoding starts again.")
    work.keep_only()
    if afresh:
        ownership.remove_files(output, ownership.recognised_files(output))
    if isinstance(output, RemoteFolder) and not afresh:
        if (winner := from_json(output.claim(PLAN, plan), Plan)) != job.plan:
            changes.check_settings(job, winner)
            raise ConfigError(f"{output} was begun with other input\n{changes.ways_out(job)}")
    else:
        output.write(PLAN, plan)
    if work.url != output.path(PRIVATE):
        work.write(names.PLAN, plan)


def _make(
    job: Job, files: list[File], scheduler: Scheduler, ledger: Ledger, earlier: dict[str, EarlierShards]
) -> Manifest:
    _warn_of_idle_workers(job, files, scheduler.executor)
    with contextlib.closing(Progress(sum(file.size for file in files), job.config.max_tokens)) as progress:
        scheduler.tick = progress.show
        made = drive(job, task_queues(job.plan, files), scheduler, progress, ledger, earlier)
    manifest = Manifest(
        **msgspec.structs.asdict(job.plan),
        versions=job.versions(),
        counts=ledger.counts(),
        text_digest=ledger.digest,
        cut_at_max_tokens=any(account.is_cut for account in ledger.accounts),
        splits=made,
        other_files=ledger.logs,
        sources=[account.result() for account in ledger.accounts],
    )
    job.amend(manifest, ledger.files_read)
    return manifest


def _complete(job: Job, manifest: Manifest, scheduler: Scheduler, base: tuple[Folder, Manifest] | None) -> None:
    """Write what depends on all the shards."""
    if manifest.has_metadata:
        make_alike(job, scheduler, manifest.splits, metadata.last_schemas(*base) if base else [])
    if base:
        appending.merge(job, *base, manifest)
    for name, data in formats.BY_NAME[job.plan.format].other_files(manifest.splits).items():
        manifest.other_files.append(Stored.of(name, job.output.write(name, data)))


def _warn_of_idle_workers(job: Job, files: list[File], executor: Executor) -> None:
    whole = [file for file in files if file.compression or (not file.divisible and file.size > 64 << 20)]
    tasks = len(list(itertools.islice(plan_tasks(files), executor.workers))) if whole else executor.workers
    if (busy := tasks * (MOST_THREADS + 1 if executor.is_local and job.uses_threads else 1)) < executor.workers:
        name = printable(max(whole, key=lambda file: file.size).name)
        message = "%s can only be read from its start, so the input can keep only %d of %d workers busy."
        log.info(message, name, busy, executor.workers)
