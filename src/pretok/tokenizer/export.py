"""Writes a vocabulary for other programs."""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pretok.errors import ConfigError, PretokError
from pretok.tokenizer import reference, splitters
from pretok.tokenizer.api import Tokenizer
from pretok.tokenizer.backends import Tiktoken
from pretok.tokenizer.chat.built_in import as_template
from pretok.tokenizer.vocabulary import byte_alphabet

ALPHABET = byte_alphabet()


def export(tokenizer: Tokenizer, path: Path, to: str) -> None:
    """Write a file, or for `hf` a folder. A file with other content is never overwritten."""
    if not isinstance(tokenizer.backend, Tiktoken):
        raise ConfigError(f"{tokenizer.name} is a Hugging Face tokenizer; only presets and rank files are exported")
    made = WRITERS[to](tokenizer, tokenizer.backend)
    files = {path / name: data for name, data in made.items()} if isinstance(made, dict) else {path: made}
    try:
        for file, data in files.items():
            if file.exists() and file.read_bytes() != data:
                raise ConfigError(f"{file} exists and holds something else; remove it, or choose another name")
        for file, data in files.items():
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
    except OSError as error:
        raise PretokError(f"cannot write {path}: {error.strerror}") from None


def _names(tokenizer: Tokenizer, backend: Tiktoken) -> dict[int, str]:
    """A name for each id that is no rank: a special token's, or a placeholder for a gap."""
    named = {id_: name for name, id_ in tokenizer.special_tokens.items()}
    others = sorted(set(range(tokenizer.vocab_size)) - set(backend.vocabulary.ranks.values()))
    return {id_: named.get(id_, f"<|unassigned_{id_}|>") for id_ in others}


def _visible(token: bytes) -> str:
    return token.decode("latin-1").translate(ALPHABET)


def _llama2c(tokenizer: Tokenizer, backend: Tiktoken) -> bytes:
    spelt = {id_: name.encode() for id_, name in _names(tokenizer, backend).items()} | tokenizer.tokens
    entries = (struct.pack("<fI", id_, len(token)) + token for id_, token in sorted(spelt.items()))
    return struct.pack("<I", max(map(len, spelt.values()))) + b"".join(entries)


def _merges(_: Tokenizer, backend: Tiktoken) -> bytes:
    """GPT-2's merges.txt. A token that merging never arrives at has no line."""
    ranks = backend.vocabulary.ranks
    pairs = filter(None, (reference.last_merge(token, ranks) for token in ranks))
    return "".join(
        ["#version: 0.2\n", *(f"{_visible(left)} {_visible(right)}\n" for left, right in pairs)]
    ).encode()


def _hugging_face(tokenizer: Tokenizer, backend: Tiktoken) -> dict[str, bytes]:
    ranks, names = backend.vocabulary.ranks, _names(tokenizer, backend)
    spaces = {id_: content for content, id_ in backend.added_tokens.items()}
    switches = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": id_, "content": spaces.get(id_, name), "special": id_ not in spaces, **switches}
        for id_, name in names.items()
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    pattern = {"Regex": splitters.for_tokenizers(backend.pattern)}
    breaks = [
        {"type": "Replace", "pattern": {"String": tag}, "content": new} for tag, new in backend.replacements.items()
    ]
    definition = {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "Sequence", "normalizers": breaks} if breaks else None,
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False},
                byte_level,
            ],
        },
        "post_processor": _adding_bos(tokenizer) if tokenizer.rules.adds_bos else None,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": {_visible(token): rank for token, rank in ranks.items()}
            | {t["content"]: t["id"] for t in added},
            "merges": [[_visible(left), _visible(right)] for left, right, _ in backend.vocabulary.merges()],
        },
    }
    rules = tokenizer.rules
    markers = {"bos_token": rules.bos, "eos_token": rules.eos, "pad_token": rules.pad}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    contents = {
        "tokenizer.json": definition,
        "tokenizer_config.json": settings | {k: v for k, v in markers.items() if v},
    }
    files = {name: json.dumps(content, ensure_ascii=False).encode() for name, content in contents.items()}
    return files | ({"chat_template.jinja": as_template(tokenizer).encode()} if rules.chat else {})


def _adding_bos(tokenizer: Tokenizer) -> dict[str, Any]:
    name = tokenizer.rules.bos
    bos = {"SpecialToken": {"id": name, "type_id": 0}}
    first, second = ({"Sequence": {"id": id_, "type_id": 0}} for id_ in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [bos, first],
        "pair": [bos, first, bos, second],
        "special_tokens": {name: {"id": name, "ids": [tokenizer.bos_id], "tokens": [name]}},
    }


WRITERS: dict[str, Callable[[Tokenizer, Tiktoken], bytes | dict[str, bytes]]] = {
    "llama2c": _llama2c,
    "tiktoken": lambda _, backend: backend.vocabulary.data,
    "merges": _merges,
    "hf": _hugging_face,
}
