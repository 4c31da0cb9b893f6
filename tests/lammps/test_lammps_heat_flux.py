"""The centroid virial and the heat flux, against finite differences of the calculator's per-atom energies."""

import functools

import numpy as np
import pytest
from decks import HEAT_FLUX
from frames import assert_near, calculator_of
from structures import cluster, crystal, two_atom_cell
from synthetic import CUTOFF, STYLES

LAYERS = {"contract": 2, "gate": 3, "exotic": 4, "edges": 1}  # how many cutoffs an atom's energy reaches
STEP = 1e-4  # A
TOLERANCES = {"float64": 1e-6, "float32": 1e-4}  # the first is that of the differences
TO_MATRIX = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
SYSTEMS = {
    "cluster": cluster((5, 2, 1)),
    "cell longer than the range": crystal((6, 1, 1), spacing=2.9, shear=0.1),
    "cell smaller than the cutoff": two_atom_cell(),
}


def moment_of_energy_change(atoms, moved, direction, model, reach):
    """The sum over all atoms i of (r_i - r_moved) dU_i/dr_moved . direction, with no image of `moved` in reach."""
    widths = 1 / np.linalg.norm(atoms.cell.reciprocal(), axis=1)
    large = atoms.repeat(np.where(atoms.pbc, np.ceil(2 * reach / widths), 1).astype(int))
    offsets = large.get_distances(moved, range(len(large)), mic=True, vector=True)
    energies = []
    for sign in (1, -1):
        shifted = large.copy()
        shifted.positions[moved] += sign * STEP * direction
        energies.append(calculator_of(model).get_property("energies", shifted))
    return (energies[0] - energies[1]) / (2 * STEP) @ offsets


def directions_of(atoms):
    vectors = np.random.default_rng(1).normal(size=(len(atoms), 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@functools.cache
def moments_of(system, model, reach):
    atoms = SYSTEMS[system]
    return np.array([moment_of_energy_change(atoms, *each, model, reach) for each in enumerate(directions_of(atoms))])


def check_heat_flux(deck, style, ranks, units="metal"):
    speed = {"metal": 5, "real": 0.005}[units]
    recordings = {}
    for system, atoms in SYSTEMS.items():
        deck.start(atoms, units=units, settings="processors * 1 1")
        for label, velocity in enumerate(speed * directions_of(atoms), 1):
            deck.add("set atom {} vx {:.17g} vy {:.17g} vz {:.17g}".format(label, *velocity))
        recordings[system] = deck.record(level=HEAT_FLUX)
    deck.run(ranks)
    for system, recording in recordings.items():
        (frame,), tolerance = recording.frames, TOLERANCES[deck.dtype]
        moments = moments_of(system, deck.model, LAYERS[style] * CUTOFF)
        directions = frame.velocities / speed
        assert_near(-np.einsum("pab,pb->pa", frame.centroid_virials, directions), moments, tolerance, system)

        energies = calculator_of(deck.model).get_property("energies", SYSTEMS[system]) + frame.kinetic_energies
        assert_near(frame.heat_flux / speed, energies @ directions + moments.sum(axis=0), tolerance, system)

        # These systems can tell the centroid virial from stress/atom, even at the loosest tolerance.
        per_edge = -np.einsum("pab,pb->pa", frame.results["virials"][:, TO_MATRIX], directions)
        assert np.abs(per_edge - moments).max() > 10 * max(TOLERANCES.values()) * max(1, np.abs(moments).max())

        total = frame.centroid_virials.sum(axis=0)
        assert_near(total, frame.results["virial"][TO_MATRIX], tolerance, system)


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("style", STYLES)
def test_the_heat_flux_is_exact(deck, synthetic_models, style, ranks):
    deck.model = synthetic_models[style]
    check_heat_flux(deck, style, ranks)


def test_the_heat_flux_in_real_units_and_float32(deck):
    deck.dtype = "float32"
    check_heat_flux(deck, "gate", 2, "real")


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("style", STYLES)
def test_the_heat_flux_on_a_gpu(deck, synthetic_models, style, dtype, ranks):
    deck.model, deck.device, deck.dtype = synthetic_models[style], "cuda", dtype
    check_heat_flux(deck, style, ranks)


def test_all_nine_components_hold_during_a_run_far_from_the_origin(deck):
    deck.dtype = "float32"
    deck.start(cluster((4, 2, 1)), boundary="s s s")
    deck.add("velocity all create 900 3\nfix motion all nve")
    deck.add("change_box all x delta 0 5000 units box\ndisplace_atoms all move 4990 0 0 units box")
    recording = deck.record("balance 1 shift x 20 1\nrun 6", HEAT_FLUX, every=3)
    deck.run()
    assert len(recording.frames) == 3
    for frame in recording.frames:
        assert frame.atoms.positions[:, 0].min() > 4000
        moments = [
            [moment_of_energy_change(frame.atoms, moved, axis, deck.model, 0) for axis in np.eye(3)]
            for moved in range(len(frame.atoms))
        ]
        assert_near(frame.centroid_virials, -np.transpose(moments, (0, 2, 1)), TOLERANCES["float32"])


FLUX_INPUTS = """
    compute kinetic all ke/atom
    compute potential all pe/atom
    compute plain all stress/atom NULL virial
    compute centroid all centroid/stress/atom NULL virial
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_flux_from_stress_atom_is_refused_even_beside_a_right_one(deck, ranks):
    deck.start(crystal())
    deck.add(FLUX_INPUTS)
    deck.add("compute right all heat/flux kinetic potential centroid\nrun 0\ngroup one id 1")
    deck.add("compute wrong one heat/flux kinetic potential plain\nrun 0")
    deck.launch(ranks).assert_one_error("'wrong'.*centroid/stress/atom")


def test_another_styles_atoms_may_use_stress_atom_and_tally_computes(deck):
    deck.read(crystal(elements=["O", "X"]), ["O", "NULL"])
    deck.add(f"pair_style hybrid {deck.style} lj/cut 4\npair_coeff * * freshet {deck.coefficients}")
    deck.add("pair_coeff * 2 lj/cut 0.01 2\ngroup other type 2")
    deck.add(FLUX_INPUTS)
    deck.add("compute flux other heat/flux kinetic potential plain\ncompute tally other heat/flux/tally all")
    deck.add("pair_modify pair freshet compute/tally no\nrun 0\npair_modify pair freshet compute/tally yes\nrun 0")
    output = deck.launch()
    assert len(output.lines_with("^Loop time")) == 1
    output.assert_one_error("tally compute.*centroid/stress/atom")
