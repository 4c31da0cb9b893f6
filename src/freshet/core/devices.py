"""Checks the user's choice of device, precision and threads, and makes an engine to match."""

import numbers
import os
import re
import sys
import warnings
from dataclasses import dataclass

from freshet import _core
from freshet.cache import cache_folder
from freshet.errors import DeviceError, FreshetError

_NVRTC_IN_WHEELS = ("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "nvidia/cu13/lib/libnvrtc.so.13")
_DEVICE = re.compile(r"auto|cpu|reference|cuda(:[0-9]{1,4})?")
_MOST_THREADS = 4096

Models = _core.Model | list[_core.Model]


@dataclass(frozen=True)
class EngineSettings:
    device: str = "auto"
    dtype: str = "auto"  # an engine takes "auto" as float32
    threads: int | None = None
    deterministic: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.device, str) and _DEVICE.fullmatch(self.device)):
            raise ValueError(f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'reference', not {self.device!r}.")
        if not (isinstance(self.dtype, str) and self.dtype in ("auto", "float32", "float64")):
            raise ValueError(f"dtype must be 'auto', 'float32' or 'float64', not {self.dtype!r}.")
        whole = isinstance(self.threads, numbers.Integral) and not isinstance(self.threads, bool)
        if self.threads is not None and not (whole and 1 <= self.threads <= _MOST_THREADS):
            raise ValueError(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {self.threads!r}.")
        if not isinstance(self.deterministic, bool):
            raise ValueError(f"deterministic must be True or False, not {self.deterministic!r}.")


def nvrtc_libraries() -> list[str]:
    """The NVRTC libraries that pip has installed, found without importing their packages."""
    candidates = (os.path.abspath(os.path.join(folder, name)) for name in _NVRTC_IN_WHEELS for folder in sys.path)
    return list(dict.fromkeys(filter(os.path.isfile, candidates)))


def make_engine(model: Models, settings: EngineSettings, first_gpu: int = 0) -> _core.Engine:
    """For one model, or the mean of several. With the device "auto", the GPUs are tried from `first_gpu` on."""
    if settings.device == "auto":
        return _first_working_gpu(model, settings, first_gpu) or _engine(model, settings, "cpu")
    backend, _, index = settings.device.partition(":")
    return _engine(model, settings, backend, int(index or 0))


def _engine(model: Models, settings: EngineSettings, backend: str, gpu: int = 0) -> _core.Engine:
    on_gpu = backend == "cuda"
    return _core.Engine(
        model,
        backend,
        float64=settings.dtype == "float64",
        deterministic=settings.deterministic,
        gpu=gpu,
        threads=int(settings.threads or 0),
        nvrtc=nvrtc_libraries() if on_gpu else (),
        kernel_cache=str(cache_folder("kernels")) if on_gpu else "",
    )


def _first_working_gpu(model: Models, settings: EngineSettings, first: int) -> _core.Engine | None:
    """Warns about every GPU that it passes over."""
    try:
        count = len(_core.gpus())
    except DeviceError as error:
        _warn_unusable("The GPU", error)
        return None
    for gpu in [*range(first, count or int(_gpu_lacks_driver())), *range(first)]:
        try:
            return _engine(model, settings, "cuda", gpu)
        except (FreshetError, MemoryError) as error:
            _warn_unusable(f"GPU {gpu}", error)
    return None


def _gpu_lacks_driver() -> bool:
    """With no GPU listed: whether the system offers one all the same, as in a container without libcuda."""
    return "CUDA_VISIBLE_DEVICES" not in os.environ and os.access("/dev/nvidia0", os.R_OK | os.W_OK)


def _warn_unusable(which: str, reason: Exception) -> None:
    message = f"{which} is present but can't be used: {reason} To run on the CPU without this warning, choose 'cpu'."
    warnings.warn(message, RuntimeWarning, stacklevel=2)
