"""A loader's rows one by one, in the form that transformers' `Trainer` takes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pretok.documents import UNTRAINED
from pretok.loader.fetching import Fetcher
from pretok.loader.schedule import Schedule

Example = dict[str, NDArray[np.int64]]


class Dataset:
    """Each row has `input_ids`, `position_ids`, and `labels` that are unshifted and -100 where untrained."""

    def __init__(self, schedule: Schedule, positions: range, fetcher: Fetcher) -> None:
        self._schedule, self._positions, self._fetcher = schedule, positions, fetcher

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int) -> Example:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Example]:
        """A DataLoader asks for a batch's rows in one call, so remote ones are fetched together."""
        batch = self._fetcher.batch([self._schedule[self._positions[index]] for index in indices], len(indices))
        labels = np.full_like(batch.inputs, UNTRAINED)
        np.copyto(labels[:, 1:], batch.inputs[:, 1:], where=batch.loss_mask[:, :-1] == 1)
        return [
            {"input_ids": batch.inputs[row], "labels": labels[row], "position_ids": batch.position_ids[row]}
            for row in range(len(indices))
        ]
