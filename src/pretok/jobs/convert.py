"""`pretok convert`: a run whose only source is a finished output, and whose settings are that output's."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from pretok.config import Config, Source
from pretok.config.sections import section
from pretok.errors import ConfigError, suggest
from pretok.fs.folders import folder_at
from pretok.jobs.outputs import Output
from pretok.jobs.preparing import prepare
from pretok.jobs.run import as_dict, executor_for
from pretok.logs import logging_to_stderr
from pretok.pipeline.lifecycle import execute
from pretok.shards.manifest import Manifest, joint_checksum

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


def convert(
    folder: str | os.PathLike[str],
    new: str | os.PathLike[str],
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Write an output again with another format or shard size, shuffled or packed, and return the new manifest."""
    with logging_to_stderr(quiet):
        return as_dict(convert_checked(folder, new, settings, overwrite)[0])


def convert_checked(
    folder: Any, new: Any, settings: Mapping[str, Any], overwrite: bool, may_fork: bool = False
) -> tuple[Manifest, bool]:
    for key in settings:
        if key not in KEYS:
            raise ConfigError(f"convert cannot set {key!r}; {suggest(key, KEYS)}")
    origin = Output.open(folder_at(folder), Source(os.fspath(folder)))
    old = origin.manifest
    kept = {key: old.settings.get(key) for key in ("shard_tokens", "pack")} | {"format": old.format}
    if settings.get("format", old.format) == old.format:
        kept["attention_mask"] = old.settings.get("attention_mask")
    config = section(Config, {**kept, **settings, "output": new, "on_error": "skip"}, "")
    job, files = prepare(dataclasses.replace(config, input=(origin.source,)), overwrite, outputs={0: origin})
    inherited = ("max_tokens", *(() if config.shuffle else ("shuffle", "seed")))
    job.plan.settings |= {key: old.settings[key] for key in inherited}
    job.plan.settings["converted_from"] = joint_checksum(old.files())
    with executor_for(config, may_fork) as executor:
        return execute(job, files, executor, overwrite)
