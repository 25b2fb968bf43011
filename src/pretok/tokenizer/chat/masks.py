"""From trained pieces of text to trained tokens. As in transformers, a token that overlaps a piece is trained."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pretok.documents import Documents, Offsets, Texts, offsets_of
from pretok.tokenizer.engine.encoder import decode

BLANKS = bytes([*range(0x21), 0x7F])


def loss_mask(
    documents: Documents,
    pieces: Texts,
    firsts: Offsets,
    tokens: Texts,
    rewrites: Sequence[Callable[[bytes], bytes]],
) -> tuple[NDArray[np.uint8], list[int]]:
    """The mask, and the documents whose tokens cannot be matched with their text.

    Document i was encoded from the pieces firsts[i]:firsts[i + 1], of which every second is trained. `tokens`
    has the bytes of each id, and `rewrites` are what the tokenizer may do to a text beside changing its blanks.
    """
    places = offsets_of(tokens.lengths[documents.ids])  # of each token, in the decoded text
    decoded, given = decode(documents.ids, tokens).tobytes(), pieces.data.tobytes()
    counts, edges = np.diff(firsts), places[documents.offsets]
    starts = pieces.offsets[:-1] + np.repeat(edges[:-1] - pieces.offsets[firsts[:-1]], counts)
    unmatched, ours, theirs = [], edges.tolist(), pieces.offsets[firsts].tolist()
    for index in range(len(documents)):
        text = decoded[ours[index] : ours[index + 1]]
        if text != given[theirs[index] : theirs[index + 1]]:
            own = slice(firsts[index], firsts[index + 1])
            tries = (_align([rewrite(bytes(piece)) for piece in pieces[own]], text) for rewrite in rewrites)
            if (found := next(filter(None, tries), None)) is None:
                unmatched.append(index)
            starts[own] = np.add(found or 0, ours[index])

    trained = np.flatnonzero((np.arange(len(pieces)) - np.repeat(firsts[:-1], counts)) % 2)
    trained = trained[starts[trained] < starts[trained + 1]]
    first, last = places.searchsorted(starts[trained], "right") - 1, places.searchsorted(starts[trained + 1])
    borders = np.maximum.accumulate(
        np.concatenate([[0], np.column_stack([first, last]).ravel(), [len(places) - 1]])
    )
    return np.repeat((np.arange(len(borders) - 1) % 2).astype(np.uint8), np.diff(borders)), unmatched


def _align(pieces: list[bytes], decoded: bytes) -> list[int] | None:
    """Where each piece starts in a text that differs from theirs only in blanks. None if it differs otherwise.

    Blanks come and go beside added tokens: SentencePiece puts a space after one, and some swallow whitespace.
    """
    inks = [piece.translate(None, BLANKS) for piece in pieces]
    if b"".join(inks) != decoded.translate(None, BLANKS):
        return None
    data = np.frombuffer(decoded, np.uint8)
    places = np.concatenate([[-1], np.flatnonzero((data > 0x20) & (data != 0x7F)), [len(data)]])
    starts, count = [0], 0
    for piece, ink in zip(pieces[:-1], inks, strict=False):
        count += len(ink)
        first, last = max(int(places[count]) + 1, starts[-1]), int(places[count + 1])  # the blanks at its end
        # The piece ends after its own blanks, which may follow a space that was put in, or have been swallowed.
        own = piece[len(piece.rstrip(BLANKS)) :]
        at = decoded.find(own, first, min(first + 1 + len(own), last))
        starts.append(first if at < 0 else at + len(own))
    return starts
