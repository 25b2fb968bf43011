"""From a config to its job and files. Everything is checked and pinned, and nothing is written."""

import dataclasses
import logging
from typing import Any

from pretok.config import Config, keys
from pretok.errors import ConfigError, PretokError, printable
from pretok.fs.folders import Folder
from pretok.jobs.outputs import Output, output_at
from pretok.jobs.planning import describe_tokenizer, described, make_plan, resolve_inputs, task_bytes
from pretok.jobs.recipe import Recipe
from pretok.jobs.text import TextEncoder
from pretok.pipeline.output import changes, ownership, replacing
from pretok.shards.manifest import MANIFEST, VOCABULARY, Plan, labels_of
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
    config, plan, text = _for_text(config) if len(outputs) < len(config.input) else _for_outputs(config, outputs[0])
    labels = labels_of([described(each) for each in config.input])
    job = Recipe(config, plan, output, work, labels, list(config.input), text, outputs)
    _inherit(job)
    try:
        for each in outputs.values():
            _check_fits(each, plan, output)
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


def _for_text(config: Config) -> tuple[Config, Plan, TextEncoder | None]:
    if not config.tokenizer:
        raise ConfigError("tokenizer is missing: set it in the config, or add tokenizer=... to the command")
    tokenizer = load_tokenizer(config.tokenizer, config.max_run)
    template = tokenizer.chat_template(config.chat) if config.chat else None
    plan = make_plan(config, describe_tokenizer(tokenizer, template))
    return (
        config,
        plan,
        TextEncoder(tokenizer, template, config.chat, config.allowed_special, plan.bos_id, plan.eos_id),
    )


def _for_outputs(config: Config, first: Output) -> tuple[Config, Plan, TextEncoder | None]:
    """With no text to encode, whatever concerns the tokenizer is as in the first output."""
    old = first.manifest
    if config.tokenizer:
        given = load_tokenizer(config.tokenizer, config.max_run)
        if any(value != old.tokenizer[key] for key, value in given.identity().items() if key in VOCABULARY):
            raise _other_tokenizer(first, given.name)
    own: dict[str, Any] = {key: old.settings[key] for key in ("bos", "eos") if getattr(config, key) is None}
    own |= {"chat": keys.chat(old.settings["chat"], "chat")} if old.loss_mask else {}
    config = dataclasses.replace(config, allowed_special=old.settings.get("allowed_special"), **own)
    return config, make_plan(config, old.tokenizer), None


def _other_tokenizer(source: Output, name: str) -> ConfigError:
    own = source.manifest.tokenizer["name"]
    which = f"{own}, not {name}" if own != name else f"another vocabulary or other special tokens than this {name}"
    return ConfigError(f"input: the sources have different tokenizers: {source.folder} was made with {which}")


def _check_fits(source: Output, plan: Plan, output: Folder) -> None:
    old, folder = source.manifest, source.folder
    if output.size(MANIFEST) and output.read(MANIFEST) == folder.read(MANIFEST):  # Names may differ by a link.
        raise ConfigError(
            f"the output needs a new folder: it cannot replace {folder}, which it reads, or a copy of it"
        )
    if old.vocabulary != plan.vocabulary:
        raise _other_tokenizer(source, plan.tokenizer["name"])
    if old.loss_mask != plan.loss_mask:
        holds, others = ("chat", "plain text") if old.loss_mask else ("plain text", "chat")
        raise ConfigError(f"input: {folder} holds {holds}, which cannot go in one output with {others}")
    if old.tokenizer.get("chat_template_sha256") != plan.tokenizer.get("chat_template_sha256"):
        raise ConfigError(f"input: {folder} was made with another chat template than the other sources")
    if (old.loss_mask or old.has_pieces) and (old.bos_id, old.eos_id) != (plan.bos_id, plan.eos_id):
        what = "chat" if old.loss_mask else "documents that packing may have cut"
        raise ConfigError(f"input: pretok cannot change the bos or eos of {what}, which {folder} holds")


def _earlier_plans(output: Folder, plan: Plan, append: bool) -> list[Plan | None]:
    """That of an unfinished --overwrite or --append, and that of the output itself."""
    staged = ownership.read_plan(output, replacing.STAGED_PLAN) if append else replacing.staged_plan(output, plan)
    return [staged, ownership.earlier_plan(output)]


def _inherit(job: Recipe) -> None:
    """Complete the settings that depend on the sources."""
    config, settings, outputs = job.config, job.plan.settings, list(job.outputs.values())
    has_names = len(job.sources) > 1 and any(each.label or each.weight for each in job.sources)
    if job.keeps_labels:
        settings["metadata"] = outputs[0].manifest.settings["metadata"]
    elif (
        has_names
        or any(each.keep is not None for each in job.sources)
        or any(each.manifest.has_metadata for each in outputs)
    ):
        settings["metadata"] = job.labels
    held_out = [each.manifest.settings["validation"] for each in outputs if each.keeps_splits]
    settings["validation"] = config.validation or max(held_out, default=0.0)
    takes_all = not (job.text or config.shuffle or config.max_tokens or any(each.where for each in job.sources))
    job.keeps_rows = bool(
        config.pack
        and takes_all
        and (config.pack.method == "best_fit" or len(outputs) == 1)
        and all(each.manifest.settings.get("pack") == settings["pack"] for each in outputs)
        and all(each.keeps_splits or not config.validation for each in outputs)
    )
    if any(
        each.manifest.settings.get("packed_before") if job.keeps_rows else each.manifest.has_pieces
        for each in outputs
    ):
        settings["packed_before"] = True
