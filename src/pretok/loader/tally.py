"""Which steps have been fetched, even by a DataLoader's workers. A loader checks what it is told against that."""

import ctypes
import multiprocessing.context
import multiprocessing.sharedctypes
import os
from typing import Any

from pretok.errors import ConfigError

SLOTS = 64  # Steps that are fetched at the same time go in different slots, so no lock is needed.


class Tally:
    """A process that `multiprocessing` starts shares it with its parent. Any other copy starts at 0."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._slots: Any = multiprocessing.sharedctypes.RawArray(ctypes.c_int64, SLOTS)
        self._lowest: Any = multiprocessing.sharedctypes.RawValue(ctypes.c_int64, -1)
        self._is_retired: Any = multiprocessing.sharedctypes.RawValue(ctypes.c_bool)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tally, (), vars(self) if multiprocessing.context.get_spawning_popen() else None

    @property
    def is_inherited(self) -> bool:
        return self._owner != os.getpid()

    @property
    def steps(self) -> int:
        """One more than the highest step that was fetched."""
        return int(max(self._slots))

    @property
    def has_first(self) -> bool:
        return bool(self._slots[0])

    @property
    def resumed_at(self) -> int:
        """The step at which a StatefulDataLoader began."""
        return max(int(self._lowest.value), 0)

    def note_resume(self, step: int) -> None:
        """Each of its workers tells its first step."""
        if not 0 <= self._lowest.value <= step:
            self._lowest.value = step

    def note(self, step: int) -> None:
        if self._is_retired.value and self.is_inherited:
            raise ConfigError("a state was loaded after this worker started; load it before making the DataLoader")
        self._slots[step % SLOTS] = step + 1

    def clear(self) -> None:
        ctypes.memset(self._slots, 0, ctypes.sizeof(self._slots))

    def retire(self) -> None:
        """Stop the workers that still have the loader as it was."""
        if not self.is_inherited:
            self._is_retired.value = True
