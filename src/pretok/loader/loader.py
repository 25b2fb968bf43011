"""`pretok.Loader`: training batches. The row at a position depends on the data and the seed alone."""

import functools
import math
import operator
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pretok.errors import ConfigError
from pretok.fs.ranges import connections
from pretok.loader.batch import Batch
from pretok.loader.dataset import Dataset
from pretok.loader.fetching import Fetcher
from pretok.loader.rows import Windows
from pretok.loader.sampling import Mixture
from pretok.loader.schedule import Place, Schedule, Steps, first_stage
from pretok.loader.state import restore, save
from pretok.loader.tally import Tally
from pretok.shards.opening import is_only, open_shards

# The variables of torchrun, Open MPI and srun. SLURM_NTASKS is not used: a batch script has it without srun.
LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
TORCHDATA = "torchdata.stateful_dataloader"
FolderName = str | os.PathLike[str]
Data = FolderName | Sequence[FolderName] | Mapping[FolderName, float]


class Loader:
    """Rows of one output, of a list of them, or of several mixed by weight. docs/loader.md is the manual.

    Without `epochs`, a shuffled loader never ends, and an unshuffled one makes one pass. A loader that ends pads
    the last step of each epoch, with a loss mask of 0, so that all ranks take the same number of steps.
    """

    def __init__(
        self,
        data: Data,
        seq_len: int,
        batch_size: int = 1,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        split: str = "train",
        shuffle: bool = True,
        *,
        epochs: int | None = None,
        pack: str | None = None,
        source: str | None = None,
    ) -> None:
        folders, weights = _folders_and_weights(data)
        launched = next(
            ([int(os.environ[n]) for n in names] for names in LAUNCHERS if set(names) <= os.environ.keys()),
            [0, 1],
        )
        self.rank = operator.index(launched[0] if rank is None else rank)
        self.world_size = operator.index(launched[1] if world_size is None else world_size)
        self.seq_len, self.batch_size, self.seed = map(operator.index, (seq_len, batch_size, seed))
        if min(self.seq_len, self.batch_size) < 1 or not 0 <= self.rank < self.world_size:
            raise ConfigError("seq_len and batch_size must be at least 1, and rank from 0 to below world_size")
        if epochs is not None and (not hasattr(epochs, "__index__") or epochs < 1):
            raise ConfigError(f"epochs must be a whole number, at least 1, not {epochs!r}")
        if not shuffle and len(weights) > 1:
            raise ConfigError("an unshuffled pass takes no weights; give the folders as a list")
        self.shuffle, self.epochs = shuffle, epochs or (None if shuffle else 1)
        self.corpora = [open_shards(folder, split, source) for folder in folders]
        if source is not None and not all(is_only(corpus, source) for corpus in self.corpora):
            raise ConfigError(f"source: {source} has no {split} shards of its own; in a mix, only validation has")
        self._folders = dict(zip(self.corpora, folders, strict=True))
        self._threads = min(filter(None, (connections(corpus.folder) for corpus in self.corpora)), default=0)
        key, stages = self.seed if shuffle else None, (first_stage(self.corpora),)
        self._go_to(Schedule(self.corpora, Mixture(weights), self.seq_len, pack, key, stages, bool(self.epochs)), 0)
        self._tally = Tally()
        self._check_corpora()

    def _check_corpora(self) -> None:
        for corpus, kind in zip(self.corpora, self._schedule.kinds, strict=True):
            if corpus.num_tokens <= (self.seq_len if kind is Windows and not self.epochs else 1):
                raise ConfigError(
                    f"{corpus.folder} has {corpus.num_tokens} {corpus.split} tokens, "
                    f"too few for seq_len {self.seq_len}; with epochs=1, a short row is padded"
                )
            if corpus.manifest.vocabulary != self.corpora[0].manifest.vocabulary:
                raise ConfigError(
                    f"{self.corpora[0].folder} and {corpus.folder} were made with different tokenizers"
                )

    def _go_to(self, schedule: Schedule, position: int) -> None:
        """Make this position that of step 0."""
        self._schedule, self._start, self._fetcher = schedule, position, Fetcher(self.seq_len, self._threads)
        self._iterated, self._has_iterated = 0, False
        self._iterating = self._indexing = 0  # the process that last fetched in each way
        vars(self).pop("_steps", None)

    @functools.cached_property
    def _steps(self) -> Steps:
        return Steps(self._schedule, self._start, self.batch_size * self.world_size, self.epochs)

    @property
    def steps_per_epoch(self) -> int:
        """The steps of a whole epoch. With weights, an epoch lasts until each corpus has given all its rows."""
        return -(-self._schedule.epoch_rows // (self.batch_size * self.world_size))

    def __len__(self) -> int:
        """The steps from the start, or from the state that was last loaded. `sys.maxsize` if there is no end."""
        return self._steps.count

    def __iter__(self) -> Iterator[Batch]:
        """Goes on where the last iteration stopped. A loader that has ended starts again."""
        if self._has_iterated and self._iterated >= len(self):
            first = replace(self._schedule, stages=(first_stage(self.corpora),))
            self._go_to(self._schedule if first == self._schedule else first, 0)
        self._has_iterated = True
        while self._iterated < len(self):
            if not self._tally.is_inherited:
                self._tally.clear()
            batch, self._iterating = self._fetch(self._iterated), os.getpid()
            self._iterated += 1
            yield batch

    def __getitem__(self, step: int) -> Batch:
        """This rank's batch for a step. Steps count from the start, or from the state that was last loaded."""
        is_again = self._start and step == 0 and self._tally.has_first and self._tally.steps >= len(self)
        if is_again and _is_called_by("torch.utils.data"):
            raise ConfigError(
                "a second pass over a resumed loader would give only what followed the resume; "
                "set epochs=... on the Loader, and loop over the DataLoader once"
            )
        if self._indexing != (process := os.getpid()) and _is_called_by(TORCHDATA):
            self._tally.note_resume(step)
        self._iterating, self._indexing = 0, process
        return self._fetch(step)

    def __getitems__(self, steps: list[int]) -> list[Batch]:
        """A DataLoader calls this when it makes batches of its own."""
        if len(steps) > 1:
            raise ConfigError(
                "a Loader gives whole batches; set its batch_size, and give the DataLoader batch_size=None"
            )
        return [self[step] for step in steps]

    def _fetch(self, step: int) -> Batch:
        batch = self._fetcher.step(step := self._checked(step), len(self), self._places, self.batch_size)
        self._tally.note(step)
        return batch

    def documents(self, step: int) -> list[list[tuple[FolderName, int]]]:
        """For each row of a batch, its documents in order. Each is a folder and an index for `pretok.open`."""
        found = [
            [(self._folders[rows.corpus], number) for number in rows.documents(index)]
            for rows, index in self._places(self._checked(step))
        ]
        return found + [[] for _ in range(self.batch_size - len(found))]

    def dataset(self) -> Dataset:
        """The rows of all ranks, for transformers' `Trainer`. A loader that never ends gives one epoch's worth."""
        schedule = self._schedule if self._start or self._schedule.pads else replace(self._schedule, pads=True)
        end = schedule.end(self.epochs) if self.epochs else self._start + schedule.epoch_rows
        return Dataset(schedule, range(self._start, end), self._fetcher)

    def _checked(self, step: int) -> int:
        if not 0 <= step < len(self):
            raise IndexError(f"no step {step}: the loader has {len(self)}, counted from 0")
        return operator.index(step)

    def _places(self, step: int) -> list[Place]:
        first = self.rank * self.batch_size
        return [self._schedule[position] for position in self._steps[step][first : first + self.batch_size]]

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The same on every rank. Under a DataLoader, pass the steps trained since the start or the last load."""
        if steps is None and self._iterating != os.getpid() and _is_called_by(TORCHDATA):
            # It counts the steps that it takes by index, and skips them after loading this.
            return save(self._schedule, self._start) | {"rows_per_step": self.batch_size * self.world_size}
        is_among_others = self._has_iterated and self._tally.is_inherited  # Workers that iterate are independent.
        fetched = max(0 if is_among_others else self._tally.steps, self._iterated)
        if steps is None and fetched > self._iterated:
            raise ConfigError(
                "batches were fetched by index, as a DataLoader does, so the loader cannot know how many were "
                "trained on. Call state_dict(steps=...) with that number, or use torchdata's StatefulDataLoader"
            )
        steps = self._iterated if steps is None else operator.index(steps)
        if steps < 0 or (self._start and steps > fetched):
            raise ConfigError(
                f"steps is {steps}, but {fetched} batches have been fetched since the start or the last load. "
                "Steps count from there, so after a resume, subtract the step that you resumed at"
            )
        if steps and steps > len(self):
            raise ConfigError(f"steps is {steps}, but the loader has only {len(self)}; for more, set its epochs")
        if steps < self._tally.resumed_at:
            raise ConfigError(
                f"steps is {steps}, but a StatefulDataLoader resumed at step {self._tally.resumed_at}; add that"
            )
        return save(self._schedule, self._steps[steps].start if steps else self._start)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state, with any world size and batch size, and with any shards that were appended since."""
        schedule, position = restore(self._schedule, state)
        if "rows_per_step" not in state:
            self._tally.retire()
            self._tally = Tally()
        elif dict(state) != save(schedule, position) | {"rows_per_step": self.batch_size * self.world_size}:
            raise ConfigError(
                "a StatefulDataLoader cannot resume with another batch_size x world_size, or after an append. "
                "For that, save loader.state_dict(steps=...), and load it into the loader itself"
            )
        elif self.epochs and position != self._start:
            raise ConfigError(
                "the StatefulDataLoader began after a state was loaded into the loader; load that one first"
            )
        self._go_to(schedule, position)


def _folders_and_weights(data: Data) -> tuple[list[FolderName], list[float]]:
    """The folders of a list share one weight."""
    if isinstance(data, str | os.PathLike):
        return [data], [1]
    if isinstance(data, Mapping):
        if not all(0 <= weight < math.inf for weight in data.values()) or not any(data.values()):
            raise ConfigError(f"weights must be positive numbers, not {list(data.values())}")
        return [folder for folder in data if data[folder]], list(filter(None, data.values()))
    if not isinstance(data, Sequence) or not data or not all(isinstance(each, str | os.PathLike) for each in data):
        raise ConfigError("data must be a folder, a list of folders, or a dict of folders and weights")
    return list(data), [1]


def _is_called_by(package: str) -> bool:
    """A DataLoader calls a dataset's methods just as a user would, but may need another answer."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith(package) for module in modules)
