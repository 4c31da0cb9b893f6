"""Reads and writes in a background thread, since that takes about as long as a GPU needs to relax a structure."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_BLOCK_WEIGHT = 1000
_BLOCKS_AHEAD = 32  # more atoms than fill a GPU, so that its next batch is read while it computes
_GROUP_RESULTS = 50


class FileThread(Generic[_Result]):
    """Reads and writes share one queue, so limiting the prefetch also limits the pending writes."""

    def __init__(self, write: Callable[[list[_Result]], None]) -> None:
        """`write` is given the results that are waiting, a group at a time. None waits for others to come."""
        self._write = write
        self._thread = ThreadPoolExecutor(1)
        self._failure: BaseException | None = None
        self._closing = False
        self._writes: deque[_Result] = deque()
        self._is_due = False  # whether the thread has yet to begin a round of writes

    def prefetch(self, items: Iterator[_Item], weight: Callable[[_Item], int]) -> Iterator[_Item]:
        """Yields the same items, which the thread reads ahead of time."""

        def read_block() -> list[_Item]:
            block, total = [], 0
            while total < _BLOCK_WEIGHT and not self._closing and (item := next(items, None)) is not None:
                block.append(item)
                total += weight(item)
            return block

        blocks: deque[Future[list[_Item]]] = deque(self._thread.submit(read_block) for _ in range(_BLOCKS_AHEAD))
        while block := blocks.popleft().result():
            blocks.append(self._thread.submit(read_block))
            yield from block

    def submit_write(self, result: _Result) -> None:
        """Once a write has failed, no more are made, and this or `close` raises its error."""
        self._raise_failure()
        self._writes.append(result)
        if not self._is_due:
            self._is_due = True
            self._thread.submit(self._write_pending)

    def close(self) -> None:
        """Waits for the writes."""
        self._closing = True
        self._thread.submit(self._write_pending)  # Ctrl-C may have come in the middle of submit_write
        self._thread.shutdown()
        self._raise_failure()

    def _write_pending(self) -> None:
        self._is_due = False  # first, so that a write that this round misses asks for another
        try:
            waiting = len(self._writes)
            while waiting and self._failure is None:
                group = [self._writes.popleft() for _ in range(min(waiting, _GROUP_RESULTS))]
                waiting -= len(group)
                self._write(group)
        except BaseException as error:
            self._failure = error

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure
