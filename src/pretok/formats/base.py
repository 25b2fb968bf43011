"""What a format must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretok.documents import Documents
from pretok.manifest import Manifest, Plan, Shard, Split
from pretok.storage import Folder

Contents = Mapping[str, NDArray[np.uint8]]  # a shard's files, by path


class Chunk(NamedTuple):
    """Whole documents as they lie in a shard, with nothing copied."""

    ids: NDArray[Any]
    ends: NDArray[Any]
    labels: NDArray[Any] | None  # a byte mask, or Arrow's labels

    def mask(self, start: int, stop: int) -> NDArray[np.uint8] | None:
        if self.labels is None:
            return None
        labels = self.labels[start:stop]
        return labels if labels.itemsize == 1 else (labels >= 0).view(np.uint8)

    def documents(self) -> Documents:
        return Documents(self.ids, np.append(0, self.ends), self.mask(0, len(self.ids)))


class Format(ABC):
    suffix: str
    holds_mask = True
    delimiter_first = False  # whether one id before each document is the default

    def dtype(self, vocab_size: int) -> Any:
        return "uint16" if vocab_size <= 1 << 16 else "uint32"

    def objection(self, plan: Plan) -> str | None:
        """Why this format's trainer would misread or reject such an output."""
        return None

    @abstractmethod
    def write(self, folder: Folder, stem: str, batches: Iterable[Documents], tokens: int, plan: Plan) -> Shard:
        """Write a shard, whose bytes must not depend on how its documents are batched."""

    @abstractmethod
    def read(self, contents: Contents, shard: Shard, plan: Plan) -> list[Chunk]: ...

    def faults(self, contents: Contents, shard: Shard, plan: Plan) -> list[str]:
        """The paths of files whose headers or tables disagree with the documents."""
        return []

    def other_files(self, splits: Mapping[str, Split]) -> dict[str, bytes]:
        return {}

    @abstractmethod
    def usage(self, folder: str, manifest: Manifest) -> str:
        """What to paste into the trainer."""
