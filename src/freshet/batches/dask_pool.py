"""Workers of a Dask cluster."""

import contextlib
import time
import warnings

from distributed import WorkerPlugin

from freshet.batches.pools import Pending, Pool
from freshet.batches.worker import Contents, delivered_models, run_chunk
from freshet.errors import FreshetError

_RECOUNT_SECONDS = 5.0


class _ModelDelivery(WorkerPlugin):
    """The scheduler hands a plugin to every worker once, and also to those that join or restart later."""

    def __init__(self, digest: str, contents: Contents) -> None:
        self.name = f"freshet-model-{digest}"
        self._digest, self._contents = digest, contents

    def setup(self, worker: object) -> None:
        delivered_models[self._digest] = self._contents

    def teardown(self, worker: object) -> None:
        delivered_models.pop(self._digest, None)


class DaskPool(Pool):
    _threads: int | None = None
    _counted = -_RECOUNT_SECONDS

    def open(self) -> None:
        self._delivery = _ModelDelivery(self._order.model, self._contents)
        try:
            self._executor.register_plugin(self._delivery)
        except Exception as error:
            raise FreshetError(
                f"The model can't be sent to the Dask cluster: {error}. The scheduler and every worker need the same "
                "releases of Freshet and Dask as this process."
            ) from error

    def close(self) -> None:
        # The cluster may be gone, or another run with this model may have ended first.
        with contextlib.suppress(Exception):
            if self._executor.status == "running":
                self._executor.unregister_worker_plugin(self._delivery.name)

    def workers(self) -> int:
        if time.monotonic() - self._counted >= _RECOUNT_SECONDS:
            try:
                threads = sum(self._executor.nthreads().values())
            except Exception as error:
                raise FreshetError(f"The Dask scheduler can't be reached: {error}.") from error
            if threads == 0 and self._threads != 0:
                warnings.warn("The Dask cluster has no workers. Waiting for one.", RuntimeWarning, stacklevel=1)
            self._threads, self._counted = threads, time.monotonic()
        return self._threads or 1

    def _submit(self, order: bytes, contents: Contents | None) -> Pending:
        pending: Pending = self._executor.submit(run_chunk, order, contents, pure=False)
        return pending
