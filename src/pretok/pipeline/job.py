"""A job is all that a worker needs to know. Each kind of job says how its records become documents."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretok.config import Config
from pretok.documents import Documents
from pretok.fs.folders import Folder
from pretok.pipeline.work.folder import Work
from pretok.shards.manifest import SPLITS, Manifest, Plan
from pretok.sources.files import Extent, Records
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

    @abstractmethod
    def read(self, extent: Extent) -> Iterator[Records]: ...

    @abstractmethod
    def encode(self, batch: Records) -> EncodedRecords:
        """May add to `batch.bad`."""

    @abstractmethod
    def amend(self, manifest: Manifest, files_read: int) -> None:
        """Adjust the manifest just before it is written."""

    @property
    def uses_threads(self) -> bool:
        """Whether several threads may call `encode` at once, and gain by it."""
        return False

    def preload(self) -> None:  # noqa: B027
        """Load what workers can share, before they are forked."""

    @property
    def splits(self) -> tuple[str, ...]:
        return SPLITS[: 2 if self.plan.settings["validation"] else 1]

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
