"""Parsing and writing a structure take about as long as a GPU needs to relax it, so they go on meanwhile."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")

_BLOCK_WEIGHT = 1000
_BLOCKS_AHEAD = 8


class FileThread:
    """Reads and writes take turns in the order they were asked for, so the limit on reading ahead bounds both."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._failure: BaseException | None = None
        self._closing = False

    def ahead(self, items: Iterator[_Item], weight: Callable[[_Item], int]) -> Iterator[_Item]:
        """The same items, made by the thread before they are needed."""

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

    def later(self, write: Callable[[], None]) -> None:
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
