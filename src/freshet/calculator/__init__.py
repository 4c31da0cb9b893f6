"""The ASE calculator."""

import dataclasses
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.outputs import Properties, all_outputs
from numpy.typing import NDArray

from freshet import _core
from freshet.calculator import committee
from freshet.calculator.descriptors import Describer, check_layer_count
from freshet.calculator.precision import AutomaticPrecision, Results
from freshet.core.devices import EngineSettings, make_engine
from freshet.errors import StructureError
from freshet.models.born_charges import BornCharges
from freshet.models.loading import ModelSource
from freshet.models.potential import PotentialChoice, ReadyPotential
from freshet.structures import electric
from freshet.structures.snapshot import Snapshot

# The engines of the precision that is not in use are freed if they hold more.
_MOST_SPARE_BYTES = 1 << 30


class _NoVolumeError(StructureError, PropertyNotImplementedError):
    """Also ASE's own error, which generic code catches to go on without a stress."""


class _ProcessState:
    """What neither a pickle nor a fork can carry."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.engines: dict[bool, list[_core.Engine]] = {}  # for each model, by whether they compute in float64
        self.precision = AutomaticPrecision()
        self.describers: list[Describer] = []
        self.born_charges: dict[str, BornCharges] = {}  # by dtype
        self.outputs: list[dict[str, NDArray[np.float64]]] = []  # each model's, for the latest structure


class FreshetCalculator(Calculator, ReadyPotential):
    """Energies, forces and stresses from an equivariant potential.

    A model that has them also gives `charges`, `dipole`, `polarizability` and `born_effective_charges`.

    Args:
        model: The path of a model file, a name such as "7net-0", or upstream's torch module, whose weights are copied
            as they are now. A list of them is a committee, which gives their mean and spread.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if one works. "reference" is a slow float64 check.
        dtype: The arithmetic: "float32", "float64", or "auto" for float32 with float64 after a very small move, as in
            finite differences. Results are float64 arrays in any case.
        head: Which head to use, for a model that has several.
        threads: CPU threads. By default OMP_NUM_THREADS, or else all cores that the process may use.
        deterministic: Give a structure the same bits in every run and for any number of threads, at some cost in time.
        dispersion: "d3bj" or "d3zero", to add D3 with Becke-Johnson or zero damping.
        xc: The functional whose D3 parameters to use, such as "pbe": the one that the model was trained on.
        types: For a NequIP or Allegro model, the name of each element's atom type, such as {"O": "oxide"}.
        energy_unit: For a NequIP or Allegro model, the unit that it was trained in, such as "eV" or "kcal/mol".
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "stresses"]  # noqa: RUF012

    def __init__(
        self,
        model: ModelSource | Sequence[ModelSource],
        device: str = "auto",
        dtype: str = "auto",
        head: str | None = None,
        threads: int | None = None,
        deterministic: bool = False,
        *,
        dispersion: str | None = None,
        xc: str | None = None,
        types: Mapping[str, str] | None = None,
        energy_unit: str | None = None,
    ) -> None:
        self._settings = EngineSettings(device, dtype, threads, deterministic)
        self._potential = PotentialChoice(model, head, dispersion, xc, types, energy_unit).load()
        self._process = _ProcessState()
        self._snapshot: Snapshot | None = None
        super().__init__()  # type: ignore[no-untyped-call]
        self.parameters.update(self._potential.parameters, dtype=dtype)
        self.implemented_properties = self._properties()
        # A device that can't be used fails here, not in the first step.
        self._engines(self._settings.dtype == "float64")

    def export_properties(self) -> Properties:
        # ASE refuses the names that it does not know, such as a committee's spread.
        return Properties({name: value for name, value in self.results.items() if name in all_outputs})

    def get_property(self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True) -> Any:
        if name not in self.implemented_properties and name in FreshetCalculator.implemented_properties:
            raise self._lacks(name)
        # `results` is shared, so threads must take turns from the comparison to the answer.
        with self._this_process().lock:
            return super().get_property(name, atoms, allow_calculation)  # type: ignore[no-untyped-call]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] | None = None,
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        wanted = properties or ()
        with self._this_process().lock:
            # Emptied first, so that an error or an interrupt leaves nothing stale.
            self.results = {}
            snapshot = self._snapshot = self._given_or_last(atoms)
            volume = snapshot.volume()
            members = self._members_results(snapshot, atoms, wanted, volume)
            self.results = committee.pooled(members) if self._potential.is_committee else members[0]
        if volume is None and any(name.startswith("stress") for name in wanted):
            raise _NoVolumeError(
                "Stress is not defined, because the cell has no volume. Give the structure three independent cell "
                "vectors, for example with atoms.center(vacuum=5). Energy and forces need none."
            )

    def get_hessian(self, atoms: Atoms | None = None) -> NDArray[np.float64]:
        """The energy's second derivatives in eV/A^2, as [3 * atoms, atoms, 3]; for a committee, one for each model.

        They are central differences of float64 forces, whatever the `dtype`. Constraints are not applied.
        """
        from freshet.calculator.hessian import hessian

        if not self._potential.has_energy:
            raise self._lacks("Hessian")
        with self._this_process().lock:
            snapshot = self._given_or_last(atoms)
            hessians = np.array([hessian(engine, snapshot) for engine in self._engines(True)])
        return hessians if self._potential.is_committee else hessians[0]

    def get_descriptors(
        self, atoms: Atoms | None = None, invariants_only: bool = True, num_layers: int = -1
    ) -> NDArray[np.float64] | list[NDArray[np.float64]]:
        """Each atom's features after each layer, side by side in one row; for several models, a list of such arrays.

        Args:
            atoms: By default, the last structure.
            invariants_only: Keep only the features of l = 0. The last layer gives only those in any case.
            num_layers: How many layers to take, from the first on; -1 for all.
        """
        check_layer_count(num_layers)
        process = self._this_process()
        with process.lock:
            snapshot = self._given_or_last(atoms)
            if not process.describers:
                process.describers = [
                    Describer(model.upstream_graph(), self._settings) for model in self._potential.members
                ]
            arrays = [describer.describe(snapshot, invariants_only, num_layers) for describer in process.describers]
        return arrays if len(arrays) > 1 else arrays[0]

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        """What has changed since the last calculation. Any change counts, however far below `tol`."""
        last = self._snapshot
        try:
            return list(all_changes) if last is None else self._snapshot_of(atoms).changes_from(last)
        except StructureError:  # a charge or spin that can't be run, which `calculate` reports
            return ["state"]

    @property
    def atoms(self) -> Atoms | None:
        """A copy of the last structure's elements, positions, cell and periodicity, and any charge and spin read."""
        return None if self._snapshot is None else self._snapshot.to_atoms()

    @atoms.setter
    def atoms(self, atoms: Atoms | None) -> None:
        snapshot = None if atoms is None else self._snapshot_of(atoms)
        if snapshot != self._snapshot:
            self.results = {}
            self._snapshot = snapshot

    def reset(self) -> None:
        with self._this_process().lock:
            self._snapshot, self.results = None, {}
            self._process.precision = AutomaticPrecision()

    def set(self, **kwargs: Any) -> dict[str, Any]:
        # ASE's version would record the values, and go on with the old ones.
        if kwargs:
            raise ValueError(f"{', '.join(kwargs)} can't be set on a FreshetCalculator. Make a new calculator instead.")
        return {}

    def get_spin_polarized(self) -> bool:
        # Without this, ASE adds a bound method: a reference cycle that holds a deleted calculator's GPU memory.
        return False

    def __repr__(self) -> str:
        engines = next(iter(self._process.engines.values()), None)
        where = engines[0].description if engines else self._settings.device
        return f"<FreshetCalculator: {self.parameters['model']} on {where}>"

    def __getstate__(self) -> dict[str, Any]:
        with self._this_process().lock:
            return {**self.__dict__, "results": dict(self.results), "_process": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _process=_ProcessState())

    def _get_name(self) -> str:
        return "freshet"

    def _this_process(self) -> _ProcessState:
        if self._process.pid != os.getpid():
            self._process = _ProcessState()
        return self._process

    def _properties(self) -> list[str]:
        potential = self._potential
        names = list(FreshetCalculator.implemented_properties) if potential.has_energy else []
        if potential.has_energy and potential.is_long_range:
            names.remove("stresses")
        names += [electric.PROPERTIES[output] for output in potential.outputs]
        names += [electric.BORN_CHARGES] if "dipole" in names else []
        return names + committee.spreads(names) if potential.is_committee else names

    def _lacks(self, name: str) -> PropertyNotImplementedError:
        if self._potential.has_energy:
            return PropertyNotImplementedError(
                "The model's electrostatics reach through the whole structure, so an atom has no stress of its own. "
                "Use get_stress(), which includes them."
            )
        return PropertyNotImplementedError(
            f"The model has no {name}. It gives only: {', '.join(self.implemented_properties) or 'descriptors'}. "
            "Use another model for the energy and the forces."
        )

    def _members_results(
        self, snapshot: Snapshot, atoms: Atoms | None, wanted: Sequence[str], volume: float | None
    ) -> list[dict[str, Any]]:
        potential, process = self._potential, self._this_process()
        members: list[dict[str, Any]] = [{} for _ in potential.members]
        if potential.has_energy:
            virials = "stresses" in wanted and not potential.is_long_range
            members = [_in_ase_terms(each, volume) for each in self._results(snapshot, atoms, virials)]
        elif potential.outputs:
            engines = self._engines(self._is_float64(snapshot))
            for engine in engines:
                engine.compute_output(potential.outputs[0], *snapshot.arrays(), state=snapshot.state)
            self._keep_outputs(engines, snapshot)
        if not potential.outputs:
            return members
        for results, outputs in zip(members, process.outputs, strict=True):
            results |= electric.electric_results(outputs, snapshot.coordinates(), electric.charge_of(snapshot.state))
        if electric.BORN_CHARGES in wanted and "multipoles" in potential.outputs:
            settings = potential.resolve_dtype(self._settings, structures=[snapshot])
            if settings.dtype not in process.born_charges:
                process.born_charges = {
                    settings.dtype: BornCharges([each.core for each in potential.members], settings)
                }
            for results, charges in zip(members, process.born_charges[settings.dtype].of_each(snapshot), strict=True):
                results[electric.BORN_CHARGES] = charges
        return members

    def _keep_outputs(self, engines: list[_core.Engine], snapshot: Snapshot) -> None:
        # The automatic precision may also compute the structure before this one.
        if (names := self._potential.outputs) and snapshot is self._snapshot:
            atoms = len(snapshot.coordinates())
            self._process.outputs = [{name: each.read_output(name, atoms) for name in names} for each in engines]

    def _results(self, snapshot: Snapshot, atoms: Atoms | None, virials: bool) -> Sequence[Results]:
        """Each model's."""
        settings = self._settings
        # A deterministic result must not depend on the call before.
        if settings.dtype != "auto" or settings.deterministic or settings.device == "reference":
            return self._compute(snapshot, False, virials)
        momenta = None if atoms is None else atoms.arrays.get("momenta")
        precision = self._this_process().precision
        return precision.compute(snapshot, None if momenta is None else momenta.tobytes(), virials, self._compute)

    def _compute(self, snapshot: Snapshot, float64: bool, virials: bool) -> list[_core.Results]:
        engines = self._engines(float64 or self._is_float64(snapshot))
        if self._potential.is_committee:
            results = _core.compute_committee(engines, *snapshot.arrays(), virials=virials, state=snapshot.state)
        else:
            results = [engines[0].compute(*snapshot.arrays(), virials=virials, state=snapshot.state)]
        self._keep_outputs(engines, snapshot)
        return results

    def _is_float64(self, snapshot: Snapshot) -> bool:
        """Whatever the move that led to it."""
        dtype = self._settings.dtype
        return dtype == "float64" or (dtype == "auto" and self._potential.needs_float64([snapshot]))

    def _engines(self, float64: bool) -> list[_core.Engine]:
        process = self._this_process()
        if sum(engine.memory for engine in process.engines.get(not float64, ())) > _MOST_SPARE_BYTES:
            del process.engines[not float64]
        if float64 not in process.engines:
            settings = dataclasses.replace(self._settings, dtype="float64" if float64 else "float32")
            process.engines[float64] = [make_engine(model.core, settings) for model in self._potential.members]
        return process.engines[float64]

    def _snapshot_of(self, atoms: Atoms) -> Snapshot:
        return Snapshot.of(atoms, self._potential.state_of(atoms))

    def _given_or_last(self, atoms: Atoms | None) -> Snapshot:
        snapshot = self._snapshot if atoms is None else self._snapshot_of(atoms)
        if snapshot is None:
            raise ValueError("The calculator has no structure yet. Set `atoms.calc`, and ask the atoms.")
        return snapshot


def _in_ase_terms(computed: Results, volume: float | None) -> dict[str, Any]:
    energy = computed.energy
    results = {"energy": energy, "free_energy": energy, "energies": computed.energies, "forces": computed.forces}
    if volume is not None:
        results["stress"] = computed.virial / volume
        if (virials := computed.virials) is not None:
            results["stresses"] = virials / volume
    return results
