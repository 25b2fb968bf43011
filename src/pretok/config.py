"""What a config may say. Each key names the function that checks its value."""

import codecs
import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Final, Literal, TypeVar

from pretok.errors import ConfigError, suggest

Section = TypeVar("Section")
Check = Callable[[Any, str], Any]

FORMATS = ("npy", "arrow", "raw", "megatron", "datatrove", "llmc")
FILE_TYPES = ("parquet", "arrow", "jsonl", "json", "text", "csv", "tsv")
AUTO: Final = "auto"  # max_run, when the tokenizer decides
SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def wrong(key: str, expected: str, value: Any) -> ConfigError:
    return ConfigError(f"{key}: expected {expected}, but got {value!r}")


def text(value: Any, key: str) -> str:
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        return str(os.fspath(value))
    raise wrong(key, "some text", value)


def texts(value: Any, key: str) -> tuple[str, ...]:
    return tuple(text(item, key) for item in (value if isinstance(value, list | tuple | set) else [value]))


def flag(value: Any, key: str) -> bool:
    if (truth := TRUTH.get(str(value).lower())) is None:
        raise wrong(key, "true or false", value)
    return truth


def count(least: int) -> Check:
    def check(value: Any, key: str) -> int:
        digits = re.sub(r"_|[, ](?=\d{3}(?!\d))", "", str(value).lower())
        if match := re.fullmatch(r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmbgt]?)", digits):
            number = Decimal(match[1]) * SUFFIXES[match[2]]
            # To much of the world 250.000 is a quarter of a million, so it is not read as 250.
            if number == int(number) and least <= number < 2**64 and not re.fullmatch(r"\d+\.000", digits):
                return int(number)
        raise wrong(key, f"a whole number of at least {least} (250000, 1e8 and 100M all work)", value)

    return check


def share(value: Any, key: str) -> float:
    if match := re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e-\d+)?) ?(%?)", str(value).lower()):
        number = float(Decimal(match[1]) / (100 if match[2] else 1))
        if number < 1:
            return number
    raise wrong(key, "a share from 0 up to 1, such as 0.01", value)


def one_of(*choices: str) -> Check:
    def check(value: Any, key: str) -> str:
        if (choice := str(value).lower()) not in choices:
            raise ConfigError(f"{key}: unknown value {value!r}; {suggest(choice, choices)}")
        return choice

    return check


def encoding(value: Any, key: str) -> str | None:
    try:
        "".encode(text(value, key))
    except (LookupError, UnicodeError):
        raise wrong(key, "a text encoding, such as latin-1 or utf-16", value) from None
    name = codecs.lookup(value).name
    return None if name in ("utf-8", "utf-8-sig") else name


def separator(value: Any, key: str) -> str:
    """Shells and unquoted YAML leave escapes as they were typed."""
    return re.sub(r"\\([nrtf0])", lambda escape: "\n\r\t\f\0"["nrtf0".index(escape[1])], text(value, key))


def special_tokens(value: Any, key: str) -> tuple[str, ...] | dict[str, int]:
    if isinstance(value, Mapping):
        return {text(name, key): count(0)(id_, f"{key}.{name}") for name, id_ in value.items()}
    return texts(value, key)


def data_files(value: Any, key: str) -> Any:
    if isinstance(value, Mapping):
        return {split: list(texts(files, key)) for split, files in value.items()}
    return list(texts(value, key))


def key(check: Check, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"check": check})


def section(kind: type[Section], given: Any, name: str) -> Section:
    """Check a mapping against one of the classes below."""
    if not isinstance(given, Mapping):
        raise wrong(name or "the config", "keys and values", given)
    checks = {field.name: field.metadata["check"] for field in dataclasses.fields(kind) if field.metadata}  # type: ignore[arg-type]
    values = {}
    for word, value in given.items():
        path = f"{name}.{word}" if name else str(word)
        if word not in checks:
            hint = "it belongs to a source: input.{}=..." if not name and word in SOURCE_KEYS else ""
            raise ConfigError(f"unknown key {path!r}; {hint.format(word) or suggest(str(word), checks)}")
        if value is not None or word == "max_run":  # Any other key that is left empty keeps its default.
            values[word] = value if value is None else checks[word](value, path)
    return kind(**values)


