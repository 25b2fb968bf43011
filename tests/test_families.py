"""For every family of tokenizer.json, the engine gives the ids of the installed `tokenizers`."""

import functools
import itertools
import json
import random
import sys
import unicodedata

import pytest
import tokenizers
from families import (
    BYTE_LEVEL,
    NFC,
    PIPELINES,
    added,
    assert_as_library,
    compiled,
    definition,
    family,
    real,
    train,
    units,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from test_encoder import ATOMS, random_texts
from test_tokenizers import TEXTS

import pretok
from pretok.tokenizer.engine import characters, layout

heavy = pytest.mark.heavy
IS_QUICK = hasattr(tokenizers.Tokenizer, "compile")  # from 1.0 on
MARKS = [
    *"e\u0301\u0316\u0338>\u212a\u0958\u09c7\u09be\u0995\u1100\u1161\u11a8가\u0344\u1df6\u0897▁\U00011de0\x04",
    "▁▁",
]
POINTS = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
CONTEXTS = ["a{0}b {0}{0}1", "A{0}A'{0} \n{0}  {0}", "1{0}.{0}\n", "的{0}的。{0}。", "e\u0301{0}\u0316{0}\u0301"]


@functools.cache
def load(model):
    tokenizer = pretok.load_tokenizer(model)
    assert tokenizer.definition
    return tokenizer


def mixed(rng, atoms, count, length):
    return [
        "".join(rng.choices(rng.sample(atoms, rng.randint(1, min(9, len(atoms)))), k=rng.randint(0, length)))
        for _ in range(count)
    ]


def any_pair_merges(name, text):
    """Real vocabularies hide a wrong split where no token crosses it. Here any two units merge."""
    used = sorted(set(units(name, text)))
    pairs = list(itertools.product(used, used))
    random.Random(0).shuffle(pairs)
    # tokenizers 1.0.1 panics when more than 65,535 merges join tokens as low as these.
    return compiled(definition(name, pairs[:65_000]))


def in_context(context, points):
    return ["".join(map(context.format, points[start : start + 200])) for start in range(0, len(points), 200)]


@real
def test_real_files(model):
    tokenizer, rng = load(model), random.Random(0)
    assert_as_library(tokenizer, TEXTS + random_texts(0, 3000, 30) + mixed(rng, ATOMS + MARKS, 3000, 20))
    names = list(tokenizer.backend.contents.added_tokens)
    names = names[:20] + names[-20:] + rng.sample(names, min(len(names), 40))
    borders = ["", "a", " ", "  ", "\n", "1", "中", "\u0338", "<", "▁", "'s"]
    texts = [before + name + after for name in names for before in borders for after in [*borders, name, name[:-1]]]
    for allowed in ((), "all"):
        assert_as_library(tokenizer, texts, allowed)


@heavy
@real
def test_every_vocabulary_entry(model):
    texts = [token.decode(errors="replace") for token in load(model).tokens.values()]
    assert_as_library(load(model), texts + [f"{text} {text}" for text in texts[::5]])


@family
def test_splitting_shows_in_every_id(name):
    short = ["".join(atoms) for atoms in itertools.product("aA1'/. \n中\u0301\xa0é\x00", repeat=4)]
    texts = (
        short + mixed(random.Random(0), ATOMS + MARKS, 4000, 20) + mixed(random.Random(1), ATOMS + MARKS, 6, 20_000)
    )
    assert_as_library(any_pair_merges(name, "".join(ATOMS + MARKS)), texts)


@heavy
@pytest.mark.parametrize("name", BYTE_LEVEL)
def test_cuts_on_all_short_strings(name):
    alphabet = "sA1'/. \n中。\u0301\xa0я\x00"
    assert_as_library(
        any_pair_merges(name, alphabet),
        ["".join(each) for each in itertools.product(alphabet, repeat=5)][:: 1 if IS_QUICK else 7],
    )


@heavy
@pytest.mark.parametrize("name", [*BYTE_LEVEL, "llama2", "gemma"])
def test_every_code_point(name):
    """All of them in one context, and in the others those of the planes that Unicode has begun to fill."""
    filled = [point for point in POINTS if point < "\U00034000" or "\U000e0000" <= point < "\U000e0200"]
    tokenizer = any_pair_merges(
        name, "".join(POINTS[:0x100] + CONTEXTS + (POINTS[::61] if name in BYTE_LEVEL else []))
    )
    assert_as_library(tokenizer, in_context(CONTEXTS[0], POINTS if IS_QUICK else filled))
    for context in CONTEXTS[1:]:
        # The older library is slow. Ideographs and Hangul, which are most characters, are all alike.
        assert_as_library(
            tokenizer,
            in_context(
                context, filled if IS_QUICK else filled[:0x3400] + filled[0xA000:0xAC40] + filled[0xF000:0x1F800]
            ),
        )


FLAGS = st.lists(st.sampled_from(["special", "normalized"]), unique=True)
CONTENTS = ["<s>", "<s>a", "s>", "<", "  ", "    ", "\n", "\n\n", "▁▁", "▁a", "a b", "e\u0301", "K", "中文", "1"]


@family
@pytest.mark.parametrize("examples", [6, pytest.param(60, marks=heavy)])
def test_random_vocabularies_and_added_tokens(name, examples):
    @settings(max_examples=examples)
    @given(seed=st.integers(0, 1 << 32), data=st.data())
    def check(seed, data):
        rng = random.Random(seed)
        contents = rng.sample(CONTENTS, rng.randint(0, 5))
        strips = all(content == content.strip() for content in contents)
        tokens = []
        for content in contents:
            flags = data.draw(FLAGS)
            tokens.append(
                added(
                    content,
                    *flags,
                    *rng.sample(
                        ["lstrip", "rstrip"],
                        rng.randint(0, 2) * (strips and not flags[1:] and flags != ["normalized"]),
                    ),
                )
            )
        atoms = [*rng.sample(ATOMS, 12), *rng.sample(MARKS, 4), *" a中文丁。", *contents * 2]
        merges = train(name, mixed(rng, atoms, 30, 12), rng.choice([3, 20, 120]), rng)
        if rng.random() < 0.3:
            rng.shuffle(merges)
        options = (
            {}
            if name not in BYTE_LEVEL
            else {"ignore_merges": rng.random() < 0.5, "lacking": rng.choice(["", "ĄĀ", "Ą¸"])}
        )
        tokenizer = compiled(definition(name, merges, tokens, seed=seed, **options))
        texts = mixed(rng, atoms, 500, 14) + mixed(rng, atoms, 3, 9000)
        for allowed in ((), "all"):
            assert_as_library(tokenizer, texts, allowed)

    check()


@pytest.mark.parametrize("name", ["qwen2", "llama2", "mistral 0.3"])
@pytest.mark.parametrize("max_run", [1, 3])
def test_text_that_grows_as_much_as_it_can(name, max_run):
    tokenizer = compiled(definition(name, [], [added("\n")]), max_run=max_run)
    texts = [
        unit * count for unit in ("a\n", "\n", "a", "\U0001d160", "") for count in (1, 1000, 2048, 4096, 40_000)
    ]
    for text, ids in zip(texts, tokenizer.encode_batch(texts).to_pylist(), strict=True):
        assert ids == tokenizer.encode(text).tolist() == tokenizer.encode_reference(text).tolist()


def test_nfc_of_any_two_characters_that_it_may_touch():
    flags, rng = characters.nfc_flags(), random.Random(0)
    known = [
        point
        for point in POINTS[:0x20000]
        if flags[ord(point)] and unicodedata.category(point) != "Cn" and not "각" < point <= "힣"
    ]
    decomposed = [unicodedata.normalize("NFD", point) for point in known]
    tokenizer = compiled(definition("qwen2", []))
    assert PIPELINES["qwen2"][0] == NFC
    assert_as_library(tokenizer, decomposed + mixed(rng, known + decomposed + MARKS * 200, 20_000, 6))
    # The kernel does not look at characters with these lead bytes.
    skipped = [*range(0x300), *range(0x400, 0x480), *range(0x4000, 0xA000)]
    assert not (flags[skipped] | layout.IS_BASE != layout.IS_BASE).any()


@pytest.mark.skipif(not IS_QUICK, reason="only 1.0 saves this layout")
@family
def test_files_as_the_library_saves_them(name):
    texts = mixed(random.Random(0), [*ATOMS, "<s>"], 300, 14)
    file = definition(name, train(name, texts[:30], 50, random.Random(0)), [added("<s>", "special")])
    assert_as_library(compiled(json.loads(tokenizers.Tokenizer.from_str(json.dumps(file)).to_str())), texts, "all")
