"""From a tokenizer's config to a Tokenizer."""

import hashlib
import importlib.util
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pretok.config import AUTO, TokenizerConfig, count, given_keys, keys
from pretok.errors import ConfigError, missing_extra, printable
from pretok.fs.cache import cached
from pretok.tokenizer import splitters
from pretok.tokenizer.api import Tokenizer
from pretok.tokenizer.backends import Backend, Tiktoken
from pretok.tokenizer.presets import ALIASES, PRESETS, Preset, Rules, torchtune_tokens
from pretok.tokenizer.vocabulary import Vocabulary, byte_alphabet, hub_file, parse, read_bytes

log = logging.getLogger(__name__)
DEFAULT_MAX_RUN = 25_000
MAX_VOCABULARY = 1 << 24
MOST_PRESET_RANKS = 1_000_000


def load_tokenizer(tokenizer: Any, max_run: int | Literal["auto"] | None = AUTO) -> Tokenizer:
    """Load a preset, a folder or a Hub model by name, or anything else that a config's `tokenizer` key takes."""
    config = tokenizer if isinstance(tokenizer, TokenizerConfig) else keys.tokenizer(tokenizer, "tokenizer")
    if config.name:
        kind = "hf" if _is_hugging_face(config.name) else "preset"
        config = keys.tokenizer(given_keys(config) | {"name": None, kind: config.name}, "tokenizer")
    if max_run == AUTO:
        max_run = None if config.hf else DEFAULT_MAX_RUN
    elif max_run is not None:
        max_run = count(1)(max_run, "max_run")
    backend: Backend
    if config.hf:
        from pretok.tokenizer.huggingface import folder

        name, (backend, rules, size) = config.hf, folder.load(config)
    else:
        name = preset_name(config.preset, "tokenizer") if config.preset else Path(str(config.file)).name
        backend, rules = _from_preset(name, config) if config.preset else _from_file(config)
        size = max([backend.vocabulary.size, *(id_ + 1 for id_ in backend.special_tokens.values())])
    if size > MAX_VOCABULARY:
        raise ConfigError(f"tokenizer: {name} has the id {size - 1}; the limit is {MAX_VOCABULARY - 1}")
    if isinstance(reason := backend.for_engine(), str):
        message = "The compiled encoder cannot run %s: %s. It runs on %s, which is slower."
        log.warning(message, printable(name), printable(reason), backend.version)
    return Tokenizer(name, backend, rules, size, max_run, config)


def _is_hugging_face(name: str) -> bool:
    is_preset = ALIASES.get(name.lower(), name.lower()) in PRESETS
    return not is_preset and ("/" in name or os.path.exists(os.path.expanduser(name)))


def preset_name(name: str, key: str, others: Iterable[str] = ()) -> str:
    if (found := ALIASES.get(name.lower(), name.lower())) in PRESETS:
        return found
    # The nearest name is no good guess: gpt-4o does not have the tokenizer of gpt4.
    otherwise = "a regex" if others else "a folder or a Hub id (org/name) as the tokenizer"
    raise ConfigError(
        f"{key}: unknown preset {name!r}; choose from {', '.join([*PRESETS, *others])}, or give {otherwise}"
    )


def _from_preset(name: str, config: TokenizerConfig) -> tuple[Tiktoken, Rules]:
    preset = PRESETS[name]
    names = preset.special_tokens
    if config.special_tokens is not None:
        if name != "llama3-torchtune":
            raise ConfigError("tokenizer.special_tokens: of the presets, only llama3-torchtune takes a list")
        names = torchtune_tokens(config.special_tokens)
    if config.file:
        vocabulary = _checked(read_bytes(config.file), config.file, name, preset)
    elif preset.origin.startswith("hub:"):  # Kept as a rank file, to spare each run the Hub's client.
        data = cached("vocabulary", preset.origin, lambda: _checked(_fetch(name), preset.origin, name, preset).data)
        vocabulary = _checked(data, preset.origin, name, preset)
    else:
        vocabulary = _checked(_fetch(name), preset.origin, name, preset)
    if vocabulary.size > MOST_PRESET_RANKS:
        raise ConfigError(f"{config.file} has ranks up to {vocabulary.size - 1}, which is not {name}'s vocabulary")
    if vocabulary.size < preset.least_ranks:
        log.warning(
            "%s has only %d ranks, too few for %s: is it cut short? Its special ids start there.",
            *(printable(config.file or preset.origin), vocabulary.size, name),
        )
    special = _numbered(names, vocabulary)
    added = {text: special[token] for token, text in preset.added_tokens.items()}
    return Tiktoken(special, vocabulary, preset.pattern, preset.replacements, added), preset.rules


