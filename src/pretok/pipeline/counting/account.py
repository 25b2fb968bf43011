"""What one source has given so far."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pretok.documents import LOSS_MASK
from pretok.pipeline.job import Job
from pretok.pipeline.work.pieces import Piece
from pretok.pipeline.work.receipts import named_counts
from pretok.shards.manifest import SourceCounts


class Taken(NamedTuple):
    """What is taken of a part: all of it, or the records before a cut."""

    pieces: dict[str, Piece]  # by split
    fates: dict[int, int]
    text_bytes: int
    trained_tokens: int
    stored: float


class Account:
    def __init__(self, job: Job, index: int) -> None:
        self.job, self.index, self.share = job, index, job.shares[index]
        self.fates: Counter[int] = Counter()
        self.documents: Counter[str] = Counter()  # by split
        self.tokens: Counter[str] = Counter()
        self.text_bytes = self.trained_tokens = self.parts = self.places = 0
        self.stored = 0.0
        self.is_cut = False
        self.first_skipped = ""
        self._repeatable: list[Piece] = []
        self._repeated = Counter(documents=0, tokens=0)

    @property
    def room(self) -> float:
        """The tokens that the train split still takes of this source."""
        return math.inf if self.share is None else self.share - self.tokens["train"] - self._repeated["tokens"]

    def add(self, taken: Taken) -> None:
        self.fates.update(taken.fates)
        self.text_bytes += taken.text_bytes
        self.trained_tokens += taken.trained_tokens
        self.stored, self.parts = self.stored + taken.stored, self.parts + 1
        for split, piece in taken.pieces.items():
            self.documents[split] += piece.last
            self.tokens[split] += piece.tokens
        if train := taken.pieces.get("train"):
            self.places += 1
            self._repeatable += [train] * train.stays

    def repeats(self) -> Iterator[Piece]:
        """The training documents again and again, in the order of their drawing, until the share is full."""
        while self._repeatable and not self.is_cut:
            for whole in self._repeatable:
                piece = whole if whole.tokens <= self.room else whole.within(int(self.room), self.job.work)
                if piece.last:
                    self._repeated.update(documents=piece.last, tokens=piece.tokens)
                    for batch in piece.batches(self.job.work) if self.job.plan.loss_mask else ():
                        self.trained_tokens += int(batch.per_token[LOSS_MASK].sum())
                    yield piece
                if piece is not whole:
                    return

    def counts(self) -> dict[str, int]:
        trained = {"trained_tokens": self.trained_tokens} if self.job.plan.loss_mask else {}
        return named_counts(self.fates) | {"text_bytes": self.text_bytes} | trained

    def result(self) -> SourceCounts:
        size = sum(file.size for file in self.job.plan.inputs[self.index].files)
        if self.is_cut:
            epochs = float(f"{min(self.stored / max(size, 1), 1):.3g}")
        else:
            epochs = 1 + self._repeated["tokens"] / max(self.tokens["train"], 1)
        return SourceCounts(
            self.job.labels[self.index],
            self.documents["train"] + self._repeated["documents"],
            self.tokens["train"] + self._repeated["tokens"],
            epochs,
            self.documents["validation"],
            self.tokens["validation"],
            self.counts(),
            self.parts,
        )


def shortfall(job: Job, index: int, tokens: int) -> str | None:
    """Why a weighted source that has so many training tokens cannot fill its share, and what would fit."""
    share, most_epochs = job.shares[index] or 0, job.max_epochs(index)
    if (most := math.floor(tokens * most_epochs)) >= share:
        return None
    problem = f"the source {job.labels[index]} has {tokens:,} training tokens, but its share is {share:,}"
    if not tokens:
        return f"{problem}; check its `where`, or leave it out"
    fitting, epochs = math.floor(most / job.fractions[index]), math.ceil(100 * share / tokens + 1e-6) / 100
    return (
        f"{problem}, and its max_epochs is {most_epochs:g}\n"
        f"This source would fit with max_tokens={fitting} or less, "
        f"with input.{index}.max_epochs={epochs:.10g} or more, or with a lower weight."
    )
