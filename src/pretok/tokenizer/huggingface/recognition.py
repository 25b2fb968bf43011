"""From a tokenizer.json to the engine's definition. Every part and every option must be one that it knows."""

import itertools
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from pretok.tokenizer import splitters
from pretok.tokenizer.engine import layout
from pretok.tokenizer.engine.definition import BPE, AddedToken, Definition, Splitter, Step
from pretok.tokenizer.engine.encoder import fits
from pretok.tokenizer.engine.tables import UTF8_BYTES, trie_fits
from pretok.tokenizer.huggingface import library
from pretok.tokenizer.huggingface.library import Json, parts_of
from pretok.tokenizer.vocabulary import byte_alphabet

SPACE = "▁"  # SentencePiece's. The engine reads it, in the text and in the vocabulary, as a space.
NFC = {"type": "NFC"}
PREPEND = {"type": "Prepend", "prepend": SPACE}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
SCHEMES = {"always": layout.SPACE_IF_NONE, "first": layout.SPACE_IF_FIRST, "never": None}
BOOL, ANY = (False, True), None
SECTIONS = "added_tokens normalizer piece_normalizer pre_tokenizer model"
SECTIONS += " version truncation padding role_to_token post_processor decoder"  # These change no id of ours.


class Unknown(Exception):
    """Says what the engine does not know."""


def _check(name: str, part: Json, **options: tuple[Any, ...] | None) -> None:
    for key, value in part.items():
        if key != "type" and (key not in options or value not in (options[key] or [value])):
            raise Unknown(f"{name} with {key}: {value!r:.60}")


def recognise(file: Json, ids: Mapping[str, int]) -> tuple[Definition, BPE]:
    """`ids` are those that the library gives the added tokens."""
    model, normalizers = file["model"], parts_of(file.get("normalizer"))
    if model.get("type", "BPE" if "merges" in model else None) != "BPE":
        raise Unknown(f"a {model.get('type', 'Unigram or WordPiece')} model")
    _check("a tokenizer", file, **dict.fromkeys(SECTIONS.split()))
    _check(
        "a BPE model",
        model,
        **dict.fromkeys(
            ("vocab", "merges", "dropout", "unk_token", "fuse_unk", "byte_fallback", "byte_level", "ignore_merges")
        ),
        continuing_subword_prefix=(None, ""),
        end_of_word_suffix=(None, ""),
    )
    # `tokenizers` 1.0 saves what rewrites the text apart from what splits it.
    parts = [*parts_of(file.get("piece_normalizer")), *parts_of(file.get("pre_tokenizer"))]
    byte_level = model.get("byte_level") or any(part["type"] == "ByteLevel" for part in parts)
    if normalizers not in ([[], [NFC]] if byte_level else [[], [REPLACE], [PREPEND, REPLACE]]):
        raise Unknown(f"the normalizer {', '.join(part['type'] for part in normalizers)}")
    splitter, later = _byte_level(parts) if byte_level else _sentencepiece(parts, REPLACE in normalizers)

    raw, normalized = _added_tokens(file["added_tokens"], ids, normalizers)
    steps = [Step(layout.SLICE), Step(layout.REPLACE, raw)]
    steps += [Step(layout.NFC)] * (NFC in normalizers)
    steps += [Step(layout.REPLACE, (), {SPACE: " "})] * (REPLACE in normalizers)
    steps += [Step(layout.SPACE_ALWAYS)] * (PREPEND in normalizers)
    steps += [Step(layout.REPLACE, normalized), *later]
    bpe = (
        _byte_level_bpe(model, {token.content: token.special for token in (*raw, *normalized)})
        if byte_level
        else _sentencepiece_bpe(model)
    )
    size = max([*bpe.tokens.values(), *bpe.fallback_ids, *ids.values()], default=0)
    if not bpe.tokens or not fits(size, sum(map(len, bpe.tokens))) or not trie_fits(steps):
        raise Unknown("a vocabulary of this size")
    return Definition.of(steps, splitter), bpe


def _byte_level(parts: list[Json]) -> tuple[Splitter, list[Step]]:
    """The splitter, and the steps that come just before it."""
    chain, steps = [], []
    for place, part in enumerate(parts):
        kind = part["type"]
        if kind == "PrefixSpace" or (kind == "ByteLevel" and part.get("add_prefix_space", True)):
            if place:
                raise Unknown("a prefix space after a split")
            steps.append(Step(layout.SPACE_IF_NONE))
        if kind == "ByteLevel" and place == len(parts) - 1:
            _check(kind, part, add_prefix_space=BOOL, trim_offsets=BOOL, use_regex=BOOL)
            chain += [splitters.BYTE_LEVEL] * part.get("use_regex", True)
        elif part == {"type": "Digits", "individual_digits": True}:
            chain.append(splitters.DIGITS)
        elif kind == "Split" and (regex := part["pattern"].get("Regex")) and regex != splitters.DIGITS:
            regex = regex["pattern"] if isinstance(regex, dict) else regex
            chain.append(regex.replace("\r", r"\r").replace("\n", r"\n"))
            # Removing all but the matches is the same as isolating them, where they leave nothing out.
            if part.get("invert") and (chain[-1],) in splitters.CHAINS:
                _check("an inverted Split", part, pattern=ANY, behavior=("Removed", "Isolated"), invert=ANY)
            else:
                _check(kind, part, pattern=ANY, behavior=("Isolated",), invert=(False,))
        elif part != {"type": "PrefixSpace"}:
            raise Unknown(f"the pre-tokenizer {kind}")
    if tuple(chain) not in splitters.CHAINS:
        raise Unknown(f"the pattern {' then '.join(chain):.200}" if chain else "byte-level BPE without a pattern")
    return splitters.CHAINS[tuple(chain)], steps


