"""`pretok run --dry-run`: all the checks of a run, and an estimate of its size. Nothing is written."""

import contextlib

from pretok.config import Config, usable_cpus
from pretok.executors.cluster import check_address
from pretok.jobs.estimate import Estimate, estimate
from pretok.jobs.preparing import prepare
from pretok.jobs.run import is_appending, local_workers
from pretok.logs import logging_to_stderr
from pretok.pipeline.job import Job
from pretok.pipeline.lifecycle import rehearse, rehearse_append
from pretok.tokenizer.api import Tokenizer


def dry_run(config: Config, overwrite: bool, append: bool, quiet: bool) -> tuple[Estimate | None, Tokenizer | None]:
    """There is no estimate if there is nothing to append, and no tokenizer if there is no text."""
    if config.ray:
        check_address(config.ray)
    with logging_to_stderr(quiet):
        recipe, files = prepare(config, overwrite, append := is_appending(config, overwrite, append))
        job: Job = recipe
        # Workers are needed only to read files that were touched. `workers` may be meant for a cluster.
        with contextlib.closing(local_workers(min(config.workers or usable_cpus(), usable_cpus()))) as executor:
            if append:
                job, files = rehearse_append(job, files, executor)
            else:
                rehearse(job, files, executor, overwrite)
        return estimate(job, files) if files else None, recipe.text.tokenizer if recipe.text else None
