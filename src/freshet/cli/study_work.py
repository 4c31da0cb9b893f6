"""The work of `freshet neb`, `freshet phonons` and `freshet elastic`, in which an input is a workflow of many jobs."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units

from freshet.batches.barriers import NebResult, NebStudy
from freshet.batches.elasticity import ElasticResult
from freshet.batches.vibrations import PhononResult, PhononStudy
from freshet.batches.workflows import run_study
from freshet.cache import write_atomically
from freshet.cli.batch_command import Computation, Work
from freshet.core.devices import EngineSettings
from freshet.errors import FreshetError
from freshet.io.inputs import Inputs
from freshet.io.journal import Record, journal_paths
from freshet.io.path_inputs import PathInputs
from freshet.io.result_frames import result_frame, status_of
from freshet.models.potential import Potential

_MESH_LENGTH = 50.0  # A; phonopy takes this many points along 1/A
_HALF_VECTORS = list(itertools.product((0, 0.5), repeat=3))  # where modes often go soft; an odd mesh has only Gamma
_IMAGINARY = -0.1  # THz; interpolation alone can give a little less than zero near Gamma
_ACOUSTIC = 1e-3  # THz; the modes at Gamma that are zero but for rounding lie below this


class StudyWork(Work):
    command: str

    def __init__(self, study: Any) -> None:
        self.study = study

    def description(self) -> dict[str, Any]:
        return {"command": self.command, **dataclasses.asdict(self.study)}

    def needs_float64(self) -> bool:
        return bool(self.study.needs_float64())

    @contextlib.contextmanager
    def start(self, model: Potential, settings: EngineSettings) -> Iterator[Computation]:
        with model.engine(settings):
            pass
        yield lambda inputs: run_study(inputs, self.study, model, settings)


class NebWork(StudyWork):
    command, noun, has_paths = "neb", "path", True

    def __init__(self, study: NebStudy, frames: int | None) -> None:
        super().__init__(study)
        self._frames = frames

    def description(self) -> dict[str, Any]:
        return super().description() | {"frames": self._frames}

    def read(self, names: Sequence[str], ignored: Sequence[Path]) -> Inputs:
        return PathInputs(names, ignored, self._frames)

    def trial(self, source: str, structure: Any) -> Record:
        records = [Work.trial(self, source, image) for image in structure]
        return records[0]._replace(path=tuple(record.frame for record in records))

    def record(self, label: int, source: str, result: NebResult) -> Record:
        """Its one frame is the highest image."""
        status = status_of(result.error, result.converged)
        if (energies := result.energies) is None:
            first = result.images[0] if result.images else Atoms()
            return Record(label, status, result_frame(first, source, status, error=result.error, image=0, images=1))
        notes = {"steps": result.steps, "barrier": result.barrier, "reverse_barrier": energies.max() - energies[-1]}
        path = [
            result_frame(image, source, status, **notes, image=place, images=len(energies))
            for place, image in enumerate(result.images)
        ]
        return Record(label, status, path[energies.argmax()], tuple(path))

    def headline(self, info: dict[str, Any]) -> str:
        return "barrier {freshet_barrier:.4f} eV, and {freshet_reverse_barrier:.4f} eV back".format_map(info)


class ElasticWork(StudyWork):
    command = "elastic"

    def record(self, label: int, source: str, result: ElasticResult) -> Record:
        notes: dict[str, object] = {"error": result.error}
        if result.tensor is not None:
            names = ("stable", "bulk_modulus", "shear_modulus", "youngs_modulus", "poisson_ratio")
            notes |= {name: getattr(result, name) for name in names}
            notes |= {f"c{i + 1}{j + 1}": result.tensor[i, j] for i, j in zip(*np.triu_indices(6), strict=True)}
        status = status_of(result.error, True)
        return Record(label, status, result_frame(result.atoms, source, status, **notes))

    def headline(self, info: dict[str, Any]) -> str:
        if not info["freshet_stable"]:
            return "not stable"
        return "bulk modulus {freshet_bulk_modulus:.1f} GPa, shear modulus {freshet_shear_modulus:.1f} GPa".format_map(
            info
        )


class PhononWork(StudyWork):
    """Each crystal's file for phonopy is written before its record, so a resumed run has all of them."""

    command = "phonons"

    def __init__(self, study: PhononStudy, temperature: float, output: Path, overwrite: bool) -> None:
        super().__init__(study)
        self._temperature, self._folder = temperature, Path(f"{output}.phonopy")
        self._may_exist = overwrite or journal_paths(output)[0].exists()

    def description(self) -> dict[str, Any]:
        return super().description() | {"temperature": self._temperature}

    def begin(self, is_resumed: bool) -> None:
        earlier = [] if is_resumed else [path for path in self._folder.glob("*.yaml") if path.stem.isdecimal()]
        if earlier and not self._may_exist:
            raise FreshetError(f"{self._folder} exists already. Choose another name with --output, or add --overwrite.")
        for path in earlier:
            path.unlink()
        self._folder.mkdir(exist_ok=True)

    def is_intact(self, record: Record) -> bool:
        return record.status == "failed" or self._file(record.label).exists()

    @contextlib.contextmanager
    def start(self, model: Potential, settings: EngineSettings) -> Iterator[Computation]:
        # Not in the thread that writes the records, where phonopy's large objects would pile up.
        with super().start(model, settings) as computation:
            yield lambda inputs: ((label, self._saved(label, result)) for label, result in computation(inputs))

    def record(self, label: int, source: str, result: tuple[Atoms, dict[str, Any]]) -> Record:
        atoms, notes = result
        status = status_of(notes.get("error"), True)
        return Record(label, status, result_frame(atoms, source, status, **notes))

    def _saved(self, label: int, result: PhononResult) -> tuple[Atoms, dict[str, object]]:
        """The crystal, and the notes on it."""
        if result.phonopy is None:
            return result.atoms, {"error": result.error}
        with tempfile.TemporaryDirectory() as folder:
            # If the file has no force constants, phonopy.load takes any FORCE_CONSTANTS in the working folder.
            result.phonopy.save(saved := Path(folder, "phonopy.yaml"), settings={"force_constants": True})
            write_atomically(self._file(label), saved.read_bytes())
        name = f"{self._folder.name}/{self._file(label).name}"
        return result.atoms, self._summary(result.phonopy) | {"phonopy": name}

    def headline(self, info: dict[str, Any]) -> str:
        lowest = (
            "no imaginary modes" if info["freshet_stable"] else f"imaginary to {-info['freshet_min_frequency']:.2f}i"
        )
        return f"up to {info['freshet_max_frequency']:.2f} THz, {lowest}, in {info['freshet_phonopy']}"

    def _file(self, label: int) -> Path:
        return self._folder / f"{label}.yaml"

    def _summary(self, phonopy: Any) -> dict[str, object]:
        phonopy.run_mesh(_MESH_LENGTH)
        phonopy.run_qpoints(_HALF_VECTORS)
        frequencies = np.vstack([phonopy.mesh.frequencies, phonopy.qpoints.frequencies])
        lowest, highest = frequencies.min(), frequencies.max()
        summary = {"stable": lowest > _IMAGINARY, "min_frequency": lowest, "max_frequency": highest}
        if summary["stable"]:
            phonopy.run_thermal_properties(temperatures=[0, self._temperature], cutoff_frequency=_ACOUSTIC)
            _, free_energy, entropy, heat_capacity = phonopy.thermal_properties.thermal_properties
            per_atom = units.kJ / units.mol / len(phonopy.primitive)
            summary["zero_point_energy"], summary["free_energy"] = free_energy * per_atom
            summary["entropy"] = entropy[1] * per_atom / 1000 / units.kB
            summary["heat_capacity"] = heat_capacity[1] * per_atom / 1000 / units.kB
        return summary
