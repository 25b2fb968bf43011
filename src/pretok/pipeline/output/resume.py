"""Whether an earlier run's work still holds, and which of it reached the disk whole."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from pretok.config import Source
from pretok.config.sections import shaping_keys
from pretok.errors import ConfigError, PretokError
from pretok.executors.scheduler import Scheduler
from pretok.pipeline.attempts import digest_task
from pretok.pipeline.encode import SKIPPED_SUFFIX, Receipt, saved_receipts
from pretok.pipeline.job import Job
from pretok.pipeline.ledger import chain
from pretok.pipeline.shuffle import dealt_documents
from pretok.pipeline.work import Work
from pretok.shards.manifest import Manifest, Plan, Shard
from pretok.sources.files import File
from pretok.sources.tasks import Task, plan_tasks

WAYS_OUT = "Undo the change, choose another output, or start afresh with --overwrite."


def changes(old: Plan, new: Plan) -> str:
    """The settings that differ, in words. Empty if none does."""

    def shaping(plan: Plan) -> dict[str, Any]:
        tokenizer = {f"the tokenizer's {name}": value for name, value in plan.tokenizer.items()}
        for label in ("name", "config", "hub_id"):  # The same tokenizer may be found in another place.
            del tokenizer[f"the tokenizer's {label}"]
        settings = {name: value for name, value in plan.settings.items() if name not in ("bos", "eos")}
        return {"format": plan.format, **settings, **tokenizer, "bos": plan.bos_id, "eos": plan.eos_id}

    before, now = shaping(old), shaping(new)
    # Its version matters only while ids of two versions could be mixed. The first release did not record it.
    if isinstance(old, Manifest) or "library" not in old.tokenizer:
        before["the tokenizer's library"] = now.get("the tokenizer's library")
    changed = [name for name in now | before if before.get(name) != now.get(name)]
    if any("vocabulary" in name for name in changed):
        before["tokenizer"], now["tokenizer"] = old.tokenizer["name"], new.tokenizer["name"]
        changed = ["tokenizer"] if before["tokenizer"] != now["tokenizer"] else changed
    return "; ".join(f"{name} was {before.get(name)!s:.70} and is {now.get(name)!s:.70}" for name in changed)


def check_settings(job: Job, old: Plan) -> None:
    if changed := changes(old, job.plan):
        raise ConfigError(f"{job.output} was made with other settings: {changed}\n{WAYS_OUT}")


def files_of(plan: Plan) -> list[File]:
    """Enough of a plan's files to divide them into tasks again."""
    return [
        File(index, file.name, file.name, file.size, file.stamp, file.type, file.compression, file.divisible)
        for index, source in enumerate(plan.inputs)
        for file in source.files
    ]


def _difference(old_plan: Plan, new_plan: Plan, old: list[File], new: list[File]) -> str | None:
    """The first thing that tells two lists of files apart."""
    for before, now in itertools.zip_longest(old, new):
        if not before or not now or (before.source, before.name) != (now.source, now.name):
            gone = before and before.name not in {file.name for file in files_of(new_plan)}
            return (
                f"{before.name} is gone, or has another path"
                if gone or not now
                else f"{now.name} is new, or has moved"
            )
        was, is_now = old_plan.inputs[before.source].source, new_plan.inputs[now.source].source
        for key in shaping_keys(Source):
            if was.get(key) != is_now.get(key):
                return f"the {key} of {now.name} was {was.get(key)!r} and is {is_now.get(key)!r}"
        if now.type == "iterable":
            return "an iterable dataset cannot be resumed"
        if (before.size, before.stamp) != (now.size, now.stamp):
            return f"{now.name} has changed"
    return None


def _refusal(job: Job, difference: str) -> PretokError:
    return ConfigError(f"{job.output} holds shards of other input: {difference}\n{WAYS_OUT}")


def _skipping_refusal(job: Job) -> PretokError:
    return ConfigError(f"{job.output} was made with on_error=skip, and skipped records\n{WAYS_OUT}")


def check_finished(job: Job, old: Manifest, files: list[File], scheduler: Scheduler) -> None:
    """A finished output stands if its input is the same, even where a file was touched or copied."""
    check_settings(job, old)
    if old.counts["bad"] and job.config.on_error == "fail":
        raise _skipping_refusal(job)
    if old.inputs == job.plan.inputs:
        return
    before = files_of(old)
    files = files[: len(before)] if old.cut_at_max_tokens else files
    if not (difference := _difference(old, job.plan, before, files)):
        return
    resized = [
        (a, b)
        for a, b in itertools.zip_longest(before, files)
        if not (a and b) or a[:2] != b[:2] or a.size != b.size
    ]
    if resized and not (old.cut_at_max_tokens and all(a and b and a[:2] == b[:2] for a, b in resized)):
        raise _refusal(
            job, _difference(old, job.plan, *([file] if file else [] for file in resized[0])) or difference
        )
    if all(file.type != "iterable" for file in files):
        digest = ""
        for part in itertools.chain.from_iterable(
            scheduler.map(digest_task, ((task,) for task in plan_tasks(files)))
        ):
            if (digest := chain(digest, part)) == old.text_digest and old.cut_at_max_tokens:
                return
        if digest == old.text_digest:
            return
    raise _refusal(job, difference)


