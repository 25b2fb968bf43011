"""Every key of a config: its check, its help text, its default, and whether it shapes the output."""

import dataclasses
import sys
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, Final, Literal

from pretok.config import checks, conditions, places
from pretok.config.checks import TEXT, accepts, count, flag, identifier, items, list_of, one_of, text
from pretok.config.sections import Shapes, key, keys_of, only, section, section_schema, shaping_keys
from pretok.errors import ConfigError

# This is where a format is registered. Each is the module of that name in `pretok.shards.formats`.
FORMATS = ("npy", "arrow", "raw", "megatron", "datatrove", "llmc")
FILE_TYPES = ("parquet", "arrow", "jsonl", "json", "text", "csv", "tsv")
PACK_METHODS = ("best_fit", "concatenate")
IN_ANY_SOURCE = ("field", "text", "messages", "where", "keep", "label", "weight", "max_epochs")
AUTO: Final = "auto"  # max_run, when the tokenizer decides
Wanted = str | tuple[str, ...]  # of a record: one field, or the several that `messages` takes


@dataclass(frozen=True)
class Source:
    path: str | None = key(checks.path, "A file, folder, glob or fsspec URL.", shapes=Shapes.INDIRECTLY)
    dataset: str | None = key(checks.path, "A dataset on the Hugging Face Hub.", shapes=Shapes.INDIRECTLY)
    name: str | None = key(identifier, "The dataset's subset.", shapes=Shapes.INDIRECTLY)
    split: str | None = key(
        identifier, "The split to read. A dataset's default is `train`.", shapes=Shapes.INDIRECTLY
    )
    revision: str | None = key(identifier, "The dataset's branch, tag or commit.", shapes=Shapes.INDIRECTLY)
    data_files: Any = key(checks.data_files, "The dataset's files to read.", shapes=Shapes.INDIRECTLY)
    field: str | None = key(
        checks.text, "The field with the text. Dots reach nested fields.", shown="text, or messages for chat"
    )
    text: str | None = key(
        places.string, 'In place of `field`: a text with places for fields, as `"{title}: {body}"`.'
    )
    messages: list[dict[str, str]] | None = key(
        places.messages, 'For chat, in place of `field`: roles with their texts, as `{user: "{question}"}`.'
    )
    type: str | None = key(one_of(*FILE_TYPES), f"One of {', '.join(FILE_TYPES)}.", shown="by the file's name")
    encoding: str | None = key(checks.encoding, "The encoding of a text, JSON or CSV file.", shown="utf-8")
    separator: str | None = key(checks.separator, "What divides a text file's documents, or a CSV file's cells.")
    quoted: bool | None = key(flag, "`false` if quotes are ordinary text in a CSV or TSV file.")
    where: str | None = key(
        conditions.condition, 'Take only the records that meet this, as `score >= 3 and lang == "en"`.'
    )
    keep: list[str] | None = key(
        checks.kept_fields,
        "Fields to store for each document, beside its source, file and row. `true` stores only those.",
    )
    label: str | None = key(
        checks.identifier, "The source's name in reports and in the manifest.", shown="its path or dataset"
    )
    weight: float | None = key(checks.amount, "Its share of `max_tokens`. All sources have one, or none has.")
    max_epochs: float | None = key(checks.amount, "How often it may be repeated to fill its share.", shown="1")
    rows: Any = None  # a Dataset or IterableDataset object

    @property
    def fields(self) -> tuple[str, ...]:
        """Those that a document is made of."""
        if self.text:
            return places.names(self.text)
        return places.fields(self.messages) if self.messages else (str(self.field),)

    @property
    def wanted(self) -> Wanted:
        """What a reader gives as each record's value. With `text` it is nothing, as the value is made later."""
        return self.fields if self.messages else self.field or ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The fields that a reader gives beside the values, for `text`, `where` and `keep`."""
        placed = self.fields if self.text else ()
        return tuple(dict.fromkeys([*placed, *conditions.fields(self.where), *(self.keep or ())]))


@accepts(TEXT, section_schema(Source))
def source(value: Any, name: str) -> Source:
    def is_dataset(thing: Any) -> bool:
        datasets = sys.modules.get("datasets")
        return datasets is not None and isinstance(thing, datasets.Dataset | datasets.IterableDataset)

    if isinstance(value, Mapping) and "dataset" not in value and any(map(is_dataset, value.values())):
        raise ConfigError(f"{name}: choose one split of the dataset, from {', '.join(map(str, value))}")
    if is_dataset(value):
        value = {"dataset": value}
    elif not isinstance(value, Mapping):
        value = {"path": value}
    if is_dataset(value.get("dataset")):
        found = section(Source, {**value, "dataset": type(value["dataset"]).__name__}, name)
        only(found, name, "dataset", IN_ANY_SOURCE)
        return dataclasses.replace(found, rows=value["dataset"])
    found = section(Source, value, name)
    if found.path:
        only(found, name, "path", [*IN_ANY_SOURCE, "type", "split", "encoding", "separator", "quoted"])
    elif found.dataset:
        only(
            found,
            name,
            "dataset",
            [*IN_ANY_SOURCE, "name", "split", "revision", "data_files", "encoding", "quoted"],
        )
    else:
        raise ConfigError(f"{name}: a source needs a path or a dataset")
    return found


@accepts(source.schema, list_of(source.schema))
def sources(value: Any, name: str) -> tuple[Source, ...]:
    if isinstance(value, list | tuple | Set):
        return tuple(source(item, f"{name}.{index}") for index, item in enumerate(items(value, name)))
    return (source(value, name),)


@dataclass(frozen=True)
class TokenizerConfig:
    name: str | None = key(checks.path, "A preset, or else a folder, a `tokenizer.json` or a Hub id.")
    preset: str | None = key(checks.path, "One of those that `pretok presets` lists.")
    hf: str | None = key(checks.path, "A Hugging Face tokenizer: a Hub id, a folder or a `tokenizer.json`.")
    file: str | None = key(checks.path, "A rank file, as tiktoken has them.")
    pattern: str | None = key(text, "How a rank file's text is split: a known pattern's name, or a regex.")
    revision: str | None = key(identifier, "The branch, tag or commit of a tokenizer on the Hub.")
    special_tokens: tuple[str, ...] | dict[str, int] | None = key(
        checks.special_tokens, "A list, numbered from the end of the ranks, or a mapping from names to ids."
    )
    bos_token: str | None = key(text, "The special token that begins a document.")
    eos_token: str | None = key(text, "The special token that ends a document.")


@accepts(TEXT, section_schema(TokenizerConfig))
def tokenizer(value: Any, name: str) -> TokenizerConfig:
    found = section(TokenizerConfig, value if isinstance(value, Mapping) else {"name": value}, name)
    if any("://" in (each or "") for each in (found.name, found.preset, found.hf, found.file)):
        raise ConfigError(f"{name}: a URL cannot be read; download the file, and give its path")
    if found.name:  # Loading tells what it names, and checks the other keys then.
        only(found, name, "name", ["file", "special_tokens", "revision", "bos_token", "eos_token"])
    elif found.preset:
        only(found, name, "preset", ["file", "special_tokens"])
    elif found.hf:
        only(found, name, "hf", ["revision", "bos_token", "eos_token"])
    elif not found.file:
        raise ConfigError(f"{name}: give a preset, a rank file as file, or a Hugging Face tokenizer as hf")
    elif not found.pattern:
        raise ConfigError(f"{name}: a rank file does not say how to split text; set pattern to a preset or regex")
    else:
        only(found, name, "file", ["pattern", "special_tokens", "bos_token", "eos_token"])
    return found


@dataclass(frozen=True)
class ChatConfig:
    max_length: int | None = key(count(2), "Cut longer conversations to this many tokens.")
    headers: bool = key(flag, "Whether each message starts with its role.", True)
    train_on: tuple[str, ...] = key(
        checks.roles,
        "The roles whose messages are trained, or `last` for the assistant's last message.",
        ("assistant",),
        shown="assistant",
    )
    template: str | None = key(
        checks.path, "A Jinja file, or a folder or Hub id that has a chat template.", shown="the tokenizer's own"
    )
    variables: dict[str, Any] | None = key(
        checks.variables, "Given to the template, as `{enable_thinking: false}`."
    )
    date: str | None = key(checks.date, "The date that the template sees.", shown="the day that the run began")


@accepts(flag.schema, section_schema(ChatConfig))
def chat(value: Any, name: str) -> ChatConfig | None:
    if isinstance(value, Mapping):
        return section(ChatConfig, value, name)
    return ChatConfig() if flag(value, name) else None


@dataclass(frozen=True)
class PackConfig:
    length: int = key(count(2), "The most tokens in a row.", shown="required")
    method: str = key(
        one_of(*PACK_METHODS),
        "`best_fit` cuts only a document that is longer than a row. `concatenate` fills every row but the last.",
        "best_fit",
    )


@accepts(count(2).schema, section_schema(PackConfig), {"const": False})
def pack(value: Any, name: str) -> PackConfig | None:
    if not isinstance(value, Mapping):
        return None if str(value).lower() in ("false", "none") else PackConfig(count(2)(value, name))
    if not (found := section(PackConfig, value, name)).length:
        raise ConfigError(f"{name}.length is missing: give the most tokens in a row")
    return found


@dataclass(frozen=True)
class Config:
    input: tuple[Source, ...] = key(
        sources,
        "A path, a source, or a list of either. Documents keep this order.",
        (),
        shown="required",
        shapes=Shapes.INDIRECTLY,
    )
    tokenizer: TokenizerConfig | None = key(
        tokenizer,
        "A preset, a folder, a Hub id such as `Qwen/Qwen3-8B`, or a mapping.",
        shown="required, unless all sources are finished outputs",
        shapes=Shapes.INDIRECTLY,
    )
    output: str = key(
        checks.path,
        "A folder or an fsspec URL. It must be new, empty or pretok's own.",
        shown="required",
        shapes=Shapes.NO,
    )
    format: str = key(
        one_of(*FORMATS),
        f"The layout that your trainer reads: {', '.join(FORMATS)}.",
        "npy",
        shapes=Shapes.INDIRECTLY,
    )
    shard_tokens: int = key(
        count(1), "The most tokens in a shard. A longer document gets a shard of its own.", 10**8, shown="100M"
    )
    bos: bool | None = key(flag, "Put the bos id before each document.", shown="the tokenizer's")
    eos: bool | None = key(flag, "Put the eos id after each document.", shown="the tokenizer's")
    max_run: int | Literal["auto"] | None = key(
        count(1),
        "Slice any word or stretch of whitespace that has more characters than this. `null` turns slicing off,"
        " which is the default for Hugging Face tokenizers.",
        AUTO,
        shown="25000",
        shapes=Shapes.INDIRECTLY,
        nullable=True,
    )
    allowed_special: str | tuple[str, ...] | None = key(
        checks.allowed_special, "`all`, or a list: the special tokens whose spelling in a text becomes their id."
    )
    max_tokens: int | None = key(
        count(1),
        "The most tokens in the train split. With weights, this is the size of the mix. Without them, it takes the"
        " first documents of a single source.",
    )
    validation: float = key(
        checks.share, "The share of documents for the validation split, as `0.01` or `1%`.", 0.0, shown="0"
    )
    shuffle: bool = key(flag, "Shuffle documents across the whole corpus. Weights turn this on.", False)
    seed: int = key(count(0), "The seed of the shuffle, and of what a weighted source gives.", 0)
    pack: PackConfig | None = key(
        pack, "Pack documents into rows of at most this many tokens: a number, or a mapping."
    )
    attention_mask: bool | None = key(
        flag, "In `arrow`, always write `attention_mask` and `labels`, which axolotl needs.", shown="false"
    )
    chat: ChatConfig | None = key(
        chat, "`true`, or a mapping of options, if the field holds conversations.", shown="false"
    )
    on_error: str = key(
        one_of("fail", "skip"), "`skip` counts and logs bad records, and goes on.", "fail", shapes=Shapes.NO
    )
    workers: int | None = key(
        count(1), "The number of worker processes.", shown="the usable CPUs", shapes=Shapes.NO
    )
    ray: str | None = key(checks.path, "The address of a running Ray cluster.", shapes=Shapes.NO)
    work_dir: str | None = key(
        checks.path,
        "Where unfinished work is kept. For an output behind a URL, the default is the cache folder.",
        shown="within the output",
        shapes=Shapes.NO,
    )


def settings(config: Config) -> dict[str, Any]:
    """The keys that a plan records, and that must be the same when a run resumes."""
    found = {name: getattr(config, name) for name in shaping_keys(Config)}
    if any(each.weight for each in config.input):
        found["weights"] = [(each.weight, each.max_epochs or 1.0) for each in config.input]
    found["attention_mask"] = config.attention_mask or None
    return found if config.shuffle else found | {"seed": None}


def check_config(given: Any) -> Config:
    for word in keys_of(Source) if isinstance(given, Mapping) else ():
        if word in given:
            raise ConfigError(f"unknown key {word!r}; it belongs to a source: input.{word}=...")
    config = section(Config, given, "")
    for name in ("input", "output"):
        if not getattr(config, name):
            raise ConfigError(f"{name} is missing: set it in the config, or add {name}=... to the command")
    labels = [each.label for each in config.input if each.label]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ConfigError(f"input: two sources have the label {twice[0]!r}")
    if _check_weights(config):
        if given.get("shuffle") is not None and not config.shuffle:
            raise ConfigError("shuffle: false does not go with weights, as the sources would follow one another")
        config = dataclasses.replace(config, shuffle=True)
    if config.chat and config.pack:
        if (longest := config.chat.max_length or config.pack.length) > config.pack.length:
            raise ConfigError("chat.max_length is longer than a packed row; lower it, or leave it out")
        config = dataclasses.replace(config, chat=dataclasses.replace(config.chat, max_length=longest))
    if config.chat and config.allowed_special:
        raise ConfigError("allowed_special does not go with chat: a message's content always stays text")
    return dataclasses.replace(config, input=tuple(_with_field(each, bool(config.chat)) for each in config.input))


def _check_weights(config: Config) -> bool:
    """Whether the sources have weights."""
    is_weighted = any(each.weight for each in config.input)
    for index, each in enumerate(config.input):
        if is_weighted and not each.weight:
            raise ConfigError(f"input.{index} has no weight; give one to every source, or to none")
        if each.max_epochs and (each.max_epochs < 1 or not is_weighted):
            raise ConfigError(f"input.{index}.max_epochs must be at least 1, and needs a weight to fill")
    if is_weighted and not config.max_tokens:
        raise ConfigError("weights need max_tokens, the size of the mix")
    if config.max_tokens and len(config.input) > 1 and not is_weighted:
        raise ConfigError(
            "max_tokens takes the first documents, which would drop whole sources; give each source a weight"
        )
    return is_weighted


def _with_field(source: Source, chat: bool) -> Source:
    if source.messages and (source.field or source.text or not chat):
        raise ConfigError("input: `messages` takes the place of `field`, and needs `chat: true`")
    if source.text and (source.field or chat):
        raise ConfigError("input: `text` takes the place of `field`; for chat, use `messages`")
    if source.messages or source.text or source.field:
        return source
    return dataclasses.replace(source, field="messages" if chat else "text")
