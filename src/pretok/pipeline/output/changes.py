"""Compares a job with the one that made an output: its settings, its files and its records."""

import itertools
from typing import Any

from pretok.config import Source
from pretok.config.sections import shaping_keys
from pretok.errors import ConfigError
from pretok.executors.scheduler import Scheduler
from pretok.pipeline.encode import digest_task
from pretok.pipeline.job import Job
from pretok.pipeline.work.digests import chain, is_comparable
from pretok.shards.manifest import Manifest, Plan
from pretok.sources.files import File
from pretok.sources.tasks import task_queues


def ways_out(job: Job) -> str:
    if "appended_to" in job.plan.settings:  # Nobody needs to overwrite the whole output for that.
        return f"Undo the change, or delete {job.output} to start this --append afresh."
    return "Undo the change, choose another output, or start afresh with --overwrite."


def in_settings(old: Plan, new: Plan) -> str:
    """The settings that differ, in words. Empty if none does."""

    def shaping(plan: Plan) -> dict[str, Any]:
        tokenizer = {f"the tokenizer's {name}": value for name, value in plan.tokenizer.items()}
        for label in ("name", "config", "hub_id"):  # The same tokenizer may be found in another place.
            del tokenizer[f"the tokenizer's {label}"]
        tokenizer.pop("the tokenizer's chat_date", None)  # A run goes on with the date that it began with.
        settings = {name: value for name, value in plan.settings.items() if name not in ("bos", "eos", "chat")}
        if isinstance(old, Manifest):  # Labels need be the same only while parts could have the old ones.
            settings["metadata"] = plan.has_metadata or None
            settings.pop("packed_before", None)  # It follows from the input.
        chat = plan.settings["chat"] or {}
        settings |= {"chat": bool(chat)} | {
            f"chat.{key}": value for key, value in chat.items() if key != "template"
        }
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
    if changed := in_settings(old, job.plan):
        raise ConfigError(f"{job.output} was made with other settings: {changed}\n{ways_out(job)}")


def files_of(plan: Plan) -> list[File]:
    """Enough of a plan's files to divide them into tasks again."""
    return [
        File(index, file.name, file.name, file.size, file.stamp, file.type, file.compression, file.divisible)
        for index, source in enumerate(plan.inputs)
        for file in source.files
    ]


def in_files(old_plan: Plan, new_plan: Plan, old: list[File], new: list[File]) -> str | None:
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


def other_input(job: Job, difference: str) -> ConfigError:
    return ConfigError(f"{job.output} holds shards of other input: {difference}\n{ways_out(job)}")


def skipped_records(job: Job) -> ConfigError:
    return ConfigError(f"{job.output} was made with on_error=skip, and skipped records\n{ways_out(job)}")


def check_finished(job: Job, old: Manifest, files: list[File], scheduler: Scheduler) -> None:
    """A finished output stands if its input is the same, even where a file was touched or copied."""
    check_settings(job, old)
    if old.counts["bad"] and job.config.on_error == "fail":
        raise skipped_records(job)
    if old.inputs != job.plan.inputs and "converted_from" not in job.plan.settings:
        check_input(job, old, files, scheduler)


def check_input(job: Job, old: Manifest, files: list[File], scheduler: Scheduler) -> None:
    before, is_cut = files_of(old), old.cut_at_max_tokens and not old.is_weighted
    files = files[: len(before)] if is_cut else files
    order = {(file.source, file.name): number for number, file in enumerate(before)}
    if old.appends:  # Files that came later may have earlier names.
        files = sorted(files, key=lambda file: order.get((file.source, file.name), len(before)))
    if not (difference := in_files(old, job.plan, before, files)):
        return
    if not old.settings["max_tokens"] and {(file.source, file.name) for file in files} > order.keys():
        raise other_input(job, f"{difference}\nTo add the new files to the output, run again with --append.")
    for was, now in itertools.zip_longest(before, files):
        is_same_file = was and now and (was.source, was.name) == (now.source, now.name)
        if not is_same_file or (was.size != now.size and not is_cut):
            raise other_input(job, in_files(old, job.plan, [was] * bool(was), [now] * bool(now)) or difference)
    sources = [(old.inputs[n].source, job.plan.inputs[n].source) for n in {file.source for file in files}]
    is_relabelled = any(was.get("label") != now.get("label") for was, now in sources)
    if any(file.type == "iterable" for file in files) or is_relabelled:
        raise other_input(job, difference)
    # The first run and each --append had their own tasks, and have their own digest.
    appends = [file.append for each in old.inputs for file in each.files]
    for number, digest in enumerate([*(each.text_digest for each in old.appends), old.text_digest]):
        was, now = (
            list(itertools.compress(some, (each == number for each in appends))) for some in (before, files)
        )
        if difference := in_files(old, job.plan, was, now):
            _check_records(job, old, now, scheduler, digest, difference)


def _check_records(
    job: Job, old: Manifest, files: list[File], scheduler: Scheduler, expected: str, difference: str
) -> None:
    if not is_comparable(expected):
        raise ConfigError(
            f"{job.output} is complete, but may hold other input: {difference}, or was only touched or copied. "
            "Another version of pretok made the output, so its records cannot be compared.\n"
            "If the records are the same, use the output as it is. Otherwise start afresh with --overwrite."
        )
    digest = ""
    for number, tasks in enumerate(task_queues(old, files)):
        parts = itertools.chain.from_iterable(scheduler.map(digest_task, zip(tasks)))
        for part in itertools.islice(parts, old.sources[number].parts if old.cut_at_max_tokens else None):
            digest = chain(digest, part)
    if digest != expected:
        raise other_input(job, difference)
