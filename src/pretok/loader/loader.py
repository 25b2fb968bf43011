"""`pretok.Loader`: training batches. The sample at a position depends on the data and the seed alone."""

import math
import operator
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretok.errors import ConfigError
from pretok.fs.folders import checksum
from pretok.loader.sampling import Mixture, permute
from pretok.shards.corpus import Corpus, open

STATE_VERSION = 1
# The variables of torchrun, Open MPI and srun. SLURM_NTASKS is not used: a batch script has it without srun.
LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
FolderName = str | os.PathLike[str]


class Batch(NamedTuple):
    """Arrays of shape (batch_size, seq_len). The loader never reuses them."""

    inputs: NDArray[np.int64]
    targets: NDArray[np.int64]  # the inputs, shifted by one
    position_ids: NDArray[np.int64]  # from 0 at the start of the row and of each document
    loss_mask: NDArray[np.uint8]  # 1 where the target is trained on


class Loader:
    """Windows of one corpus, or of several mixed by weight.

    A shuffled loader never ends, and has a new order for each epoch of each corpus. An unshuffled one passes over
    every token once. It pads the end, with a loss mask of 0, so that all ranks take the same number of steps.
    """

    def __init__(
        self,
        data: FolderName | Mapping[FolderName, float],
        seq_len: int,
        batch_size: int = 1,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        split: str = "train",
        shuffle: bool = True,
    ) -> None:
        if not isinstance(data, str | os.PathLike | Mapping):
            raise ConfigError(
                f"data must be a folder, or a dict of folders and weights, not a {type(data).__name__}"
            )
        weights = dict(data) if isinstance(data, Mapping) else {data: 1.0}
        if not all(0 <= weight < math.inf for weight in weights.values()) or not any(weights.values()):
            raise ConfigError(f"weights must be positive numbers, not {list(weights.values())}")
        weights = {folder: weight for folder, weight in weights.items() if weight}
        launched = next(
            ([int(os.environ[n]) for n in names] for names in LAUNCHERS if set(names) <= os.environ.keys()),
            [0, 1],
        )
        self.rank = operator.index(launched[0] if rank is None else rank)
        self.world_size = operator.index(launched[1] if world_size is None else world_size)
        self.seq_len, self.batch_size, self.seed = map(operator.index, (seq_len, batch_size, seed))
        if min(self.seq_len, self.batch_size) < 1 or not 0 <= self.rank < self.world_size:
            raise ConfigError("seq_len and batch_size must be at least 1, and rank from 0 to below world_size")
        if not shuffle and len(weights) > 1:
            raise ConfigError("an unshuffled pass takes one corpus; make a Loader for each")
        self.shuffle, self.corpora = shuffle, [open(folder, split) for folder in weights]
        self._mixture = Mixture(list(weights.values()))
        # A window is seq_len + 1 tokens, and its last token is the first of the next window.
        self._windows = [
            (corpus.num_tokens - 1 + (0 if shuffle else seq_len - 1)) // seq_len for corpus in self.corpora
        ]
        for corpus, windows in zip(self.corpora, self._windows, strict=True):
            if windows < 1:
                raise ConfigError(
                    f"{corpus.folder} has {corpus.num_tokens} {split} tokens, too few for seq_len {seq_len}"
                )
            if _vocabulary(corpus) != _vocabulary(self.corpora[0]):
                raise ConfigError(
                    f"{self.corpora[0].folder} and {corpus.folder} were made with different tokenizers"
                )
        shards = [[file.xxh3_64 for shard in corpus.shards for file in shard.files] for corpus in self.corpora]
        self._fingerprint = checksum(
            repr((shards, self._mixture.shares, self.seq_len, self.seed if shuffle else None)).encode()
        )
        self._start = 0  # the position of step 0
        self._steps = 0  # taken by iterating
        self._has_iterated = False
        self._count = np.arange(self.seq_len)

    def __len__(self) -> int:
        if self.shuffle:
            return sys.maxsize
        return max(0, -((self._start - self._windows[0]) // (self.batch_size * self.world_size)))

    def __iter__(self) -> Iterator[Batch]:
        """Goes on where the last iteration stopped. A pass that has ended starts again."""
        if self._has_iterated and self._steps >= len(self):
            self._start = self._steps = 0
        self._has_iterated = True
        while self._steps < len(self):
            batch = self[self._steps]
            self._steps += 1
            yield batch

    def __getitem__(self, step: int) -> Batch:
        """This rank's batch for a step. Steps count from the start, or from the state that was last loaded."""
        if not 0 <= step < len(self):
            raise IndexError(f"no step {step}")
        shape = self.batch_size, self.seq_len
        batch = Batch(*np.empty((3, *shape), np.int64), np.ones(shape, np.uint8))  # type: ignore[call-arg]
        first = self._start + (operator.index(step) * self.world_size + self.rank) * self.batch_size
        for row in range(self.batch_size):
            source, window = self._mixture[first + row]
            if self.shuffle:
                epoch, index = divmod(window, self._windows[source])
                window = permute(index, self._windows[source], (self.seed, source, epoch))
            self._fill(Batch(*(array[row] for array in batch)), self.corpora[source], window * self.seq_len)
        return batch

    def _fill(self, row: Batch, corpus: Corpus, start: int) -> None:
        """Fill a row from the tokens at `start` and after. Past the corpus's end, it is padded with zeros."""
        length, done, document = self.seq_len, 0, 0  # `document` is where the current one starts in the row
        for chunk, first, last, _ in corpus.stretches(start, min(start + length + 1, corpus.num_tokens)):
            end, skip = done + last - first, int(done == 0)
            row.inputs[done:end] = chunk.ids[first : min(last, first + length - done)]
            row.targets[done + skip - 1 : end - 1] = chunk.ids[first + skip : last]
            if (mask := chunk.mask(first + skip, last)) is not None:
                row.loss_mask[done + skip - 1 : end - 1] = mask
            low, high = chunk.ends.searchsorted(np.array([first, last], chunk.ends.dtype), "right")
            for following in chunk.ends[low:high].tolist():
                following = min(following - first + done, length)
                row.position_ids[document:following] = self._count[: following - document]
                document = following
            done = end
        row.position_ids[document:] = self._count[: length - document]
        if done <= length:
            row.inputs[done:] = row.targets[max(done - 1, 0) :] = row.loss_mask[max(done - 1, 0) :] = 0

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The same on every rank. Under a DataLoader, pass the steps trained since the start or the last load."""
        taken = self._steps if steps is None else operator.index(steps)
        position = self._start + taken * self.batch_size * self.world_size
        return {"version": STATE_VERSION, "position": position, "fingerprint": self._fingerprint}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state, with any world size and batch size."""
        if state.get("version") != STATE_VERSION:
            raise ConfigError(f"this pretok cannot read a loader state of version {state.get('version')}")
        if state.get("fingerprint") != self._fingerprint:
            raise ConfigError("the state is of a loader with other data, weights, seq_len, seed or shuffle")
        self._start, self._steps, self._has_iterated = operator.index(state["position"]), 0, False


def _vocabulary(corpus: Corpus) -> list[Any]:
    return [corpus.manifest.tokenizer[key] for key in ("vocabulary_sha256", "pattern", "special_tokens")]
