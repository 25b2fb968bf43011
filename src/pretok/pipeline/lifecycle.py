"""A job from start to finish: claim the output, resume what holds, drive, and commit."""

import contextlib
import itertools
import logging
import os

import msgspec

from pretok import formats
from pretok.errors import ConfigError, PretokError, printable
from pretok.manifest import (
    MANIFEST,
    PLAN,
    SPLITS,
    Manifest,
    Plan,
    Shard,
    Stored,
    from_json,
    read_manifest,
    to_json,
)
from pretok.pipeline import output as outputs
from pretok.pipeline import resume
from pretok.pipeline.assembly import finished_shards
from pretok.pipeline.driver import drive
from pretok.pipeline.job import Job
from pretok.pipeline.ledger import Ledger, NothingToWrite
from pretok.pipeline.progress import Progress
from pretok.pipeline.scheduler import Executor, Scheduler
from pretok.sources.files import File
from pretok.sources.tasks import plan_tasks
from pretok.storage import PRIVATE, RemoteFolder
from pretok.units import plural

log = logging.getLogger(__name__)
WORK_PLAN = os.path.basename(PLAN)


def execute(job: Job, files: list[File], executor: Executor, overwrite: bool) -> tuple[Manifest, bool]:
    """The manifest, and whether there was anything to do."""
    output, work, scheduler = job.output, job.work, Scheduler(executor)
    was_there = os.path.exists(output.url)

    def is_finished() -> bool:
        return not overwrite and output.size(MANIFEST) is not None

    try:
        # A finished output is not locked, as it may be read-only, unless a run died while tidying up.
        untouched = is_finished() and not os.path.exists(work.url)
        with contextlib.nullcontext() if untouched else outputs.locked(output, work):
            executor.start(job)
            if is_finished():
                resume.check_finished(job, manifest := read_manifest(output), files, scheduler)
                if not untouched:
                    outputs.remove_traces(output, work)
                return manifest, False
            with contextlib.ExitStack() as logs:
                ledger, earlier = Ledger(job, logs), _claim(job, overwrite)
                try:
                    manifest = _make(job, files, scheduler, ledger, earlier)
                except PretokError as error:
                    # Where nothing is worth resuming, the mended config should not need --overwrite.
                    if isinstance(error, NothingToWrite) or not (earlier or ledger.fates):
                        scheduler.abandon()
                        outputs.remove_files(output, outputs.recognised_files(output))
                        outputs.remove_traces(output, work)
                        if not was_there:
                            output.remove("")
                    raise
            output.write(MANIFEST, to_json(manifest))
            outputs.remove_traces(output, work)
            return manifest, True
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise PretokError(
            f"cannot write {output}: {error.strerror or error}{place}; running again resumes"
        ) from None
    except MemoryError:
        raise PretokError("out of memory; use fewer workers, and run again to resume") from None


def _claim(job: Job, overwrite: bool) -> Plan | None:
    """Make the output this job's. Returns the plan that the work folder was filled under, if it holds."""
    output, work, plan = job.output, job.work, to_json(job.plan)
    claimed = None if overwrite else outputs.read_plan(output, PLAN)
    if claimed:
        resume.check_settings(job, claimed)
        if outputs.read_plan(work, WORK_PLAN) == claimed:
            return claimed
        if claimed.inputs != job.plan.inputs:
            raise ConfigError(f"{output} was begun with other input, in another work_dir\n{resume.WAYS_OUT}")
        log.warning("The work so far is in another work_dir, or lost. Without it, encoding starts again.")
    doomed = [MANIFEST, *outputs.written_files(output)] if overwrite else []
    outputs.clear_work(work)
    if isinstance(output, RemoteFolder) and not overwrite:
        if (winner := from_json(output.claim(PLAN, plan), Plan)) != job.plan:
            resume.check_settings(job, winner)
            raise ConfigError(f"{output} was begun with other input\n{resume.WAYS_OUT}")
    else:
        output.write(PLAN, plan)
    outputs.remove_files(output, doomed)
    if work.url != output.path(PRIVATE):
        work.write(WORK_PLAN, plan)
    return claimed


def _make(job: Job, files: list[File], scheduler: Scheduler, ledger: Ledger, earlier: Plan | None) -> Manifest:
    output, splits = job.output, SPLITS[: 2 if job.plan.settings["validation"] else 1]
    finished: dict[str, list[Shard]] = {split: finished_shards(job, split) for split in splits}
    if earlier:
        resume.check_inputs(job, earlier, files, finished, scheduler)
        if earlier != job.plan:
            output.write(PLAN, to_json(job.plan))
            job.work.write(WORK_PLAN, to_json(job.plan))
        log.info("Resuming after %s.", plural(sum(map(len, finished.values())), "finished shard"))
        resume.drop_damaged_parts(job, files, finished, scheduler)
    _warn_of_idle_workers(files, scheduler.executor.workers)

    with contextlib.closing(Progress(sum(file.size for file in files))) as progress:
        scheduler.tick = progress.show
        made = drive(job, plan_tasks(files), scheduler, progress, ledger, finished)
    extras = formats.BY_NAME[job.plan.format].other_files(made)
    manifest = Manifest(
        **msgspec.structs.asdict(job.plan),
        versions=job.versions(),
        counts=ledger.counts(),
        text_digest=ledger.digest,
        cut_at_max_tokens=ledger.is_cut,
        splits=made,
        other_files=[
            *ledger.logs,
            *(Stored.of(name, output.write(name, data)) for name, data in extras.items()),
        ],
    )
    job.amend(manifest, ledger.files_read)
    if earlier:  # It may have got further, on input that has been mended since.
        outputs.remove_files(
            output, set(outputs.recognised_files(output)) - {file.path for file in manifest.files()}
        )
    return manifest


def _warn_of_idle_workers(files: list[File], workers: int) -> None:
    whole = [file for file in files if file.compression or (not file.divisible and file.size > 64 << 20)]
    if whole and (tasks := len(list(itertools.islice(plan_tasks(files), workers)))) < workers:
        name = printable(max(whole, key=lambda file: file.size).name)
        log.info(
            "%s can only be read from its start, by one worker: %d of %d workers have input.",
            name,
            tasks,
            workers,
        )
