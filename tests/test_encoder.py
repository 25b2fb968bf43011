"""The compiled encoder gives tiktoken's ids."""

import ctypes
import itertools
import mmap
import random
import sys

import numpy as np
import pyarrow as pa
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from tiktoken_ext import openai_public

import pretok
from pretok.documents import Texts
from pretok.tokenizer import presets, reference
from pretok.tokenizer.backends import Tiktoken
from pretok.tokenizer.engine import encoder, layout
from pretok.tokenizer.engine.definition import Definition, Step
from pretok.tokenizer.splitters import SPLITTERS
from pretok.tokenizer.vocabulary import Vocabulary

FAMILIES = ["gpt2", "cl100k_base", "o200k_base", "llama3", "llama4", "zhinao"]
# A few members of every class that a pattern or a safe cut tells apart.
ATOMS = [
    *"aAzZsStTdmlLrveE019'/.(_ \t\n\r\x0b\x1c\x00\x7fſéÉǅʰ中あ́٣½\x85\xa0  　ကẠ’😀文。，ー한Ａａ１",
    *"\u3099〇⺀・\u3040\u200bяЖ—",
    *[
        "  ",
        "\n\n",
        "\r\n",
        "'ll",
        "'RE",
        "'s",
        " the",
        "the",
        "<br>",
        "[br]",
        "<|endoftext|>",
        " " * 7,
        "123456",
    ],
]
tricky = st.lists(st.sampled_from(ATOMS), max_size=40).map("".join)
family = pytest.mark.parametrize("name", FAMILIES)


def assert_exact(tokenizer, texts):
    encoded = tokenizer.encode_batch(texts)
    ids, offsets = encoded.values.to_numpy(), encoded.offsets.to_numpy()
    assert len(encoded) == len(texts)
    for text, start, stop in zip(texts, offsets, offsets[1:], strict=False):
        assert np.array_equal(ids[start:stop], tokenizer.encode_reference(text)), repr(text[:200])


def by_library(tokenizer, texts):
    return tokenizer.backend.encode(texts, (None, None), frozenset())[0].ids


def random_texts(seed, count, atoms):
    rng = random.Random(seed)
    return [
        "".join(rng.choices(rng.sample(ATOMS, rng.randint(1, 12)), k=rng.randint(0, atoms))) for _ in range(count)
    ]


def made_up(folder, pattern, tokens):
    """A tokenizer with every byte, and then these tokens."""
    ranks = dict(zip([*(bytes([byte]) for byte in range(256)), *dict.fromkeys(tokens)], itertools.count()))
    (folder / "ranks").write_bytes(Vocabulary.from_ranks(ranks).data)
    return pretok.load_tokenizer({"file": str(folder / "ranks"), "pattern": pattern})


