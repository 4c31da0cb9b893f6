"""Job schedulers end a job with SIGTERM. By default that kills Python at once, with no cleaning up."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Terminated(KeyboardInterrupt):
    """SIGTERM has arrived. Whatever handles Ctrl-C handles this too."""


@contextlib.contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Leaves the signal alone if the caller ignores or handles it, as Python does for Ctrl-C."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    arrived = False

    def interrupt(*_details: object) -> None:
        nonlocal arrived
        # It often comes twice, to the process and to its group. The second must not cut the cleaning up short.
        if not arrived:
            arrived = True
            raise Terminated

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
