"""A model for TorchSim. Importing this needs the extra [torchsim]."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress
from numpy.typing import NDArray

from freshet import _core
from freshet.core.devices import EngineSettings, make_engine
from freshet.core.jobs import Job, Values, feed
from freshet.errors import StructureError
from freshet.models.potential import AnyModel, PotentialChoice
from freshet.structures.snapshot import cell_volume

try:
    import torch
    from torch_sim import SimState
    from torch_sim.models.interface import ModelInterface
except ImportError as error:
    raise ImportError(
        f"freshet.torchsim needs TorchSim ({error}). Install Freshet with its extra [torchsim]."
    ) from error

__all__ = ["FreshetModel"]


class FreshetModel(ModelInterface):  # type: ignore[misc]
    """Energies, forces and stresses for TorchSim's integrators and optimisers.

    Args:
        model: This and the arguments from `head` on are as for FreshetCalculator.
        device: Where the tensors are and the model runs. By default the current GPU if torch has one, or else the CPU.
        dtype: Of the tensors and the arithmetic: `torch.float32` or `torch.float64`. By default the tensors are
            float32, and so is the arithmetic unless the model needs float64.
    """

    def __init__(
        self,
        model: AnyModel,
        device: "torch.device | str | None" = None,
        dtype: "torch.dtype | None" = None,
        *,
        head: str | None = None,
        threads: int | None = None,
        deterministic: bool = False,
        dispersion: str | None = None,
        xc: str | None = None,
        types: Mapping[str, str] | None = None,
        energy_unit: str | None = None,
    ) -> None:
        super().__init__()
        place = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
        if place.type == "cuda" and place.index is None:
            place = torch.device("cuda", torch.cuda.current_device())
        precision = "auto" if dtype is None else str(dtype).removeprefix("torch.")
        settings = EngineSettings("cpu" if place.type == "cpu" else str(place), precision, threads, deterministic)
        self._device, self._dtype = place, torch.float32 if dtype is None else getattr(torch, precision)
        self._compute_forces = self._compute_stress = True
        self._potential = PotentialChoice(model, head, dispersion, xc, types, energy_unit).load()
        self._settings = self._potential.resolve_dtype(settings)
        self._engine: _core.Engine | None = self._new_engine()
        self._batch: _core.Batch | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy carries the model, needs no file, and makes an engine of its own at its first call."""
        return {**self.__dict__, "_engine": None, "_batch": None}

    def forward(self, state: Any, **_options: Any) -> dict[str, Any]:
        """The energy [systems], forces [atoms, 3] and stress [systems, 3, 3]. They carry no gradients."""
        if isinstance(state, Mapping):
            state = SimState(**{"masses": torch.ones_like(state["positions"][:, 0]), **state})
        jobs = list(_jobs(state))
        if self._potential.reads_state:
            jobs = list(self._with_charge_and_spin(jobs, state))
        else:
            _refuse_charge_and_spin(state)
        values = self._compute(jobs)
        # TorchSim's interface asks for zero where a cell has no volume.
        volumes = np.array([cell_volume(job.cell.tobytes()) or np.inf for job in jobs])
        outputs = {
            "energy": np.array([each.energy for each in values]),
            "forces": np.concatenate([each.forces for each in values]),
            "stress": voigt_6_to_full_3x3_stress(np.array([each.virial for each in values]) / volumes[:, None]),
        }
        return {name: torch.as_tensor(array, dtype=self._dtype, device=self._device) for name, array in outputs.items()}

    def _with_charge_and_spin(self, jobs: list[Job], state: Any) -> Iterator[Job]:
        """A zero is what TorchSim holds where nothing is stated, so a spin of zero is not the model's own 0."""
        held = {name: getattr(state, name, None) for name in ("charge", "spin")}
        columns = {name: _array(values, np.float64).ravel() for name, values in held.items() if values is not None}
        for job in jobs:
            info = {
                name: values[job.label] for name, values in columns.items() if values[job.label] or name == "charge"
            }
            try:
                yield job._replace(state=self._potential.state_of(Atoms(numbers=job.numbers, info=info)))
            except StructureError as error:
                raise StructureError(
                    f"System {job.label} of the state: {error} In TorchSim, they are state.charge and state.spin."
                ) from None

    def _new_engine(self) -> _core.Engine:
        return make_engine([member.core for member in self._potential.members], self._settings)

    def _compute(self, jobs: list[Job]) -> list[Values]:
        if self._engine is None:
            self._engine = self._new_engine()
        # The batch is kept for its buffers, but not if an interrupt has left structures in it.
        batch, self._batch = self._batch or _core.Batch(self._engine), None
        endings = sorted(feed(batch, jobs), key=lambda ending: ending.label)
        self._batch = batch
        values = []
        for ending in endings:
            if ending.values is None:
                raise StructureError(f"System {ending.label} of the state: {ending.error}")
            values.append(ending.values)
        return values


def _refuse_charge_and_spin(state: Any) -> None:
    """Newer releases of TorchSim keep them in the state, as zeros unless they are stated."""
    for name, neutral in (("charge", [0]), ("spin", [0, 1])):
        values = getattr(state, name, None)
        if values is not None and not np.isin(_array(values, np.float64), neutral).all():
            raise StructureError(
                f"A system of the state has a {name}, which the model has no input for. If the model's own result is "
                f"what you want, set state.{name} to zeros."
            )


def _jobs(state: Any) -> Iterator[Job]:
    numbers, systems = _array(state.atomic_numbers, np.int64), _array(state.system_idx, np.int64)
    positions = _array(state.positions, np.float64)
    cells = _array(state.cell.mT, np.float64)  # TorchSim's cell vectors are columns
    # By release, this is one flag, three, or three for each system.
    pbc = np.broadcast_to(_array(state.pbc, np.bool_), (len(cells), 3))
    if (np.diff(systems) < 0).any():
        raise StructureError("The state's system_idx must not decrease. Keep the atoms of each system together.")
    starts = np.searchsorted(systems, np.arange(len(cells) + 1))
    for system, cell in enumerate(cells):
        atoms = slice(starts[system], starts[system + 1])
        yield Job(system, numbers[atoms], positions[atoms], cell, pbc[system])


def _array(values: Any, dtype: type) -> NDArray[Any]:
    return np.asarray(torch.as_tensor(values).detach().cpu().numpy(), dtype)
