"""UMA and eSEN against fairchem."""

import numpy as np
import pytest
from backends import FAST, REFERENCE, load
from fairchem_fixtures import VARIANTS, assert_agrees, cases, content_of, heads_of, written

from freshet import FreshetCalculator
from freshet.graph.simplify import simplify
from freshet.importers import fairchem
from freshet.importers.archive import Archive

DEVICES = [
    ("reference", "float64"),
    ("cpu", "float64"),
    ("cpu", "float32"),
    *(pytest.param("cuda", dtype, marks=pytest.mark.gpu) for dtype in ("float32", "float64")),
]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("device", "dtype"), DEVICES)
def test_every_variant_and_task_agrees(variant, device, dtype, tmp_path):
    """One calculator meets a changed composition, charge and spin, and then returns to its first."""
    for head in heads_of(variant):
        calculator = FreshetCalculator(written(variant, tmp_path), device=device, dtype=dtype, head=head)
        for _, atoms, expected in [*cases(variant, head), cases(variant, head)[0]]:
            assert_agrees(calculator, atoms, expected, dtype)


@pytest.mark.parametrize("backend", [each for each in FAST if each.values[0].device == "cpu"])
def test_every_instruction_set_agrees(backend):
    _, atoms, expected = cases("uma_m_1p1")[2]
    engine = backend.engine(load(fairchem.import_graph(Archive(content_of("uma_m_1p1")), None)))
    forces = engine.compute(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc).forces
    np.testing.assert_allclose(forces, expected["forces"], rtol=0, atol=backend.tolerance)


def test_every_tensor_matters():
    _, atoms, expected = cases("uma_s_1p2", "omat")[4]
    archive = Archive(content_of("uma_s_1p2"))
    tensors = archive.data.state["ema_state_dict"]

    def error():
        engine = REFERENCE.engine(load(simplify(fairchem.import_graph(archive, "omat"))))
        return abs(
            engine.compute(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc).energy - expected["energy"]
        )

    assert error() < 1e-10
    rng, unused = np.random.default_rng(0), []
    for name, tensor in list(tensors.items()):
        if ".blocks.1." in name:  # the first has the same
            continue
        tensors[name] = tensor + rng.normal(0, 0.1, tensor.shape)
        unused += [name.split(".")[-2 if name.endswith("weight") else -1]] * bool(error() < 1e-7)
        tensors[name] = tensor
    assert sorted(unused) == ["Jd_0", "Jd_1", "Jd_2", "n_averaged", "oc20", "oc20_subset", "omol"]
