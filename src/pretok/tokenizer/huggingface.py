"""Hugging Face tokenizers, run by their own library: 1.0 and later, or the 0.2x that transformers needs."""

import functools
import hashlib
import json
import os
import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.config import TokenizerConfig
from pretok.documents import Documents
from pretok.errors import ConfigError, missing_extra
from pretok.tokenizer.backends import Backend
from pretok.tokenizer.presets import Rules
from pretok.tokenizer.vocabulary import byte_alphabet, hub_file, read_bytes

SETTINGS_FILES = (
    "config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)  # the last one counts most


@dataclass
class HuggingFace(Backend):
    definition: bytes = field(repr=False)  # tokenizer.json

    def _load(self, definition: dict[str, Any]) -> Any:
        try:
            import tokenizers
        except ImportError:
            raise missing_extra("a Hugging Face tokenizer", "hf") from None
        if os.environ.get("TOKENIZERS_PARALLELISM") == "false" and hasattr(tokenizers, "set_max_threads"):
            tokenizers.set_max_threads(1)
        model = definition["model"] | ({"dropout": None} if "dropout" in definition["model"] else {})
        plain = definition | {"truncation": None, "padding": None, "model": model}
        loaded = tokenizers.Tokenizer.from_str(json.dumps(plain))
        return loaded.compile() if hasattr(loaded, "compile") else loaded

    @functools.cached_property
    def library(self) -> Any:
        return self._load(json.loads(self.definition))

    @functools.cached_property
    def _for_text(self) -> Any:
        """The tokenizer, unable to find special tokens in text."""
        definition = json.loads(self.definition)
        if not isinstance(definition["model"].get("vocab"), list):
            return self.library
        # A Unigram model holds its special tokens as pieces too, so they get names that no text spells.
        secret, added = uuid.uuid4().hex, definition["added_tokens"]
        names = {token["content"]: token["content"] + secret for token in added if token["special"]}
        for token in added:
            token["content"] = names.get(token["content"], token["content"])
        for piece in definition["model"]["vocab"]:
            piece[0] = names.get(piece[0], piece[0])
        return self._load(definition | {"post_processor": None})

    @property
    def added(self) -> dict[int, Any]:
        library = self.library
        return dict(
            library.added_tokens if hasattr(library, "added_tokens") else library.get_added_tokens_decoder()
        )

    def identity(self) -> dict[str, Any]:
        return {"vocabulary_sha256": hashlib.sha256(self.definition).hexdigest(), "pattern": None}

    def tokens(self) -> dict[int, bytes]:
        added = self.added
        byte_level = "ByteLevel" in json.dumps(json.loads(self.definition).get("decoder"))
        as_latin = {ord(char): byte for byte, char in byte_alphabet().items()}

        def spelling(name: str) -> bytes:
            if byte_level:
                return name.translate(as_latin).encode("latin-1", "replace")
            return bytes.fromhex(name[3:5]) if re.fullmatch("<0x..>", name) else name.replace("▁", " ").encode()

        ordinary = {id_: spelling(name) for name, id_ in self.library.get_vocab().items() if id_ not in added}
        return ordinary | {id_: token.content.encode() for id_, token in added.items() if not token.special}

    def encode_slices(self, slices: list[str]) -> Documents:
        library = self._for_text
        if hasattr(library, "encode_batch_fast"):
            library.encode_special_tokens = True
            return Documents.from_lists(
                [each.ids for each in library.encode_batch_fast(slices, add_special_tokens=False)]
            )
        encoded = library.encode_batch(slices, add_special_tokens=False, encode_special_tokens=True)
        return Documents.from_lists([np.from_dlpack(each.ids_dlpack) for each in encoded])

    def decode(self, ids: NDArray[Any]) -> str | None:
        return None if self._joins_bytes else str(self.library.decode(ids.tolist(), skip_special_tokens=False))

    @functools.cached_property
    def _joins_bytes(self) -> bool:
        return bool((json.loads(self.definition).get("decoder") or {}).get("type") == "ByteLevel")


def load(config: TokenizerConfig) -> tuple[HuggingFace, dict[str, int], Rules, int]:
    """The backend, its special tokens, its rules and its size."""
    assert config.hf
    local = Path(config.hf).expanduser()
    folder = local.parent if local.is_file() else local

    def read(name: str) -> bytes | None:
        if local.exists():
            return read_bytes(folder / name) if (folder / name).exists() else None
        return hub_file(str(config.hf), name, config.revision)

    if not (definition := read_bytes(local) if local.is_file() else read("tokenizer.json")):
        other = "" if local.exists() else " at that revision, or the Hub cannot be reached"
        raise ConfigError(f"tokenizer.hf: {config.hf} has no tokenizer.json{other}; transformers can save one")
    backend, name = HuggingFace(definition), "tokenizer.json"
    settings: dict[str, Any] = {}
    try:
        library = backend.library
        for name in SETTINGS_FILES:
            settings |= {key: value for key, value in json.loads(read(name) or "{}").items() if value is not None}
    except ConfigError:
        raise
    except Exception as error:  # the class that tokenizers 0.2x raises
        raise ConfigError(f"tokenizer.hf: cannot read {name} of {config.hf}: {error}") from None

    # What the tokenizer puts around a text shows in an example.
    bare, marked = (library.encode("a", add_special_tokens=add).ids for add in (False, True))
    before = marked[: marked.index(bare[0])] if bare else []
    after = marked[len(before) + len(bare) :]

    special = {each.content: id_ for id_, each in backend.added.items() if each.special}

    def token(role: str, around: list[int]) -> str | None:
        named, id_ = settings.get(f"{role}_token"), settings.get(f"{role}_token_id")
        if named:
            return str(named["content"] if isinstance(named, dict) else named)
        if around:
            return str(library.id_to_token(around[0]))
        ids: list[Any] = id_ if isinstance(id_, list) else [id_]
        # The id of an ordinary token can only be another tokenizer's.
        return next((name for name, id_ in special.items() if [id_] == ids[:1]), None)

    rules = Rules(
        bos=config.bos_token or (library.id_to_token(before[0]) if before else token("bos", [])),
        eos=config.eos_token or token("eos", after),
        adds_bos=bool(config.bos_token or before or (settings.get("add_bos_token") and token("bos", []))),
        pad=token("pad", []),
        hub_id=None if local.exists() else config.hf,
    )
    markers = {name: library.token_to_id(name) for name in (rules.bos, rules.eos, rules.pad) if name}
    special |= {name: id_ for name, id_ in markers.items() if id_ is not None}
    return (
        backend,
        dict(sorted(special.items(), key=lambda item: item[1])),
        rules,
        max(library.get_vocab().values()) + 1,
    )