def _sentencepiece(parts: list[Json], has_no_spaces: bool) -> tuple[Splitter, list[Step]]:
    steps, word_starts = [], False
    for part in parts:
        if part["type"] == "Metaspace" and part is parts[0]:
            schemes = tuple(SCHEMES)
            _check(
                "Metaspace",
                part,
                replacement=(SPACE,),
                str_rep=(SPACE,),
                add_prefix_space=(True,),
                prepend_scheme=schemes,
                prepend=schemes,
                split=BOOL,
                whitespace_match=("only_space",),
            )
            steps.append(Step(layout.REPLACE, (), {SPACE: " "}))
            if prefix := SCHEMES[part.get("prepend_scheme") or part.get("prepend", "always")]:
                steps.append(Step(prefix))
            has_no_spaces, word_starts = True, part.get("split", "prepend" not in part)
        elif has_no_spaces and part["type"] == "Split" and part["pattern"] == {"String": SPACE}:
            _check("Split", part, pattern=ANY, behavior=("MergedWithNext",), invert=(False,))
            word_starts = True
        elif has_no_spaces and part["type"] == "Split" and part["pattern"] == {"String": " "}:  # It finds none.
            _check("Split", part, pattern=ANY, behavior=ANY, invert=(False,))
        else:
            raise Unknown(f"the pre-tokenizer {part['type']}")
    if not has_no_spaces:
        raise Unknown("BPE that is neither byte-level nor SentencePiece's")
    return Splitter(sentencepiece=True, word_starts=word_starts, lines=False), steps


def _added_tokens(
    listed: list[Json], ids: Mapping[str, int], normalizers: list[Json]
) -> list[tuple[AddedToken, ...]]:
    """Those that are found in the raw text, and those that are found once it is normalized."""
    groups: tuple[list[AddedToken], ...] = [], []
    nfc = library.probe(NFC) if NFC in normalizers else None
    for token in listed:
        content, strips = token["content"], token["lstrip"] or token["rstrip"]
        flags = dict.fromkeys(("id", "content", "lstrip", "rstrip", "normalized", "special", "control"))
        _check(f"the added token {content!r}", token, single_word=(False,), **flags)
        if not content or (token["normalized"] and strips and REPLACE in normalizers):
            raise Unknown(f"the added token {content!r}")
        if token["normalized"] and REPLACE in normalizers:
            content = " " * (PREPEND in normalizers) + content.replace(SPACE, " ")
        elif token["normalized"] and nfc:
            content = library.bytes_left(nfc, content).decode()
        added = AddedToken(content, ids[token["content"]], token["special"], token["lstrip"], token["rstrip"])
        groups[token["normalized"]].append(added)
    # In each of these cases, releases of the library differ.
    if len(ids) < len(listed) or any(len({token.content for token in group}) < len(group) for group in groups):
        raise Unknown("two added tokens that are spelled alike")
    for group in groups:
        if any(token.lstrip or token.rstrip for token in group) and any(
            t.content != t.content.strip() for t in group
        ):
            raise Unknown("added tokens that strip whitespace beside ones that are whitespace")
    return [tuple(group) for group in groups]


def _vocabulary_and_merges(model: Json) -> tuple[dict[str, int], Any]:
    vocabulary = msgspec.json.decode(model["vocab"], type=dict[str, int])
    if len(set(vocabulary.values())) < len(vocabulary) or "" in vocabulary:
        raise Unknown("a vocabulary with an empty token, or with two for one id")
    listed = msgspec.json.decode(model["merges"], type=list[str | tuple[str, str]])
    pairs = [pair.split(" ") if isinstance(pair, str) else pair for pair in listed]
    try:
        parts = np.fromiter(map(vocabulary.__getitem__, itertools.chain.from_iterable(pairs)), np.int64)
        merged = np.fromiter(map(vocabulary.__getitem__, map("".join, pairs)), np.int64)
        return vocabulary, np.column_stack([parts.reshape(len(pairs), 2), merged, np.arange(len(pairs))])
    except KeyError, ValueError:
        raise Unknown("a merge that is not two tokens that make a third") from None


def _byte_level_bpe(model: Json, is_special: Mapping[str, bool]) -> BPE:
    vocabulary, merges = _vocabulary_and_merges(model)
    as_latin = dict.fromkeys(range(256), 0xFFFD) | {ord(char): byte for byte, char in byte_alphabet().items()}
    tokens = {}
    for name, id_ in vocabulary.items():
        try:
            tokens[name.translate(as_latin).encode("latin-1")] = id_
        except UnicodeEncodeError:
            if name not in is_special or (is_special[name] and model.get("ignore_merges")):  # 1.0 finds it whole.
                raise Unknown(f"the token {name!r}, which stands for no bytes") from None
    if (model.get("unk_token") or model.get("byte_fallback")) and any(
        bytes([byte]) not in tokens for byte in UTF8_BYTES
    ):
        raise Unknown("an unknown token for bytes that the vocabulary lacks")
    return BPE(tokens, merges, bool(model.get("ignore_merges")))


def _sentencepiece_bpe(model: Json) -> BPE:
    vocabulary, merges = _vocabulary_and_merges(model)
    fallback_ids = [vocabulary.get(f"<0x{byte:02X}>", -1) for byte in range(256)]
    if not model.get("byte_fallback") or -1 in fallback_ids or SPACE not in vocabulary:
        raise Unknown("SentencePiece BPE without byte fallback")
    if model.get("ignore_merges") or np.isin(merges[:, :2], fallback_ids).any():
        raise Unknown("SentencePiece BPE that ignores merges, or merges its bytes")
    tokens = {name.replace(SPACE, " ").encode(): id_ for name, id_ in vocabulary.items() if " " not in name}
    return BPE(tokens, merges, False, fallback_ids)