def test_patterns_are_tiktokens(monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    for name, theirs in [("gpt2", "r50k_base"), ("cl100k_base",) * 2, ("o200k_base",) * 2]:
        definition = getattr(openai_public, theirs)()
        assert presets.PRESETS[name].pattern == definition["pat_str"]
        if name != "gpt2":
            assert presets.PRESETS[name].special_tokens == definition["special_tokens"]


@family
@given(texts=st.lists(tricky | st.text(), max_size=6))
def test_any_text(load, name, texts):
    tokenizer = load(name)
    assert_exact(tokenizer, texts)
    for text in texts:
        assert np.array_equal(tokenizer.encode(text), tokenizer.encode_reference(text))


@family
def test_many_random_texts(load, name):
    assert_exact(load(name), random_texts(0, 20_000, 30) + random_texts(1, 40, 30_000))


@pytest.mark.parametrize("pattern", SPLITTERS, ids=range(len(SPLITTERS)))
def test_splitting_shows_in_every_id(pattern, tmp_path):
    """Real vocabularies hide a wrong split where no token crosses it. Here any two bytes merge."""
    used = sorted(set("".join(ATOMS).encode()))
    pairs = [bytes(pair) for pair in itertools.product(used, used)]
    random.Random(0).shuffle(pairs)
    short = ["".join(atoms) for atoms in itertools.product("aA1'/. \t\n中́\xa0sя’", repeat=4)]
    assert_exact(made_up(tmp_path, pattern, pairs), short + random_texts(2, 30_000, 20))


@pytest.mark.parametrize("pattern", SPLITTERS, ids=range(len(SPLITTERS)))
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(3, 12))]
)
def test_cuts_within_cjk_phrases(pattern, seed, tmp_path):
    """Tokens hold parts of characters, cross a few of their borders, or are made by no merge."""
    rng = random.Random(seed)
    atoms = [*"中文丁한あー。，、" * 3, *"aAbé' \n/１Ａａ\u3099　𠀀", "'s", "Ab"]

    def text(length):
        return "".join(rng.choices(atoms, k=length))

    tokens = []
    for _ in range(rng.choice([4, 15, 60])):
        data = text(rng.randint(1, 4)).encode()
        start = rng.choice([0, rng.randrange(len(data))])
        token = data[start : rng.choice([len(data), rng.randint(start, len(data))])]
        tokens += [token[:size] for size in range(2, len(token) + 1)] if rng.random() < 0.8 else [token]
    # Whatever stands before a capital merges with it, so a wrong split there shows.
    tokens += [letter.encode()[-1:] + b"A" for letter in "中文丁한あ"]
    texts = [text(rng.randint(1, 9)) for _ in range(4000)] + [text(rng.randint(20, 9000)) for _ in range(10)]
    texts += [start + "中文" * count + "丁Ab" for start in "aéａA" for count in (*range(50), layout.WINDOW // 6)]
    assert_exact(made_up(tmp_path, pattern, [token for token in tokens if len(token) > 1]), texts)


@family
@pytest.mark.parametrize(
    "context",
    [
        "a{0}b {0}{0}1",
        *(
            pytest.param(c, marks=pytest.mark.heavy)
            for c in ["A{0}A'{0} \n{0}  {0}", "1{0}.{0}\n", "的{0}的。{0}。"]
        ),
    ],
)
def test_every_code_point(load, name, context):
    points = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    texts = ["".join(map(context.format, points[start : start + 500])) for start in range(0, len(points), 500)]
    tokenizer = load(name, max_run=None)
    assert np.array_equal(tokenizer.encode_batch(texts).values, by_library(tokenizer, texts))


@family
@pytest.mark.heavy
def test_every_vocabulary_entry(load, name):
    tokenizer = load(name)
    assert_exact(tokenizer, [token.decode(errors="replace") for token in tokenizer.tokens.values()])


@family
def test_tiny_cache(load, name):
    tokenizer = load(name)
    texts = random_texts(3, 3000, 60)
    tiny = encoder.Encoder(tokenizer.definition, tokenizer.backend, (None, None), cache_bits=1)
    assert np.array_equal(tiny.encode([Texts.from_strings(texts)], None, None)[0].ids, by_library(tokenizer, texts))


@family
def test_edges_of_windows_rows_and_keys(load, name):
    tokenizer = load(name)
    for unit in ("a", " ", "7", "\n", "中", "ab,", "é.", "\x00"):
        for edge in (16, 32, 64, 128, 256, layout.SHORT_TEXT, layout.WINDOW):
            for count in range(edge // len(unit.encode()) - 2, edge // len(unit.encode()) + 3):
                for tail in ("", "\n  ", "'ll x"):
                    text = unit * count + tail
                    assert np.array_equal(tokenizer.encode(text), tokenizer.encode_reference(text)), (
                        unit,
                        count,
                        tail,
                    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("name", ["llama3", "zhinao"])
def test_text_that_ends_at_an_unreadable_page(load, name):
    memory = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    address = np.frombuffer(memory, np.uint8).ctypes.data
    for page in (0, 2):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + page * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    tokenizer = load(name, max_run=5)
    for text in random_texts(4, 300, 90):
        data = text.encode()
        for start in (mmap.PAGESIZE, 2 * mmap.PAGESIZE - len(data)):
            memory[start : start + len(data)] = data
            buffers = [
                None,
                pa.py_buffer(np.array([0, len(data)])),
                pa.py_buffer(memory).slice(start, len(data)),
            ]
            encoded = tokenizer.encode_batch(pa.Array.from_buffers(pa.large_string(), 1, buffers))
            assert np.array_equal(encoded.values, tokenizer.encode_reference(text))


@settings(max_examples=300)
@given(
    text=tricky,
    repeats=st.integers(1, 9),
    max_run=st.integers(1, 90),
    max_chunk=st.none() | st.integers(1, 200),
    allowed=st.sampled_from([frozenset(), frozenset([300])]),
)
def test_slicing(spaces_before_slices, text, repeats, max_run, max_chunk, allowed):
    backend, sliced = spaces_before_slices
    text = "<|e|>".join("".join(char * repeats for char in part) for part in text.split("the"))
    sliced._state["max_run"], sliced._state["max_chunk"] = max_run, max_chunk or 1 << 40
    sliced.allow(allowed)
    segments = list(backend.segments(text, (max_run, max_chunk), allowed))
    expected = [[each] if isinstance(each, int) else list(f" {each}".encode()) for each in segments if each]
    documents, notes = sliced.encode([Texts.from_strings(["", text])], None, None)
    assert documents.ids.tolist() == [id_ for ids in expected for id_ in ids]
    assert notes.tolist() == [
        0,
        (None in segments) * layout.SLICED + ("<|e|>" in text and not allowed) * layout.SPELLS_SPECIAL,
    ]


@pytest.fixture(scope="module")
def spaces_before_slices():
    """An encoder whose ids are bytes, with a space to show where each slice starts."""
    ranks = Vocabulary.from_ranks({bytes([byte]): byte for byte in range(256)})
    backend = Tiktoken({"<|e|>": 300}, ranks, presets.LLAMA3.pattern, {}, {})
    plain = backend.for_engine()
    definition = Definition((*plain.steps, Step(layout.SPACE_ALWAYS)), plain.splitter)
    return backend, encoder.Encoder(definition, backend, (None, None))


@given(text=tricky, max_run=st.integers(1, 9))
def test_slices_are_as_documented(text, max_run):
    runs = ["".join(run) for _, run in itertools.groupby(text, str.isspace)]
    cuts = [
        start + at
        for run, start in zip(runs, itertools.accumulate(map(len, runs), initial=0), strict=False)
        for at in range(max_run, len(run), max_run)
    ]
    assert list(reference.slices(text, max_run)) == [
        text[a:b] for a, b in itertools.pairwise([0, *cuts, len(text)])
    ]


def test_whitespace_is_pythons(load):
    points = [chr(code) for code in range(0x3100)]
    _, notes = load("gpt2", max_run=1).encode_texts([Texts.from_strings([f" {point}" for point in points])])
    assert notes.tolist() == [point.isspace() for point in points]


@pytest.mark.parametrize("unit", [" ", "a", "中", "ab"])
def test_a_million_of_one_thing(load, unit):
    text = unit * 1_000_000
    assert np.array_equal(load("llama3").encode(text), load("llama3").encode_reference(text))
    unsliced = load("llama3", max_run=None)
    assert unsliced.decode(unsliced.encode(text)) == text
    assert np.array_equal(unsliced.encode(text[:60_000]), unsliced.encode_reference(text[:60_000]))


@settings(max_examples=40)
@given(data=st.data())
def test_vocabularies_that_no_training_made(data, tmp_path):
    """Ranks in any order, and tokens that no merge arrives at."""
    extra = data.draw(st.lists(st.text("abc", min_size=2, max_size=5).map(str.encode), unique=True, max_size=40))
    rng = random.Random(0)
    texts = ["".join(rng.choices("abc", k=length)) for length in [*range(12)] * 20 + [40, 200, 300, 900]]
    assert_exact(made_up(tmp_path, "gpt2", extra), texts)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "llama4"])
@given(text=tricky)
def test_the_obvious_merge_agrees(load, name, text):
    backend = load(name).backend
    ranks = backend.vocabulary.ranks
    pretokens = regex.findall(backend.pattern, text)
    assert [ranks[part] for pretoken in pretokens for part in reference.trace(pretoken.encode(), ranks)[-1]] == [
        *load(name).encode(text)
    ]