def given_keys(values: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(values).items() if value is not None}


def only(values: Any, name: str, kind: str, allowed: Iterable[str]) -> None:
    if stray := sorted(given_keys(values).keys() - {kind, *allowed}):
        raise ConfigError(f"{name}: {stray[0]!r} does not go with {kind!r}")


@dataclass(frozen=True)
class Source:
    path: str | None = key(text)
    dataset: str | None = key(text)
    name: str | None = key(text)
    split: str | None = key(text)
    revision: str | None = key(text)
    data_files: Any = key(data_files)
    field: str | None = key(text)
    type: str | None = key(one_of(*FILE_TYPES))
    encoding: str | None = key(encoding)
    separator: str | None = key(separator)
    quoted: bool | None = key(flag)
    rows: Any = None  # a Dataset or IterableDataset object


SOURCE_KEYS = {field.name for field in dataclasses.fields(Source) if field.metadata}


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
        only(found, name, "dataset", ["field"])
        return dataclasses.replace(found, rows=value["dataset"])
    found = section(Source, value, name)
    if found.path:
        only(found, name, "path", ["field", "type", "split", "encoding", "separator", "quoted"])
    elif found.dataset:
        only(found, name, "dataset", ["field", "name", "split", "revision", "data_files", "encoding", "quoted"])
    else:
        raise ConfigError(f"{name}: a source needs a path or a dataset")
    return found


def sources(value: Any, name: str) -> tuple[Source, ...]:
    if isinstance(value, list | tuple):
        return tuple(source(item, f"{name}.{index}") for index, item in enumerate(value))
    return (source(value, name),)


@dataclass(frozen=True)
class TokenizerConfig:
    preset: str | None = key(text)
    hf: str | None = key(text)
    file: str | None = key(text)
    pattern: str | None = key(text)
    revision: str | None = key(text)
    special_tokens: tuple[str, ...] | dict[str, int] | None = key(special_tokens)
    bos_token: str | None = key(text)
    eos_token: str | None = key(text)


def tokenizer(value: Any, name: str) -> TokenizerConfig:
    found = section(TokenizerConfig, value if isinstance(value, Mapping) else {"preset": value}, name)
    if found.preset:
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
    max_length: int | None = key(count(2))
    headers: bool = key(flag, True)
    train_on: tuple[str, ...] = key(texts, ("assistant",))


def chat(value: Any, name: str) -> ChatConfig | None:
    if isinstance(value, Mapping):
        return section(ChatConfig, value, name)
    return ChatConfig() if flag(value, name) else None


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:  # A container's quota does not show in its affinity.
        with open("/sys/fs/cgroup/cpu.max", "rb") as file:
            quota, period = map(int, file.read().split())
        return max(1, min(cpus, -(-quota // period)))
    except (OSError, ValueError):
        return cpus


@dataclass(frozen=True)
class Config:
    input: tuple[Source, ...] = key(sources, ())
    tokenizer: TokenizerConfig = key(tokenizer)
    output: str = key(text)
    format: str = key(one_of(*FORMATS), "npy")
    shard_tokens: int = key(count(1), 100_000_000)
    bos: bool | None = key(flag)
    eos: bool | None = key(flag)
    max_run: int | Literal["auto"] | None = key(count(1), AUTO)
    max_tokens: int | None = key(count(1))
    validation: float = key(share, 0.0)
    shuffle: bool = key(flag, False)
    seed: int = key(count(0), 0)
    chat: ChatConfig | None = key(chat)
    on_error: str = key(one_of("fail", "skip"), "fail")
    workers: int | None = key(count(1))
    ray: str | None = key(text)
    work_dir: str | None = key(text)


def check_config(given: Any) -> Config:
    config = section(Config, given, "")
    for name in ("input", "tokenizer", "output"):
        if not getattr(config, name):
            raise ConfigError(f"{name} is missing: set it in the config, or add {name}=... to the command")
    if config.max_tokens and len(config.input) > 1:
        raise ConfigError("max_tokens takes the first documents, which would drop whole sources; use one source")
    field = "messages" if config.chat else "text"
    filled = tuple(dataclasses.replace(source, field=source.field or field) for source in config.input)
    return dataclasses.replace(config, input=filled)
