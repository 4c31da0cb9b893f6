"""Reads and writes in a background thread, since that takes about as long as a GPU needs to relax a structure."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")

_BLOCK_WEIGHT = 1000
_BLOCKS_AHEAD = 8


class FileThread:
    """Reads and writes share one queue, so limiting the prefetch also limits the pending writes."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._failure: BaseException | None = None
        self._closing = False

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

    def submit_write(self, write: Callable[[], None]) -> None:
        """Once a write has failed, no more are made, and this or `close` raises its error."""
        self._raise_failure()
        self._thread.submit(self._attempt, write)

    def close(self) -> None:
        """Waits for the writes."""
        self._closing = True
        self._thread.shutdown()
        self._raise_failure()

    def _attempt(self, write: Callable[[], None]) -> None:
        if self._failure is None:
            try:
                write()
            except BaseException as error:
                self._failure = error

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure
