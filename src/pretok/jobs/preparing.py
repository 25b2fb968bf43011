"""From a config to its job and files. Everything is checked and pinned, and nothing is written."""

import logging

from pretok.config import Config, Source
from pretok.errors import ConfigError, PretokError, printable
from pretok.fs.folders import Folder
from pretok.jobs.inheriting import config_without_text, inherit
from pretok.jobs.outputs import Output, output_at
from pretok.jobs.planning import describe_tokenizer, described, make_plan, resolve_inputs, task_bytes
from pretok.jobs.recipe import Recipe
from pretok.jobs.text import TextEncoder
from pretok.pipeline.output import changes, ownership, replacing
from pretok.shards.manifest import Plan, labels_of
from pretok.sources import reading
from pretok.sources.files import File
from pretok.tokenizer.loading import load_tokenizer

log = logging.getLogger(__name__)


def prepare(
    config: Config, overwrite: bool, append: bool = False, outputs: dict[int, Output] | None = None
) -> tuple[Recipe, list[File]]:
    """`outputs` are the sources that are finished outputs, if the caller knows them."""
    output, work = ownership.folders(config)
    outputs = outputs or {
        index: found for index, each in enumerate(config.input) if (found := output_at(each, output))
    }
    if texts := [each for index, each in enumerate(config.input) if index not in outputs]:
        plan, text = _for_text(config, texts[0])
    else:
        config, text = config_without_text(config, outputs[0]), None
        plan = make_plan(config, outputs[0].manifest.tokenizer)
    labels = labels_of([described(each) for each in config.input])
    has_names = len(labels) > 1 and any(each.label or each.weight for each in config.input)
    if has_names or any(each.keep is not None for each in config.input):
        plan.settings["metadata"] = labels
    job = Recipe(config, plan, output, work, labels, list(config.input), text, outputs)
    try:
        if outputs:
            inherit(job)
        ownership.check_is_ours(output)
        earlier = [] if overwrite else _earlier_plans(output, plan, append)
    except OSError as error:
        raise PretokError(f"cannot read {output}: {error.strerror}") from None
    # An --append takes a dataset's newest commit, unless it has begun with another.
    pinned = [source for each in (earlier[:1] if append else earlier) if each for source in each.inputs]
    known = {index: each.files(index) for index, each in outputs.items()}
    job.sources, files, plan.inputs = resolve_inputs(config.input, pinned, known)
    for index, source in enumerate(job.sources):
        own = [file for file in files if file.source == index] if source.weight or source.columns else []
        if index not in outputs:
            reading.check_fields(source, own, plan.loss_mask)
        if source.weight:
            plan.inputs[index].task_bytes = task_bytes(own, job.shares[index] or 0)
            plan.inputs[index].seed = config.seed
    if text:
        begun = next(filter(None, earlier), plan)
        if text.template and text.template.date and _has_template(begun, plan, append):
            text.template = text.template._replace(date=begun.tokenizer["chat_date"])
            plan.tokenizer |= text.template.identity()
        names = {id_: f"{printable(name)} ({id_})" for name, id_ in text.tokenizer.special_tokens.items()}
        bos, eos = ("none" if id_ is None else names[id_] for id_ in (plan.bos_id, plan.eos_id))
        log.info("Tokenizer %s; bos: %s; eos: %s", printable(text.tokenizer.name), bos, eos)
        job.preload()
        text.check()
    return job, files


def _has_template(begun: Plan, plan: Plan, append: bool) -> bool:
    if append:
        return "chat_date" in begun.tokenizer
    return not changes.in_settings(begun, plan)


def _for_text(config: Config, source: Source) -> tuple[Plan, TextEncoder | None]:
    if not config.tokenizer:
        raise ConfigError(
            "tokenizer is missing: set it in the config, or add tokenizer=... to the command\n"
            f"Only finished outputs need none, and {labels_of([described(source)])[0]} is not the folder of one."
        )
    tokenizer = load_tokenizer(config.tokenizer, config.max_run)
    template = tokenizer.chat_template(config.chat) if config.chat else None
    plan = make_plan(config, describe_tokenizer(tokenizer, template))
    return plan, TextEncoder(tokenizer, template, config.chat, config.allowed_special, plan.bos_id, plan.eos_id)


def _earlier_plans(output: Folder, plan: Plan, append: bool) -> list[Plan | None]:
    """That of an unfinished --overwrite or --append, and that of the output itself."""
    staged = ownership.read_plan(output, replacing.STAGED_PLAN) if append else replacing.staged_plan(output, plan)
    return [staged, ownership.earlier_plan(output)]
