"""The compiled encoder as Python sees it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok.documents import Documents, Texts
from pretok.tokenizer.engine import layout
from pretok.tokenizer.engine.layout import NO_MARKER, PADDING, STATE
from pretok.tokenizer.engine.native import call, entries
from pretok.tokenizer.engine.tables import character_classes, merge_tables, set_bits
from pretok.tokenizer.vocabulary import Vocabulary

UNLIMITED = 1 << 60
CALL_BYTES = 16 << 20  # Ctrl-C waits for the end of a call


def fits(vocabulary: Vocabulary) -> bool:
    """Whether the tables have room for a vocabulary."""
    return vocabulary.size < layout.NO_ID - 8 and len(vocabulary.data) < STATE["whole_bytes"].itemsize


def _room(texts: Texts, max_run: int | None, max_chunk: int | None) -> tuple[NDArray[np.uint8], int, int]:
    """A buffer to stage the texts in, and the limits as a kernel takes them."""
    max_run, max_chunk, size = min(max_run or UNLIMITED, UNLIMITED), max_chunk or UNLIMITED, texts.size
    return np.empty(size + len(texts) + size // max_run + size // max_chunk + PADDING, np.uint8), max_run, max_chunk


def stage(texts: Texts, max_run: int | None, max_chunk: int | None) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """The texts as one buffer with end-of-text bytes, and which of them were sliced."""
    (staged, *limits), sliced = _room(texts, max_run, max_chunk), np.empty(len(texts), np.bool_)
    return staged[: call("stage", texts.data, texts.offsets, staged, sliced, *limits)], sliced


def rewrite_breaks(texts: Texts) -> Texts:
    data, offsets = np.empty(texts.size, np.uint8), np.zeros_like(texts.offsets)
    call("rewrite_breaks", texts.data, texts.offsets, data, offsets)
    return Texts(data, offsets)


def spell(ids: NDArray[Any], spellings: Texts) -> NDArray[np.uint8]:
    """The bytes of ids that are known to be in range. The spellings' data must end in PADDING."""
    ids, size = np.ascontiguousarray(ids, np.uint32), 8 * len(ids)  # Nearly any text fits at the first try.
    while True:
        text = np.empty(size + PADDING, np.uint8)
        if (needed := call("spell", ids, spellings.data, spellings.offsets, text)) <= size:
            return text[:needed]
        size = needed


class Encoder:
    """Tables, a cache and working memory, for one thread at a time."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        pattern: int,
        wholes: dict[bytes, int],
        cache_bits: int = layout.CACHE_BITS,
    ) -> None:
        """`wholes` are pieces with ids of their own, which take no part in merging."""
        self._encode_short = entries()["encode_short"]
        memory = np.zeros(STATE.itemsize + 64, np.uint8)
        aligned = memory[-memory.ctypes.data % 64 :][: STATE.itemsize]
        self._address: int = aligned.ctypes.data
        self._state: Any = aligned.view(STATE)[0]
        self._short_ids: NDArray[np.uint32] = self._state["short_ids"]
        self._scratch = np.empty(4 * layout.WINDOW, np.int64)

        state, tables = self._state, merge_tables(vocabulary)
        unmerged = (line.split() for line in tables.pop("unmerged").tobytes().decode().splitlines())
        for name, table in tables.items():
            state[name][: len(table)] = table
        state["classes"] = np.frombuffer(character_classes(), np.uint8)
        state["set_bits"] = set_bits()
        state["key_fillers"][layout.WINDOW :] = layout.KEY_FILLER
        state["pattern"], state["cache_bits"] = pattern, cache_bits
        state["pair_bits"] = len(tables["pairs"]).bit_length() - 1
        self._add_wholes({bytes.fromhex(token): int(rank) for token, rank in unmerged} | wholes)

    def _add_wholes(self, wholes: dict[bytes, int]) -> None:
        if not wholes:
            return
        # A sparse table makes the usual answer, no, a branch that is easy to predict.
        bits = self._state["whole_bits"] = min(len(wholes).bit_length() + 4, layout.TABLE_BITS)
        lengths, starts, ids = (self._state[f"whole_{name}"] for name in ("lengths", "starts", "ids"))
        spellings, start = b"".join(wholes), 0
        self._state["whole_bytes"][: len(spellings)] = np.frombuffer(spellings, np.uint8)
        for token, rank in wholes.items():
            slot = entries()["whole_hash"](self._address, token + bytes(PADDING), len(token) + PADDING)
            while lengths[slot]:
                slot = (slot + 1) % (1 << bits)
            lengths[slot], starts[slot], ids[slot] = len(token), start, rank
            start += len(token)

    def encode_short(self, text: bytes, bos: int, eos: int) -> NDArray[np.uint32]:
        """Encode at most SHORT_TEXT bytes of valid UTF-8, unsliced."""
        return self._short_ids[: self._encode_short(self._address, text, len(text), bos, eos)].copy()

    def encode(
        self,
        batches: Sequence[Texts],
        max_run: int | None,
        max_chunk: int | None,
        bos: int | None,
        eos: int | None,
    ) -> tuple[Documents, NDArray[np.bool_]]:
        """Encode valid UTF-8, and tell which texts were sliced."""
        count, done = sum(map(len, batches)), 0
        markers = [NO_MARKER if marker is None else marker for marker in (bos, eos)]
        # A byte gives at most one id. Only the pages that are written to become memory in use.
        ids = np.empty(sum(texts.size for texts in batches) + 2 * count + PADDING, np.uint32)
        offsets, sliced = np.zeros(count + 1, np.int64), np.empty(count, np.bool_)
        for texts in (step for batch in batches for step in batch.steps(CALL_BYTES)):
            staged, *limits = _room(texts, max_run, max_chunk)
            while True:
                buffers = texts.data, texts.offsets, staged, sliced[done:], ids, offsets[done:], self._scratch
                finished = call("encode", self._address, *buffers, *limits, *markers)
                done += finished
                if finished == len(texts):
                    break
                texts = texts[finished:]
                self._scratch = np.empty(max(self._scratch[0], 2 * len(self._scratch)), np.int64)
        if len(self._scratch) >= 1 << 20:
            self._scratch = np.empty(4 * layout.WINDOW, np.int64)
        return Documents(ids[: offsets[-1]], offsets), sliced
