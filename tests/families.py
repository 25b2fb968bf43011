"""Hugging Face tokenizers of every family that the engine runs: real ones, and small ones like them."""

import collections
import itertools
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from helpers import write

import pretok
from pretok.tokenizer import splitters
from pretok.tokenizer.vocabulary import byte_alphabet

HUB = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "EleutherAI/pythia-70m",
    "allenai/OLMo-2-0425-1B-Instruct",
]
# PRETOK_TEST_TOKENIZERS may name a folder with a folder for each further tokenizer, such as gated ones.
FURTHER = sorted(map(str, Path(os.environ.get("PRETOK_TEST_TOKENIZERS", "none")).glob("*")))
real = pytest.mark.parametrize("model", HUB + FURTHER, ids=os.path.basename)


def byte_level(prefix=False, regex=True):
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": regex}


def chain(*parts):
    return {"type": "Sequence", "pretokenizers": list(parts)}


def split(*patterns, behavior="Isolated", invert=False):
    parts = (
        {"type": "Split", "pattern": {"Regex": each}, "behavior": behavior, "invert": invert} for each in patterns
    )
    return chain(*parts, byte_level(regex=False))


def metaspace(scheme, split=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


NFC = {"type": "NFC"}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, REPLACE]}
# The normalizer and the pre-tokenizer of each.
BYTE_LEVEL = {
    "gpt2": (None, byte_level()),
    "gpt2 with a prefix space": (NFC, byte_level(prefix=True)),
    "pythia": (NFC, byte_level()),
    "starcoder2": (None, chain({"type": "Digits", "individual_digits": True}, byte_level())),
    "llama3, glm": (None, split(splitters.LLAMA3)),
    "olmo2, phi4": (None, split(splitters.LLAMA3, behavior="Removed", invert=True)),
    "cl100k, exported": (None, split(splitters.for_tokenizers(splitters.CL100K))),
    "qwen2": (NFC, split(splitters.QWEN2)),
    "qwen3.5": (NFC, split(splitters.QWEN35)),
    "deepseek": (None, split(*splitters.DEEPSEEK)),
    "gpt-oss": (None, split(splitters.O200K)),
    "tekken": (None, split(splitters.TEKKEN)),
    "kimi": (None, split(splitters.KIMI)),
    "nanochat": (None, split(splitters.NANOCHAT)),
}
SENTENCEPIECE = {
    "llama2": (PREPEND, None),
    "mistral 0.3": (None, metaspace("first")),
    "metaspace always": (None, metaspace("always")),
    "metaspace that splits": (None, metaspace("always", split=True)),
    "metaspace never": (None, metaspace("never")),
    "gemma": (
        REPLACE,
        {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False},
    ),
}
PIPELINES = BYTE_LEVEL | SENTENCEPIECE
family = pytest.mark.parametrize("name", PIPELINES)


def added(content, *flags):
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def units(name, text):
    """What merging starts from."""
    if name in SENTENCEPIECE:
        return list(text.replace(" ", "▁"))
    return list(text.encode().decode("latin-1").translate(byte_alphabet()))


def train(name, texts, count, rng):
    """Merges of frequent neighbours, in whole texts. So tokens cross every kind of border that a pattern has."""
    words, merges = [units(name, text) for text in texts], []
    for _ in range(count):
        if not (common := collections.Counter(itertools.chain(*map(itertools.pairwise, words))).most_common(8)):
            break
        merges.append(pair := rng.choice(common)[0])
        for word in words:
            for at in reversed(range(len(word) - 1)):
                if tuple(word[at : at + 2]) == pair:
                    word[at : at + 2] = ["".join(pair)]
    return merges


def definition(name, merges, added_tokens=(), lacking="", seed=0, **options):
    """A tokenizer.json, whose ids are in no order."""
    first = (
        [f"<0x{byte:02X}>" for byte in range(256)] + ["▁"] if name in SENTENCEPIECE else byte_alphabet().values()
    )
    names = list(
        dict.fromkeys(
            [*(unit for unit in first if unit not in lacking), *itertools.chain(*merges), *map("".join, merges)]
        )
    )
    random.Random(seed).shuffle(names)
    model = {"type": "BPE", "vocab": {token: id_ for id_, token in enumerate(names)}, "merges": merges}
    normalizer, pre_tokenizer = PIPELINES[name]
    return {
        "version": "1.0",
        "added_tokens": list(added_tokens),
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "decoder": None if name in SENTENCEPIECE else byte_level(),
        "model": model | {"byte_fallback": name in SENTENCEPIECE} | options,
    }


def compiled(file, **options):
    tokenizer = pretok.load_tokenizer(write("tokenizer/tokenizer.json", json.dumps(file)), **options)
    assert tokenizer.definition, tokenizer.backend.for_engine()
    return tokenizer


def library_ids(data, texts, special_stays_text=True):
    """By the installed library, with none of pretok's code."""
    theirs = tokenizers.Tokenizer.from_str(data.decode())
    if hasattr(theirs, "compile"):
        options = {"encode_special_tokens": special_stays_text}
        return [each.ids for each in theirs.compile().encode_batch(texts, add_special_tokens=False, **options)]
    theirs.encode_special_tokens = special_stays_text
    return [each.ids for each in theirs.encode_batch_fast(texts, add_special_tokens=False)]


def assert_as_library(tokenizer, texts, allowed_special=()):
    encoded = tokenizer.encode_batch(texts, allowed_special=allowed_special)
    ours = np.split(encoded.values.to_numpy(), encoded.offsets.to_numpy()[1:-1])
    theirs = library_ids(tokenizer.backend.data, texts, not allowed_special)
    for text, ids, expected in zip(texts, ours, theirs, strict=True):
        assert ids.tolist() == expected, ascii(text[:300])
    for text, expected in zip(texts[:50], theirs, strict=False):
        assert tokenizer.encode(text, allowed_special=allowed_special).tolist() == expected, ascii(text[:300])
