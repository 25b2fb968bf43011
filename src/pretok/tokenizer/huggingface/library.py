"""The calls that differ between `tokenizers` 1.0 and the 0.2x that transformers needs."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import tokenizers

from pretok.tokenizer.vocabulary import byte_alphabet

VERSION: str = tokenizers.__version__
Json = dict[str, Any]


def parse(data: bytes) -> Json:
    """A tokenizer.json. Its vocabulary and merges, which are large, stay unparsed."""

    def shallow(raw: Any, *kept: str) -> Json:
        parts = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
        return {key: part if key in kept else msgspec.json.decode(part) for key, part in parts.items()}

    file = shallow(data.removeprefix(b"\xef\xbb\xbf"), "model")
    return file | {
        "model": shallow(file["model"], "vocab", "merges"),
        "added_tokens": file.get("added_tokens") or [],
    }


def load(file: Json) -> Any:
    """Without the truncation, padding and dropout that the file may have been saved with."""
    if os.environ.get("TOKENIZERS_PARALLELISM") == "false" and hasattr(tokenizers, "set_max_threads"):
        tokenizers.set_max_threads(1)
    model = file["model"] | ({"dropout": None} if "dropout" in file["model"] else {})
    plain = file | {"truncation": None, "padding": None, "model": model}
    loaded = tokenizers.Tokenizer.from_str(msgspec.json.encode(plain).decode())
    return loaded.compile() if hasattr(loaded, "compile") else loaded


def encode(loaded: Any, texts: list[str]) -> list[Any]:
    """Each text's ids. Special tokens stay text, and none are added."""
    if hasattr(loaded, "encode_batch_fast"):
        loaded.encode_special_tokens = True
        return [each.ids for each in loaded.encode_batch_fast(texts, add_special_tokens=False)]
    encoded = loaded.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)
    return [np.from_dlpack(each.ids_dlpack) for each in encoded]


def added_tokens(loaded: Any) -> Mapping[int, Any]:
    return dict(loaded.added_tokens if hasattr(loaded, "added_tokens") else loaded.get_added_tokens_decoder())


def probe(normalizer: Json | None, *pre_tokenizers: Json) -> Any:
    """A tokenizer whose ids are the bytes that a normalizer and some pre-tokenizers leave of a text."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return load(
        {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": normalizer,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*pre_tokenizers, byte_level]},
            "model": {"type": "BPE", "vocab": {char: byte for byte, char in byte_alphabet().items()}, "merges": []},
        }
    )


def bytes_left(probe: Any, text: str) -> bytes:
    return np.asarray(encode(probe, [text])[0], np.uint8).tobytes()


def keeping(regex: str) -> Json:
    """A pre-tokenizer that drops all that a regex does not match."""
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Removed", "invert": True}


def parts_of(component: Json | None) -> list[Json]:
    """A normalizer's or a pre-tokenizer's parts, in order."""
    if not component or component.get("type") != "Sequence":
        return [component] if component else []
    return [
        part
        for each in component.get("normalizers") or component.get("pretokenizers", [])
        for part in parts_of(each)
    ]
