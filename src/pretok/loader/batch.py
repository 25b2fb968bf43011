"""What a loader gives."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Batch(NamedTuple):
    """Arrays of shape (batch_size, seq_len). The loader never reuses them."""

    inputs: NDArray[np.int64]
    targets: NDArray[np.int64]  # the inputs, shifted by one
    position_ids: NDArray[np.int64]  # from 0 at the start of the row, of each document and of the padding
    loss_mask: NDArray[np.uint8]  # 1 where the target is trained on

    @classmethod
    def blank(cls, rows: int, seq_len: int) -> Batch:
        """For `Rows.fill`: the loss mask is 1, and all else is undefined."""
        inputs, targets, position_ids = np.empty((3, rows, seq_len), np.int64)
        return cls(inputs, targets, position_ids, np.ones((rows, seq_len), np.uint8))

    @property
    def cu_seqlens(self) -> Any:
        """The int32 borders of the documents in the flattened batch. A tensor, if a DataLoader has made tensors."""
        positions: Any = self.position_ids.reshape(-1)
        is_array = isinstance(positions, np.ndarray)
        starts = np.flatnonzero(np.asarray(positions if is_array else positions.cpu()) == 0)
        borders = np.append(starts, len(positions)).astype(np.int32)
        return borders if is_array else positions.new_tensor(borders).int()