class _Usage:
    """Follows an earlier run's receipts in order, to tell where the input of its finished shards ends."""

    def __init__(self, job: Job, finished: dict[str, list[Shard]]) -> None:
        self.done = {
            split: math.inf if job.config.shuffle else sum(shard.documents for shard in shards)
            for split, shards in finished.items()
            if shards
        }
        self.seen: Counter[str] = Counter()
        self.budget = job.config.max_tokens or math.inf

    @property
    def goes_on(self) -> bool:
        """The document after a shard counts too: its length decided where that shard ends."""
        return self.budget > 0 and any(self.seen[split] <= documents for split, documents in self.done.items())

    def follow(self, receipts: list[Receipt]) -> int:
        """How many of these parts are used."""
        used = 0
        for receipt in receipts:
            used += self.goes_on
            self.seen.update({split: block.documents for split, block in receipt.blocks.items()})
            self.budget -= sum(block.tokens for split, block in receipt.blocks.items() if split == "train")
        return used


class Kept(NamedTuple):
    """What still holds of an earlier run's work, after its input has changed."""

    parts: dict[str, float]  # how many first ones, by task
    shuffle: bool


def check_inputs(
    job: Job, old: Plan, files: list[File], finished: dict[str, list[Shard]], scheduler: Scheduler
) -> Kept | None:
    """Refuse changed input that is in a finished shard. None if no input has changed."""
    if old.inputs == job.plan.inputs:
        return None
    usage, new_tasks = _Usage(job, finished), {task.key: task for task in plan_tasks(files)}
    suspects: list[tuple[Task, list[str], int, str]] = []  # with the parts' digests, and how many are used
    kept: dict[str, float] = {}  # how many parts of each task
    is_same = True

    def difference_of(*tasks: Task | None) -> str | None:
        return _difference(
            old, job.plan, *([extent.file for extent in task.extents] if task else [] for task in tasks)
        )

    for before, now in itertools.zip_longest(plan_tasks(files_of(old)), new_tasks.values()):
        same = new_tasks.get(before.key) if before else None
        is_same &= bool(now) and same is now
        if usage.goes_on and (not now or same is not now):
            raise _refusal(job, difference_of(before, now) or f"{now} has changed")
        if not before or not same:
            continue
        used = usage.follow(receipts := list(saved_receipts(job.work, before)))
        difference = difference_of(before, same)
        kept[same.key] = 0 if difference else math.inf
        if difference:
            is_whole = bool(receipts) and receipts[-1].last
            if (used and same.stays_here) or (usage.goes_on and not is_whole):  # There is nothing to compare with.
                raise _refusal(job, difference)
            is_same &= is_whole and not same.stays_here
            if receipts and not same.stays_here:
                suspects.append((same, [receipt.digest for receipt in receipts], used, difference))
    found = scheduler.map(digest_task, ((task, len(digests)) for task, digests, _, _ in suspects))
    for (task, digests, used, difference), now_digests in zip(suspects, found, strict=True):
        kept[task.key] = sum(itertools.takewhile(bool, map(operator.eq, digests, now_digests)))
        if kept[task.key] < used:
            raise _refusal(job, difference)
        is_same &= digests == now_digests
    return Kept(kept, shuffle=bool(usage.done) or is_same)


def _is_stale(name: str, kept: Kept) -> bool:
    key, _, number = name.partition(".")[0].partition("-")
    is_stale_part = len(key) == 32 and number and int(number) >= kept.parts.get(key, 0)
    return bool(is_stale_part) or (key == "shuffle" and not kept.shuffle)


def check_on_error(job: Job, kept: Kept | None) -> None:
    """Refuse to go on from parts that skipped records, unless max_tokens may cut the input before them."""
    if job.config.on_error == "fail" and not job.config.max_tokens:
        lists = (name for name in job.work.names() if name.endswith(f".{SKIPPED_SUFFIX}"))
        if any(not (kept and _is_stale(name, kept)) for name in lists):
            raise _skipping_refusal(job)


def forget_all_but(work: Work, kept: Kept) -> None:
    for name in [name for name in work.names() if _is_stale(name, kept)]:
        work.remove(name)
    work.sync()


def _damaged(job: Job, _: Task, name: str, checksums: dict[str, str]) -> str | None:
    return None if all(job.work.intact(f"{name}.{end}", value) for end, value in checksums.items()) else name


def drop_damaged_parts(job: Job, files: list[File], finished: dict[str, list[Shard]], scheduler: Scheduler) -> None:
    """Remove each receipt whose documents are still needed and not whole, so that they are encoded again."""
    done: dict[str, float] = {split: sum(shard.documents for shard in shards) for split, shards in finished.items()}
    if job.config.shuffle:
        done = {split: dealt_documents(scheduler, job.work, split) for split in done}
    numbers: dict[str, list[int]] = {}
    for name in job.work.names():
        key, _, number = name.partition("-")
        if len(key) == 32 and number.isdigit():
            numbers.setdefault(key, []).append(int(number))

    def checks() -> Iterator[tuple[Task, str, dict[str, str]]]:
        seen: Counter[str] = Counter()
        placed = True  # After a missing receipt, nobody knows which documents a later part holds.
        for task in plan_tasks(files):
            ended = False
            for expected, number in enumerate(sorted(numbers.pop(task.key, []))):
                receipt = job.work.load(name := f"{task.key}-{number}", Receipt)
                placed &= receipt is not None and number == expected
                if receipt:
                    ended = receipt.last
                    seen.update({split: block.documents for split, block in receipt.blocks.items()})
                    needed = [
                        split for split in receipt.blocks if done[split] < (seen[split] if placed else math.inf)
                    ]
                    needed += [SKIPPED_SUFFIX] if receipt.has_skipped else []
                    if needed:
                        yield task, name, {suffix: receipt.checksums.get(suffix, "") for suffix in needed}
            placed &= ended
            if not numbers:
                return

    for name in filter(None, scheduler.map(_damaged, checks())):
        job.work.remove(name)
