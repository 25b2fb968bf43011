"""Going on from an unfinished run: find what still holds of its work, and then remove the rest.

A finished shard is never written again. So the input that it was made from must not have changed, while later
input may. Another version of pretok may read the same input differently, so of its work only the finished
shards stay, and the assemble step checks each against the documents that this version makes.
"""

import functools
import itertools
import logging
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pretok.errors import ConfigError
from pretok.executors.scheduler import Scheduler
from pretok.pipeline.encode import count_unchanged_parts
from pretok.pipeline.job import Job
from pretok.pipeline.output import changes, ownership
from pretok.pipeline.shuffle import dealt_documents, files_within
from pretok.pipeline.work import names
from pretok.pipeline.work.folder import Position, SavedPart, SavedTask
from pretok.pipeline.work.names import Part
from pretok.pipeline.writing.assemble import EarlierShards
from pretok.shards.manifest import PLAN, Plan, Shard, to_json
from pretok.sources.files import File
from pretok.sources.tasks import Task, all_tasks
from pretok.units import metric, plural

log = logging.getLogger(__name__)


class Kept(NamedTuple):
    """What still holds of an earlier run's parts and shuffle."""

    parts: dict[str, float] | None = None  # how many first ones of each task, or None for all
    # The documents of each split before the first change, or None if the whole shuffle holds.
    unchanged: Counter[str] | None = None

    def holds(self, part: Part) -> bool:
        return self.parts is None or part.number < self.parts.get(part.task, 0)


class Earlier(NamedTuple):
    """An unfinished run that this one goes on from."""

    plan: Plan
    shards: dict[str, EarlierShards]  # by split
    kept: Kept = Kept()
    is_lost: bool = False  # whether its work folder is


def find_earlier(job: Job, files: list[File], scheduler: Scheduler) -> Earlier | None:
    """The output's unfinished run, if any. Refuses one that this job cannot go on from, and writes nothing."""
    if not (plan := ownership.read_plan(job.output, PLAN)):
        return None
    changes.check_settings(job, plan)
    if ownership.read_plan(job.work, names.PLAN) != plan:
        if plan.inputs != job.plan.inputs:
            raise ConfigError(
                f"{job.output} was begun with other input, in another work_dir\n{changes.ways_out(job)}"
            )
        return Earlier(plan, {}, is_lost=True)
    earlier = Earlier(plan, {split: _earlier_shards(job, split) for split in job.splits})
    if plan.inputs != job.plan.inputs:
        earlier = earlier._replace(kept=_compare_input(job, files, scheduler, earlier))
    if job.config.on_error == "fail" and not job.config.max_tokens:  # A cut may come before any skipped record.
        for _, saved in _saved_parts(job, files):
            if saved.receipt.has_skipped and earlier.kept.holds(saved.part):
                raise changes.skipped_records(job)
    return earlier


def take_over(job: Job, files: list[File], scheduler: Scheduler, earlier: Earlier) -> None:
    """Remove what no longer holds of the earlier run's work, and what did not reach the disk whole."""
    records = [name for shards in earlier.shards.values() for name in shards.records]
    for split, documents in (earlier.kept.unchanged or {}).items():
        records += files_within(job.work, split, documents)
    job.work.keep_only(earlier.kept.holds, earlier.kept.unchanged is None, records)
    job.work.sync("")
    if earlier.plan != job.plan:
        job.output.write(PLAN, to_json(job.plan))
        job.work.write(names.PLAN, to_json(job.plan))
    tokens = _drop_damaged_parts(job, files, scheduler, earlier)
    finished = sum(len(shards.finished) for shards in earlier.shards.values())
    if unchecked := sum(len(shards.unchecked) for shards in earlier.shards.values()):
        message = "Resuming with %s of another version of pretok. Their input is encoded again, to check them."
        log.info(message, plural(unchecked, "finished shard"))
    else:
        log.info(
            "Resuming with %s tokens already encoded, and %s.", metric(tokens), plural(finished, "finished shard")
        )


def _saved_parts(job: Job, files: list[File]) -> Iterator[tuple[Task, SavedPart]]:
    walk = job.work.walk(all_tasks(job.plan, files), job.shares if job.plan.is_weighted else ())
    return ((each.task, saved) for each in walk for saved in each.parts)


def _earlier_shards(job: Job, split: str) -> EarlierShards:
    """The shards that earlier runs synced, up to the first that is gone."""
    found, records = EarlierShards([], [], []), job.work.shard_records(split)
    sizes = functools.cache(lambda: {f"{split}/{name}": size for name, size in job.output.list(split).items()})
    for number in itertools.takewhile(records.__contains__, itertools.count()):
        shard = job.work.load(records[number], Shard)
        if not shard or any(sizes().get(file.path) != file.bytes for file in shard.files):
            break
        is_ours = records[number] == names.shard(split, number) and not found.unchecked
        (found.finished if is_ours else found.unchecked).append(shard)
        found.records.append(records[number])
    return found