def _fetch(name: str) -> bytes:
    preset = PRESETS[name]
    scheme, _, place = preset.origin.partition(":")
    if scheme == "llama-models":
        if not (package := importlib.util.find_spec("llama_models")):
            raise missing_extra(f"without a file ({{preset: {name}, file: tokenizer.model}}), {name}", "llama")
        return read_bytes(Path(next(iter(package.submodule_search_locations or ())), place))
    try:
        if scheme != "hub":
            from tiktoken.load import read_file_cached

            return read_file_cached(preset.origin, preset.sha256)
        owner, repository, file = place.split("/", 2)
        if data := hub_file(f"{owner}/{repository}", file):
            return data
        problem = "the Hub does not answer, or lacks the file"
    except (OSError, ValueError) as error:
        problem = str(error)[:200]
    raise ConfigError(
        f"cannot download {preset.origin}: {problem}\nWith a copy, use {{preset: {name}, file: PATH}}"
    )


def _checked(data: bytes, origin: str, name: str, preset: Preset) -> Vocabulary:
    if preset.ranks and hashlib.sha256(data).hexdigest() == preset.sha256:
        return Vocabulary(data, preset.ranks)
    vocabulary = _from_gpt2_json(data, origin) if name == "gpt2" and data.startswith(b"{") else parse(data, origin)
    if preset.sha256 not in (None, vocabulary.sha256):
        raise ConfigError(
            f"{origin} is not the vocabulary of {name}: its SHA-256 hash is {vocabulary.sha256},"
            f" not {preset.sha256}. For a vocabulary of your own, write {{file: PATH, pattern: {name}}}"
        )
    return vocabulary


def _from_gpt2_json(data: bytes, origin: str) -> Vocabulary:
    as_byte = {char: byte for byte, char in byte_alphabet().items()}
    try:
        ranks = {bytes(map(as_byte.__getitem__, token)): rank for token, rank in json.loads(data).items()}
        del ranks[b"<|endoftext|>"]
        return Vocabulary.from_ranks(ranks)
    except ValueError, LookupError, TypeError:
        raise ConfigError(f"{origin} is not GPT-2's vocab.json") from None


def _from_file(config: TokenizerConfig) -> tuple[Tiktoken, Rules]:
    assert config.file and config.pattern
    pattern = config.pattern
    if re.fullmatch(r"\w[\w.-]*", pattern):  # As a regex, this could only match itself.
        pattern = (
            splitters.BY_NAME.get(pattern.lower())
            or PRESETS[preset_name(pattern, "tokenizer.pattern", splitters.BY_NAME)].pattern
        )
    vocabulary = parse(read_bytes(config.file), config.file)
    special = _numbered(config.special_tokens or (), vocabulary)
    taken = set(vocabulary.ranks.values())
    for name, id_ in special.items():
        if id_ in taken:
            raise ConfigError(f"tokenizer.special_tokens: the id {id_} of {name} belongs to another token")
        taken.add(id_)
    rules = Rules(config.bos_token, config.eos_token, adds_bos=config.bos_token is not None)
    backend = Tiktoken(special, vocabulary, pattern, {}, {})
    try:
        _ = pattern in splitters.SPLITTERS or backend.encoding
    except ValueError as error:
        raise ConfigError(f"tokenizer.pattern is no valid regex: {error}") from None
    return backend, rules


def _numbered(names: tuple[str, ...] | dict[str, int], vocabulary: Vocabulary) -> dict[str, int]:
    if isinstance(names, dict):
        return dict(names)
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise ConfigError(f"tokenizer.special_tokens: {twice[0]} is listed twice")
    return {name: vocabulary.size + index for index, name in enumerate(names)}
