"""Report on this installation, and try a small computation on each device."""

import argparse
import platform
import tempfile
from importlib import metadata

import numpy as np

from freshet import __version__, _core
from freshet.cache import cache_root
from freshet.cli.probe import probe_forces, probe_graph
from freshet.core.devices import EngineSettings, make_engine, nvrtc_libraries
from freshet.errors import DeviceError, FreshetError
from freshet.graph import model_file

# As a share of the largest force: far above float32's rounding, and far below any real fault.
_TOLERANCE = 1e-4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The doctor takes no options."""


def run(options: argparse.Namespace) -> None:
    _show("freshet", __version__)
    for package in ("numpy", "ase"):
        _show(package, metadata.version(package))
    _show("Python", f"{platform.python_version()} on {platform.platform()}")
    _show("CPU", ", ".join(_core.instruction_sets()))
    _show("NVRTC", ", ".join(nvrtc_libraries()) or "none from pip; a GPU needs the system's, or the [cuda] extra")
    _show("cache", _describe_cache())

    failed = []
    try:
        gpus = _core.gpus()
        _show("GPUs", "; ".join(gpus) or "none")
    except DeviceError as error:
        gpus = []
        _show("GPUs", f"FAILED: {error}")
        failed.append("the GPU driver")
    model = _core.Model(model_file.serialise(probe_graph()))
    for device in ("cpu", *(f"cuda:{index}" for index in range(len(gpus)))):
        try:
            _show(device, f"ok: {_compare_with_reference(model, device)}")
        except (FreshetError, MemoryError) as error:
            _show(device, f"FAILED: {error}")
            failed.append(device)
    if failed:
        raise DeviceError(f"The check failed for {' and '.join(failed)}. The report above gives the reason.")


def _show(label: str, text: str) -> None:
    print(f"{label:<8} {text}", flush=True)


def _describe_cache() -> str:
    root = cache_root()
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        return f"{root} can't be written ({error.strerror}); set FRESHET_CACHE to another folder"
    return str(root)


def _compare_with_reference(model: _core.Model, device: str) -> str:
    engine = make_engine(model, EngineSettings(device))
    expected = probe_forces(make_engine(model, EngineSettings("reference", "float64")))
    error = np.abs(probe_forces(engine) - expected).max() / np.abs(expected).max()
    report = f"{engine.description}; forces differ from the reference by {error:.1e} of the largest"
    if not error <= _TOLERANCE:
        raise DeviceError(f"{report}. This is a bug: please report it with this output.")
    return report
