"""A cache in memory that threads share."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future

ENTRY_BYTES = 400  # what an entry costs beyond its data


class Memo:
    """Keeps the bytes that were used last. Threads that want the same bytes wait for a single fetch."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._clear()
        os.register_at_fork(after_in_child=self._clear)  # A child lacks the threads that were fetching.

    def _clear(self) -> None:
        self._lock, self.size = threading.Lock(), 0
        self._kept: OrderedDict[Hashable, bytes] = OrderedDict()
        self._coming: dict[Hashable, Future[bytes]] = {}

    def get(self, key: Hashable, fetch: Callable[[], bytes]) -> bytes:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
            if not (theirs := self._coming.get(key)):
                ours = self._coming[key] = Future()
        if theirs:
            return theirs.result()
        try:
            ours.set_result(data := fetch())
            self._keep(key, data)
            return data
        except BaseException as error:
            if not ours.done():
                ours.set_exception(error)
            raise
        finally:
            del self._coming[key]

    def _keep(self, key: Hashable, data: bytes) -> None:
        with self._lock:
            self._kept[key] = data
            self.size += len(data) + ENTRY_BYTES
            while self.size > self.most_bytes:
                self.size -= len(self._kept.popitem(last=False)[1]) + ENTRY_BYTES
