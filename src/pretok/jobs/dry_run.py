"""`pretok run --dry-run`: all the checks of a run, and an estimate of its size. Nothing is written."""

import contextlib

from pretok.config import Config, usable_cpus
from pretok.executors.cluster import check_address
from pretok.jobs.estimate import Estimate, estimate
from pretok.jobs.run import local_workers
from pretok.jobs.text import prepare
from pretok.logs import logging_to_stderr
from pretok.pipeline.lifecycle import rehearse
from pretok.tokenizer.api import Tokenizer


def dry_run(config: Config, overwrite: bool, quiet: bool) -> tuple[Estimate, Tokenizer]:
    if config.ray:
        check_address(config.ray)
    with logging_to_stderr(quiet):
        job, files = prepare(config, overwrite)
        # Workers are needed only to read files that were touched. `workers` may be meant for a cluster.
        with contextlib.closing(local_workers(min(config.workers or usable_cpus(), usable_cpus()))) as executor:
            rehearse(job, files, executor, overwrite)
        return estimate(job, files), job.tokenizer
