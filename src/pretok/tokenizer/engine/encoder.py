"""The compiled encoder as Python sees it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.documents import Documents, Texts
from pretok.tokenizer.engine import layout
from pretok.tokenizer.engine.definition import Definition, Library
from pretok.tokenizer.engine.layout import GROWTH, NO_MARKER, PADDING, STAGED_BYTES, STATE
from pretok.tokenizer.engine.native import KERNELS
from pretok.tokenizer.engine.tables import added_tokens, load_tables

Slicing = tuple[int | None, int | None]  # max_run and max_chunk
Encoded = tuple[Documents, NDArray[np.uint8]]  # with what is noted about each document
UNLIMITED = 1 << 60
CALL_BYTES = 16 << 20  # Ctrl-C waits for the end of a call
KEPT_BYTES = 1 << 20  # A document that is larger has buffers of its own.


def fits(vocab_size: int, token_bytes: int) -> bool:
    """Whether the tables have room for a vocabulary."""
    return vocab_size < layout.NO_ID - 8 and token_bytes < STATE["unmerged_bytes"].itemsize


def decode(ids: NDArray[Any], tokens: Texts) -> NDArray[np.uint8]:
    """The bytes of ids that are known to be in range. The tokens' data must end in PADDING."""
    ids, size = np.ascontiguousarray(ids, np.uint32), 8 * len(ids)  # Nearly any text fits at the first try.
    while True:
        text = np.empty(size + PADDING, np.uint8)
        if (needed := KERNELS.call("decode", ids, tokens.data, tokens.offsets, text)) <= size:
            return text[:needed]
        size = needed


class Encoder:
    """Tables, a cache and working memory, for one thread at a time."""

    def __init__(
        self, definition: Definition, library: Library, slicing: Slicing, cache_bits: int = layout.CACHE_BITS
    ) -> None:
        self._encode_short, self._tokens = KERNELS.entries["encode_short"], added_tokens(definition.steps)
        self._nfc = functools.lru_cache(1 << 12)(library.nfc)
        # Room for a byte of text. NFC makes it up to three times as long.
        self._growth = GROWTH * (3 if any(step.kind == layout.NFC for step in definition.steps) else 1)
        memory = np.zeros(STATE.itemsize + 64, np.uint8)
        aligned = memory[-memory.ctypes.data % 64 :][: STATE.itemsize]
        self._address: int = aligned.ctypes.data
        self._state: Any = aligned.view(STATE)[0]
        self._short_ids: NDArray[np.uint32] = self._state["short_ids"]
        self._scratch, self._staged = np.empty(4 * layout.WINDOW, np.int64), self._buffers(KEPT_BYTES)
        self.allowed: frozenset[int] = frozenset()

        state, tables = self._state, load_tables(definition, library)
        unmerged = (line.split() for line in tables.pop("unmerged").tobytes().decode().splitlines())
        for name, table in tables.items():
            if table.ndim:
                state[name][: len(table)] = table
            else:
                state[name] = table
        state["max_run"], state["max_chunk"] = (min(limit or UNLIMITED, UNLIMITED) for limit in slicing)
        state["cache_bits"] = cache_bits
        self._add_unmerged({bytes.fromhex(token): int(id_) for token, id_ in unmerged})

    def _buffers(self, longest: int) -> list[NDArray[np.uint8]]:
        """Two to stage text in. Only the pages that are written to become memory in use."""
        return [np.empty(self._growth * (STAGED_BYTES + longest) + 2 * PADDING, np.uint8) for _ in range(2)]

    def _add_unmerged(self, tokens: dict[bytes, int]) -> None:
        if not tokens:
            return
        # A sparse table makes the usual answer, no, a branch that is easy to predict.
        bits = self._state["unmerged_bits"] = min(len(tokens).bit_length() + 4, layout.TABLE_BITS)
        lengths, starts, ids = (self._state[f"unmerged_{name}"] for name in ("lengths", "starts", "ids"))
        data, start = b"".join(tokens), 0
        self._state["unmerged_bytes"][: len(data)] = np.frombuffer(data, np.uint8)
        for token, id_ in tokens.items():
            slot = KERNELS.entries["unmerged_hash"](self._address, token + bytes(PADDING), len(token) + PADDING)
            while lengths[slot]:
                slot = (slot + 1) % (1 << bits)
            lengths[slot], starts[slot], ids[slot] = len(token), start, id_
            start += len(token)

    def allow(self, ids: frozenset[int]) -> None:
        """From now on, the spelling of these special tokens becomes their id. The caches stay valid."""
        stays = np.array([token.special and token.id not in ids for token in self._tokens], np.int64)
        replacements = self._state["replacements"][1 : len(stays) + 1]
        replacements[:] = replacements & ~layout.STAYS_TEXT | stays * layout.STAYS_TEXT
        self.allowed = ids

    def encode_short(self, text: bytes, bos: int, eos: int) -> NDArray[np.uint32] | None:
        """Encode at most SHORT_TEXT bytes of valid UTF-8. None if they must be normalized."""
        count = self._encode_short(self._address, text, len(text), bos, eos)
        return None if count < 0 else self._short_ids[:count].copy()

    def encode(self, batches: Sequence[Texts], bos: int | None, eos: int | None) -> Encoded:
        """Encode valid UTF-8."""
        count, done, state = sum(map(len, batches)), 0, self._state
        markers = [NO_MARKER if marker is None else marker for marker in (bos, eos)]
        ids = np.empty(sum(texts.size for texts in batches) + 3 * count + STAGED_BYTES, np.uint32)
        offsets, notes = np.zeros(count + 1, np.int64), np.zeros(count, np.uint8)
        for texts in (step for batch in batches for step in batch.steps(CALL_BYTES)):
            longest, normalized = 0 if texts.size <= KEPT_BYTES else int(texts.lengths.max()), 0
            staged = self._staged if longest <= KEPT_BYTES else self._buffers(longest)
            while True:
                buffers = texts.data, texts.offsets, *staged, notes[done:], ids, offsets[done:], self._scratch
                finished = KERNELS.call("encode", self._address, *buffers, normalized, *markers)
                done += finished
                if finished == len(texts):
                    break
                texts, normalized = texts[finished:], 0
                if size := state["to_normalize"].item():
                    normalized = self._normalize(staged[0], size)
                elif needed := state["scratch_needed"].item():
                    self._scratch = np.empty(max(needed, 2 * len(self._scratch)), np.int64)
                else:
                    ids, written = np.empty(2 * len(ids), np.uint32), ids[: offsets[done]]
                    ids[: len(written)] = written
        if len(self._scratch) >= 1 << 20:
            self._scratch = np.empty(4 * layout.WINDOW, np.int64)
        return Documents(ids[: offsets[-1]], offsets), notes

    def _normalize(self, staged: NDArray[np.uint8], size: int) -> int:
        """Apply NFC in place, and return the new size."""
        edges, text, normalized = np.empty(size + 2, np.int64), staged[:size].tobytes(), bytearray()
        edges[0] = 0
        count = KERNELS.call("find_unnormalized", self._address, staged[: size + PADDING], edges[1:])
        for first in range(0, count, 1 << 16):
            some = edges[first : min(first + (1 << 16), count) + 1].tolist()
            parts = list(map(text.__getitem__, map(slice, some, some[1:])))
            parts[1::2] = map(self._nfc, parts[1::2])
            normalized += b"".join(parts)
        normalized += text[edges[count] :]
        staged[: len(normalized)] = np.frombuffer(normalized, np.uint8)
        return len(normalized)
