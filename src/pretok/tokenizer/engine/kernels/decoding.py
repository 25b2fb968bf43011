"""Decoding: from ids to the bytes that they stand for."""

from pretok.compiled.intrinsics import copy, load, size_of, store
from pretok.tokenizer.engine.layout import KEY_BYTES, Array


def decode(ids: Array, tokens: Array, offsets: Array, text: Array) -> int:
    """Write the ids' bytes to `text`, and return how many there are. If they do not fit, only count them."""
    size = 0
    for index in range(size_of(ids)):
        start = offsets[ids[index]]
        length = offsets[ids[index] + 1] - start
        if size + length + KEY_BYTES <= size_of(text):
            store(text, size, load(tokens, start))  # One vector holds nearly any token.
            if length > KEY_BYTES:
                copy(text, size, tokens, start, length)
        size += length
    return size
