"""Freshet and its peers as ASE calculators, each in float32 with its fastest settings.

A peer runs in an environment of its own, so nothing is imported until it is needed.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

FRESHET = "Freshet"
SYMMETRIX = "Symmetrix-XL"
MACE = "mace-torch"
MACE_CUEQ = "mace-torch + cuEquivariance"
MACE_OEQ = "mace-torch + OpenEquivariance"
MACE_HYBRID = "mace-torch + both"
MACE_COMPILED = "mace-torch + cuEq, compiled"
NEQUIP = "nequip, compiled"
NEQUIP_OEQ = "nequip + OpenEquivariance"
NEQUIP_CUEQ = "nequip + cuEquivariance"
NEQUIP_TRITON = "nequip + Triton"
SEVENN = "sevenn"
SEVENN_OEQ = "sevenn + OpenEquivariance"


def thread_settings(engine: str, threads: int) -> dict[str, str]:
    """Environment variables. Symmetrix-XL's own benchmark keeps BLAS on one thread inside its OpenMP loops."""
    blas = "1" if engine == SYMMETRIX else str(threads)
    return {
        "OMP_NUM_THREADS": str(threads),
        "KOKKOS_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": blas,
        "MKL_NUM_THREADS": blas,
    }


def _freshet(model: str, device: str) -> Any:
    return import_module("freshet").FreshetCalculator(model, device=device)


def _symmetrix(model: str, device: str) -> Any:
    symmetrix = import_module("symmetrix")
    symmetrix.load_backend("cpu" if device == "cpu" else "auto")
    if symmetrix.selected_backend()["backend"] != device:
        raise SystemExit("Symmetrix-XL has no back end for this GPU, and would run on the CPU.")
    return symmetrix.Symmetrix(model, dtype="float32", execution_profile="speed")


def _mace(model: str, device: str, **kernels: object) -> Any:
    if kernels.get("enable_cueq"):
        import_module("cuequivariance_ops_torch")  # without which it would fall back to slow kernels
    return import_module("mace.calculators").MACECalculator(model, device=device, default_dtype="float32", **kernels)


def _nequip(compiled: str, device: str) -> Any:
    return import_module("nequip.integrations.ase").NequIPCalculator.from_compiled_model(
        compiled, device, chemical_species_to_atom_type_map=True, neighborlist_backend="vesin"
    )


def _nequip_cueq(compiled: str, device: str) -> Any:
    for name in ("cuequivariance_ops_torch", "cuequivariance_torch"):  # which define the compiled model's operators
        import_module(name)
    return _nequip(compiled, device)


def _sevenn(model: str, device: str) -> Any:
    return import_module("sevenn.calculator").SevenNetCalculator(model, device=device)


def _sevenn_oeq(model: str, device: str) -> Any:
    calculator = import_module("sevenn.calculator").SevenNetCalculator(model, device=device, enable_oeq=True)
    if not any(type(module).__name__ == "TensorProductConv" for module in calculator.model.modules()):
        raise SystemExit("sevenn did not use OpenEquivariance, and would run on e3nn.")
    return calculator


# The method in which a peer's calculator builds its neighbour list on the host, and copies its input to the device.
PREPARATIONS = {
    **dict.fromkeys([MACE, MACE_CUEQ, MACE_OEQ, MACE_HYBRID, MACE_COMPILED], "_atoms_to_batch"),
    **dict.fromkeys([NEQUIP, NEQUIP_OEQ, NEQUIP_CUEQ, NEQUIP_TRITON], "atoms_to_data"),
}

# From a model file and a device to a calculator.
CALCULATORS: dict[str, Callable[[str, str], Any]] = {
    FRESHET: _freshet,
    SYMMETRIX: _symmetrix,
    MACE: _mace,
    MACE_CUEQ: partial(_mace, enable_cueq=True),
    MACE_OEQ: partial(_mace, enable_oeq=True),
    MACE_HYBRID: partial(_mace, enable_cueq=True, enable_oeq=True),
    MACE_COMPILED: partial(_mace, enable_cueq=True, compile_mode="default"),
    NEQUIP: _nequip,
    NEQUIP_OEQ: _nequip,
    NEQUIP_CUEQ: _nequip_cueq,
    NEQUIP_TRITON: _nequip,
    SEVENN: _sevenn,
    SEVENN_OEQ: _sevenn_oeq,
}
