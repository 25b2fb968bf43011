"""Writes a shard while its pieces are still arriving, so that little is left to write at the end."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future

from pretok.documents import Documents
from pretok.pipeline.work.folder import Work
from pretok.pipeline.work.pieces import Piece
from pretok.shards.manifest import Shard


class ShardStream:
    """Runs `write` in a thread of the driver, on documents that it waits for. They can be gone through twice."""

    def __init__(self, work: Work, write: Callable[[Iterable[Documents]], Shard]) -> None:
        self.future: Future[Shard | None] = Future()  # None if it was cancelled
        self._work, self._changed = work, threading.Condition()
        self._pieces: list[Piece] = []
        self._is_closed = self._is_cancelled = False
        self._thread = threading.Thread(target=self._run, args=(write,), daemon=True)
        self._thread.start()

    def update(self, pieces: list[Piece], is_closed: bool) -> None:
        """`pieces` are all that the shard has so far."""
        with self._changed:
            self._pieces += pieces[len(self._pieces) :]
            self._is_closed = is_closed
            self._changed.notify()

    def cancel(self) -> None:
        """Unless the shard is complete, nothing of it is left."""
        with self._changed:
            self._is_cancelled = True
            self._changed.notify()
        self._thread.join()

    def __iter__(self) -> Iterator[Documents]:
        done = 0
        while piece := self._wait_for(done):
            yield from piece.batches(self._work)
            done += 1

    def _wait_for(self, number: int) -> Piece | None:
        with self._changed:
            self._changed.wait_for(lambda: number < len(self._pieces) or self._is_closed or self._is_cancelled)
            if self._is_cancelled:
                raise CancelledError
            return self._pieces[number] if number < len(self._pieces) else None

    def _run(self, write: Callable[[Iterable[Documents]], Shard]) -> None:
        try:
            self.future.set_result(write(self))
        except CancelledError:
            self.future.set_result(None)
        except Exception as error:
            self.future.set_exception(error)