def _is_used(job: Job, done: dict[str, int], position: Position) -> bool:
    """Whether finished shards, which hold `done` documents of each split, depend on the input at a position."""
    if position.train_tokens >= (job.config.max_tokens or math.inf) and not job.plan.is_weighted:
        return False
    # A shuffled shard depends on all input. Any other depends on the next document too, which did not fit in it.
    return any(job.config.shuffle or position.documents[split] <= count for split, count in done.items() if count)


def _compare_input(job: Job, files: list[File], scheduler: Scheduler, earlier: Earlier) -> Kept:
    """Find the parts whose input is as it was. Refuse a change to input that is in a finished shard."""
    done = {split: shards.documents for split, shards in earlier.shards.items()}
    is_used = functools.partial(_is_used, job, done)
    tasks = {task.key: task for task in all_tasks(job.plan, files)}
    kept: dict[str, float] = {}
    touched: list[tuple[Task, SavedTask, int, str]] = []  # with how many of its parts are used, and what differs
    changed: list[Position] = []  # where the input may differ from what was encoded

    def difference(old: Task, new: Task) -> str | None:
        old_files, new_files = ([extent.file for extent in task.extents] for task in (old, new))
        return changes.in_files(earlier.plan, job.plan, old_files, new_files)

    # The empty task marks the end of the old input, where any files that were added would follow.
    old_tasks = itertools.chain(all_tasks(earlier.plan, changes.files_of(earlier.plan)), [Task(())])
    new_tasks = iter(tasks.values())
    for old in job.work.walk(old_tasks):
        in_its_place = next(new_tasks, Task(()))
        if in_its_place.key != old.task.key:  # Files have come, gone or been resized.
            changed.append(old.start)
            if is_used(old.start):
                cause = difference(old.task, in_its_place) or f"{in_its_place} has changed"
                raise changes.other_input(job, cause)
        if not (task := tasks.get(old.task.key)):
            continue
        if not (differs := difference(old.task, task)):
            kept[task.key] = math.inf
            continue
        used = sum(is_used(saved.start) for saved in old.unbroken)
        end = old.unbroken[-1].end if old.unbroken else old.start
        if (used and task.stays_here) or (is_used(end) and not old.is_whole):  # There is nothing to compare with.
            raise changes.other_input(job, differs)
        if task.stays_here or not old.is_whole:
            changed.append(old.start if task.stays_here else end)
        if old.unbroken and not task.stays_here:
            touched.append((task, old, used, differs))

    counts = scheduler.map(count_unchanged_parts, ((task,) for task, *_ in touched))
    for (task, old, used, differs), unchanged in zip(touched, counts, strict=True):
        if unchanged < used:
            raise changes.other_input(job, differs)
        kept[task.key] = unchanged
        changed += [saved.start for saved in old.unbroken[unchanged:][:1]]
    if not changed or any(done.values()):
        return Kept(kept)
    if job.plan.is_weighted:  # The positions count documents that no share has taken.
        return Kept(kept, Counter())
    return Kept(kept, Counter({split: min(each.documents[split] for each in changed) for split in job.splits}))


def _drop_damaged_parts(job: Job, files: list[File], scheduler: Scheduler, earlier: Earlier) -> int:
    """Remove each receipt whose files are still needed and not whole. Returns the tokens of the other parts."""
    done = {
        split: dealt_documents(scheduler, job.work, split) if job.config.shuffle else shards.documents
        for split, shards in earlier.shards.items()
    }
    tokens = 0

    def checks() -> Iterator[tuple[Part, dict[str, str], int]]:
        nonlocal tokens
        for task, (part, receipt, _, end, is_cut) in _saved_parts(job, files):
            tokens += receipt.tokens
            needed = {
                kind: checksum
                for kind, checksum in receipt.checksums.items()
                if kind == names.SKIPPED
                or is_cut
                or not end.is_exact
                or done[kind] < end.documents[kind]
                or job.needs_again(task.source, kind)
            }
            if needed:
                yield part, needed, receipt.tokens

    lost = sum(scheduler.map(_drop_if_damaged, checks()))
    return tokens - lost


def _drop_if_damaged(job: Job, part: Part, checksums: dict[str, str], tokens: int) -> int:
    """Returns the tokens that are lost."""
    if all(job.work.is_intact(part.file(kind), checksum) for kind, checksum in checksums.items()):
        return 0
    job.work.remove(part.receipt)
    return tokens
