"""A job is all that a worker needs to know. A subclass says how records become documents."""

import functools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretok.config import Config
from pretok.documents import Documents
from pretok.fs.folders import Folder
from pretok.pipeline.work.folder import Work
from pretok.shards.manifest import SPLITS, Manifest, Plan
from pretok.sources.files import Extent, File, Records
from pretok.tokenizer.engine.native import source_hash


class EncodedRecords(NamedTuple):
    splits: dict[str, Documents]
    fates: NDArray[np.uint16]  # of each record
    sizes: NDArray[Any]  # bytes of text in each record
    trained: NDArray[np.uint32] | None = None  # tokens of each, where there is a loss mask


@dataclass
class Job(ABC):
    config: Config
    plan: Plan
    output: Folder
    work: Work
    labels: list[str]  # of the sources
    keeps_rows: bool = field(default=False, kw_only=True)  # whether its documents come packed already
    has_validation: bool = field(default=False, kw_only=True)  # whether some come held out already
    first_shards: dict[str, int] = field(default_factory=dict, kw_only=True)  # by split, with --append

    @abstractmethod
    def read(self, extent: Extent) -> Iterator[Records]: ...

    @abstractmethod
    def encode(self, batch: Records) -> EncodedRecords:
        """May add to `batch.bad`."""

    @abstractmethod
    def amend(self, manifest: Manifest, files_read: int) -> None:
        """Adjust the manifest just before it is written."""

    @abstractmethod
    def lines_before(self, extent: Extent) -> int | None:
        """The lines or rows of a file before an extent, if that is known without reading them."""

    @abstractmethod
    def label_of(self, file: File) -> str | None:
        """The source that the metadata names for all of a file's documents, unless they may have several."""

    @functools.cached_property
    def fractions(self) -> list[Fraction]:
        """Each source's weight over that of all."""
        weights = [Fraction(str(weight)) for weight, _ in self.plan.settings.get("weights") or ()]
        return [weight / sum(weights) for weight in weights]

    @functools.cached_property
    def shares(self) -> list[int | None]:
        """The most training tokens that each source may give."""
        if (most := self.config.max_tokens) and self.fractions:
            return [math.floor(most * fraction) for fraction in self.fractions]
        return [most] * len(self.plan.inputs)

    def max_epochs(self, source: int) -> float:
        return float(weights[source][1]) if (weights := self.plan.settings.get("weights")) else 1.0

    def divides_by_source(self, split: str) -> bool:
        """Whether each source has shards of its own in a split."""
        return split == "validation" and self.plan.has_metadata

    def needs_again(self, source: int, split: str) -> bool:
        """Whether some parts must stay until the run ends: to be repeated, or for a shuffle that is not resumed."""
        return (
            self.max_epochs(source) > 1
            if split == "train"
            else self.config.shuffle and self.divides_by_source(split)
        )

    @property
    def uses_threads(self) -> bool:
        """Whether several threads may call `encode` at once, and gain by it."""
        return False

    def preload(self) -> None:  # noqa: B027
        """Load what workers can share, before they are forked."""

    @property
    def splits(self) -> tuple[str, ...]:
        return SPLITS[: 2 if self.plan.settings["validation"] or self.has_validation else 1]

    def versions(self) -> dict[str, str]:
        libraries = [
            "pretok",
            "numpy",
            "pyarrow",
            "tokenizers" if "hf" in self.plan.tokenizer["config"] else "tiktoken",
        ]
        libraries += ["datasets"] if any("dataset" in each.source for each in self.plan.inputs) else []
        return {name: sys.modules[name].__version__ for name in libraries if name in sys.modules}

    def environment(self) -> dict[str, Any]:
        """What every machine that works on the job must agree on."""
        return {"the encoder": source_hash()}
