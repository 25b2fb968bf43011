"""What a loader gives."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Row(NamedTuple):
    """Up to seq_len + 1 tokens. A shorter row is padded."""

    stretches: list[tuple[NDArray[Any], NDArray[np.uint8] | None]]  # ids, each with their loss mask
    ends: list[int]  # of its documents
    is_packed: bool  # whether a target in another document than its input goes untrained


class Batch(NamedTuple):
    """Arrays of shape (batch_size, seq_len). The loader never reuses them."""

    inputs: NDArray[np.int64]
    targets: NDArray[np.int64]  # the inputs, shifted by one
    position_ids: NDArray[np.int64]  # from 0 at the start of the row, of each document and of the padding
    loss_mask: NDArray[np.uint8]  # 1 where the target is trained on

    @property
    def cu_seqlens(self) -> Any:
        """The int32 borders of the documents in the flattened batch. A tensor, if a DataLoader has made tensors."""
        positions: Any = self.position_ids.reshape(-1)
        is_array = isinstance(positions, np.ndarray)
        starts = np.flatnonzero(np.asarray(positions if is_array else positions.cpu()) == 0)
        borders = np.append(starts, len(positions)).astype(np.int32)
        return borders if is_array else positions.new_tensor(borders).int()


@functools.lru_cache(16)
def _counting(seq_len: int) -> memoryview:
    return np.arange(seq_len, dtype=np.int64).data


def collate(rows: Iterable[Row], size: int, seq_len: int) -> Batch:
    """These rows, and then rows of padding. It works on flat memoryviews, which slice faster than arrays do."""
    total, counting = size * seq_len, _counting(seq_len)
    memory, loss_mask = np.empty(3 * total, np.int64), np.ones(total, np.uint8)
    values, trained, last_targets = memory.data, loss_mask.data, []
    padded = itertools.chain(rows, itertools.repeat(Row([], [], False)))
    for start, (stretches, ends, is_packed) in zip(range(0, total, seq_len), padded, strict=False):
        at, stop = start, start + seq_len
        for ids, mask in stretches:  # The last token of a full row lands past its end, where it is overwritten.
            memory[at : at + len(ids)] = ids
            if mask is not None:
                first = max(at - 1, start)
                loss_mask[first : at + len(ids) - 1] = mask[first + 1 - at :]
            at += len(ids)
        last_targets.append(values[stop] if at > stop else 0)
        if at <= stop:
            memory[at:stop] = loss_mask[max(at - 1, start) : stop] = 0
        done, base = 0, 2 * total + start
        for end in ends:
            if end >= seq_len:
                break
            values[base + done : base + end], done = counting[: end - done], end
            if is_packed:
                trained[start + end - 1] = 0
        values[base + done : base + seq_len] = counting[: seq_len - done]
    values[total : 2 * total - 1] = values[1:total]
    inputs, targets, position_ids = memory.reshape(3, size, seq_len)
    targets[:, -1] = last_targets
    return Batch(inputs, targets, position_ids, loss_mask.reshape(size, seq_len))
