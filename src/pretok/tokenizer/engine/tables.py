"""All of a tokenizer's tables. They are built once, and then read from the cache."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from pretok.fs.cache import cached
from pretok.tokenizer.engine import characters, joins, layout
from pretok.tokenizer.engine.definition import AddedToken, Definition, Library, Step
from pretok.tokenizer.engine.layout import NO_ID, STATE
from pretok.tokenizer.engine.merges import Tables, merge_tables
from pretok.tokenizer.engine.native import source_hash

UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]


def load_tables(definition: Definition, library: Library) -> Tables:
    """The first values of fields of STATE, and under "unmerged" the tokens that can only be found whole."""

    def build() -> bytes:
        tables, file = _vocabulary_tables(definition, library) | _step_tables(definition.steps), io.BytesIO()
        np.save(file, list(tables))
        for name, table in tables.items():
            np.save(file, np.asarray(table, STATE[name].base if name in STATE.names else None))  # type: ignore[operator]
        return file.getvalue()

    file = io.BytesIO(cached("tables", f"{source_hash()} {library.version} {library.sha256} {definition!a}", build))
    return {name: np.load(file) for name in np.load(file).tolist()}


def _vocabulary_tables(definition: Definition, library: Library) -> dict[str, Any]:
    splitter, bpe = definition.splitter, library.bpe()
    tables: dict[str, Any]
    tables, made, unmerged = merge_tables(bpe, splitter.sentencepiece)
    lacking = np.flatnonzero(tables["byte_ids"] == NO_ID)
    if splitter.sentencepiece:
        tables["byte_joins"] = joins.byte_joins(made, splitter.word_starts)
    else:
        tables["classes"] = characters.splitter_classes(library, splitter)
    tables["joins_after"], tables["joins_before"] = joins.character_joins(made, unmerged, tables.get("classes"))
    if (
        not splitter.sentencepiece
        and ((lacking >= 0x80) & (lacking <= layout.LAST_WIDE) & (lacking >> 1 != 0x60)).any()
    ):
        tables["joins_after"][:] = tables["joins_before"][:] = joins.ALL  # A dropped byte brings others together.
    if any(step.kind == layout.NFC for step in definition.steps):
        tables["nfc"] = characters.nfc_flags()
    listed = "\n".join(f"{token.hex()} {bpe.tokens[token]}" for token in unmerged)
    return (
        tables
        | {name: getattr(splitter, name) for name in layout.SPLITTER_FIELDS}
        | {
            "pair_bits": len(tables["pairs"]).bit_length() - 1,
            "renumbered": "true_ids" in tables,
            "lacks_bytes": np.isin(lacking, UTF8_BYTES).any(),
            "unmerged": np.frombuffer(listed.encode(), np.uint8),
            # For each byte, eight positions that start with those of its set bits.
            "set_bits": (~np.arange(256)[:, None] >> np.arange(8) & 1).argsort(kind="stable").ravel(),
            "key_fillers": np.repeat([0, layout.KEY_FILLER], [layout.WINDOW, layout.KEY_BYTES]),
        }
    )


def added_tokens(steps: Sequence[Step]) -> list[AddedToken]:
    """In the order of their replacements, which start at 1."""
    return [token for step in steps for token in step.tokens]


def trie_fits(steps: Sequence[Step]) -> bool:
    strings = [
        text.encode() for step in steps for text in (*(token.content for token in step.tokens), *step.strings)
    ]
    text = b"".join(strings)
    if len(text) * 258 < layout.TRIE_WORDS // 2:
        return True
    nodes = len({string[:length] for string in strings for length in range(len(string) + 1)})
    return 2 * nodes * (len(set(text)) + 2) < layout.TRIE_WORDS  # Two steps may have tokens that start alike.


def _replacement(data: bytes, flags: int = 0) -> int:
    return int.from_bytes(data, "little") | len(data) << layout.LENGTH_SHIFT | flags


def _mark(token: AddedToken) -> int:
    data = bytes([layout.ADDED_TOKEN | token.id >> 18, *(0x80 | token.id >> shift & 0x3F for shift in (12, 6, 0))])
    flags = (
        token.special * layout.STAYS_TEXT | token.lstrip * layout.STRIPS_LEFT | token.rstrip * layout.STRIPS_RIGHT
    )
    return _replacement(data, flags)


def _step_tables(steps: Sequence[Step]) -> dict[str, Any]:
    """A trie for each step, and the first two bytes that a match can start with.

    A node is a row of the trie: the replacement that ends there, a 0 for bytes that no string has,
    and then its children, with a column for each other byte.
    """
    replacements = [0, *map(_mark, added_tokens(steps))]
    numbers, searched = iter(range(1, len(replacements))), []
    for step in steps:
        searched.append({token.content.encode(): next(numbers) for token in step.tokens})
        for old, new in step.strings.items():
            searched[-1][old.encode()] = len(replacements)
            replacements.append(_replacement(new.encode()))
    alphabet = sorted({byte for strings in searched for string in strings for byte in string})
    columns, empty = (
        [alphabet.index(byte) + 2 if byte in alphabet else 1 for byte in range(256)],
        [0] * (len(alphabet) + 2),
    )
    trie, roots, filters, first_filters = list(empty), [], [], [0]
    for strings in searched:
        roots.append(len(trie))
        trie += empty
        seconds: dict[int, set[int]] = {}
        for string, number in strings.items():
            node = roots[-1]
            for byte in string:
                if not trie[node + columns[byte]]:
                    trie[node + columns[byte]] = len(trie)
                    trie += empty
                node = trie[node + columns[byte]]
            trie[node] = number
            seconds.setdefault(string[0], set()).update(string[1:2] or (0, 255))
        filters += [byte for first, found in seconds.items() for byte in (first, min(found), max(found))]
        first_filters.append(len(filters))
    searching = {
        "roots": roots,
        "filters": filters,
        "first_filters": first_filters,
        "columns": columns,
        "trie": trie,
    }
    return searching | {
        "steps": [step.kind for step in steps],
        "step_count": len(steps),
        "replacements": replacements,
    }
