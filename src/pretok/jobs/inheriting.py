"""What a run takes over from the finished outputs among its sources, and whether they fit together."""

import dataclasses
import logging
from typing import Any

from pretok.config import Config, keys
from pretok.errors import ConfigError, printable
from pretok.jobs.outputs import Output
from pretok.jobs.planning import tokenizer_of
from pretok.jobs.recipe import Recipe
from pretok.shards.manifest import MANIFEST, VOCABULARY
from pretok.tokenizer.loading import load_tokenizer

log = logging.getLogger(__name__)


def config_without_text(config: Config, first: Output) -> Config:
    """With no text to encode, whatever concerns the tokenizer is as in the first output."""
    old = first.manifest
    if config.tokenizer:
        given = load_tokenizer(config.tokenizer, config.max_run)
        if any(value != old.tokenizer[key] for key, value in given.identity().items() if key in VOCABULARY):
            raise _other_tokenizer(first, given.name)
    own: dict[str, Any] = {key: old.settings[key] for key in ("bos", "eos") if getattr(config, key) is None}
    own |= {"chat": keys.chat(old.settings["chat"], "chat")} if old.loss_mask else {}
    return dataclasses.replace(config, allowed_special=old.settings.get("allowed_special"), **own)


def inherit(job: Recipe) -> None:
    """Complete a job that has such sources."""
    for each in job.outputs.values():
        _check_fits(each, job)
    if job.keeps_labels:
        job.plan.settings["metadata"] = job.outputs[0].manifest.settings["metadata"]
    elif any(each.manifest.has_metadata for each in job.outputs.values()):
        job.plan.settings["metadata"] = job.labels
    _inherit_validation(job)
    _inherit_rows(job)


def _other_tokenizer(source: Output, name: str) -> ConfigError:
    own = source.manifest.tokenizer["name"]
    which = f"{own}, not {name}" if own != name else f"another vocabulary or other special tokens than this {name}"
    return ConfigError(f"input: the sources have different tokenizers: {source.folder} was made with {which}")


def _check_fits(source: Output, job: Recipe) -> None:
    old, folder, plan = source.manifest, source.folder, job.plan
    # The manifests are compared, because one folder may have two names.
    if job.output.size(MANIFEST) and job.output.read(MANIFEST) == folder.read(MANIFEST):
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


def _inherit_validation(job: Recipe) -> None:
    """What an output has held out stays so. If the run asks for more, it holds out more."""
    wanted, outputs = job.config.validation, list(job.outputs.values())
    for each in outputs:
        is_cut = each.manifest.has_pieces and not each.manifest.loss_mask
        if is_cut and wanted and not each.has_validation:
            raise ConfigError(
                f"validation: {each.folder} was packed, so pieces of one document could land in both splits; "
                "use an output that is not packed, or one that was made with `validation`"
            )
        each.holds_out_more = wanted > each.held_out_share and not is_cut
        if each.holds_out_more and not each.manifest.loss_mask:
            given = job.config.tokenizer
            each.tokenizer = load_tokenizer(given, job.config.max_run) if given else tokenizer_of(each.manifest)
    shares = [each.held_out_share for each in outputs] + [wanted] * bool(job.text)
    job.plan.settings["validation"] = wanted or min(shares)
    job.has_validation = any(each.has_validation for each in outputs)
    if (most := max(shares)) > job.plan.settings["validation"]:
        message = "%s holds out more than other sources. If they may share texts, set validation=%s."
        log.warning(message, printable(str(outputs[shares.index(most)].folder)), most)


def _inherit_rows(job: Recipe) -> None:
    """Packed rows stay as they are, unless their documents may change."""
    config, outputs = job.config, list(job.outputs.values())
    takes_all = not (job.text or config.shuffle or config.max_tokens)
    job.keeps_rows = bool(
        config.pack
        and takes_all
        and (config.pack.method == "best_fit" or len(outputs) == 1)
        and all(each.manifest.settings.get("pack") == job.plan.settings["pack"] for each in outputs)
        and not any(each.source.where or each.holds_out_more for each in outputs)
    )
    olds = [each.manifest for each in outputs]
    if any(old.settings.get("packed_before") if job.keeps_rows else old.has_pieces for old in olds):
        job.plan.settings["packed_before"] = True
