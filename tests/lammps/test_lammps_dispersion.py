"""`dispersion` in pair_style gives the calculator's D3, however the box is split among ranks."""

import re
import subprocess
import sys

import numpy as np
import pytest
from ase import Atoms
from calculator_helpers import DEVICES
from decks import FORCES, HEAT_FLUX, TOTALS
from folders import ROOT
from frames import TOLERANCES, assert_near, assert_results, calculated, calculator_of
from structures import ELEMENTS, cluster, crystal, slab, two_atom_cell
from synthetic import Builder, natural

from freshet import FreshetCalculator, ModelError, cli
from freshet.graph.model_file import serialise

PBE = ("d3bj", "pbe")
DRIFT = "velocity all create 600 7\nvelocity all set 300 30 0 sum yes units box\nfix motion all nve\nrun 12"


def write_no_model(path, elements=(1, 8, 22, 38)):
    """It gives no energy, so the tolerances apply to D3 alone."""
    b = Builder(seed=0)
    b.graph.energy = b.linear(natural(1, 0), biased=True)
    b.graph.operators[0].biases[0].weight = np.zeros((1, 1))
    b.graph.elements, b.graph.offsets = list(elements), np.zeros(len(elements))
    path.write_bytes(serialise(b.graph))
    return path


def converted(model, path, dispersion="d3bj", xc="pbe"):
    assert not cli.main(["convert", str(model), "--dispersion", dispersion, "--xc", xc, "-o", str(path)])
    return path


@pytest.fixture
def d3_only(deck):
    """The file holds the dispersion, which spares each pair_coeff a start of Python."""
    deck.model = converted(write_no_model(deck.folder / "nothing.freshet"), deck.folder / "d3.freshet")
    return deck


def rod(shear=0.0):
    """So long that each of four ranks needs only some of the others' atoms."""
    return crystal((72, 1, 1), spacing=2.6, shear=shear)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ranks", [1, 4])
def test_any_split_gives_the_calculators_results(d3_only, ranks, device):
    deck = d3_only
    deck.device = device
    deck.start(two_atom_cell(), units="real")
    deck.record()
    deck.start(slab(), settings="newton off\nprocessors 1 1 *")
    deck.record()
    deck.start(cluster(), boundary="s s s", settings="comm_style tiled")
    deck.record("balance 1 rcb\nrun 0")
    wire = rod(shear=0.3)
    wire.cell[1:] *= 8
    deck.start(wire, settings="processors * 1 1")
    drift = deck.record(DRIFT, every=6)
    output = deck.run(ranks)
    assert ranks == 1 or (drift.frames[0].ranks != drift.frames[-1].ranks).any()
    # Four numbers for an atom's place, and one in each of two passes. Not even half go to all three other ranks.
    (sent,) = map(int, re.findall(r"(\d+) for dispersion", output.text))
    assert (ranks > 1) * 48 * len(wire) <= sent < 48 * len(wire) * 3 / 2


def test_messages_of_many_packets(d3_only):
    """Each rank sends more than 512 atoms."""
    sheet = crystal((36, 32, 1), spacing=3)
    sheet.pbc = (True, True, False)
    d3_only.start(sheet, settings="processors * 1 1")
    d3_only.record()
    d3_only.run()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "dispersion"), [("float32", PBE), ("auto", ("D3zero", "B3-LYP"))])
def test_the_keywords_add_it_to_a_model_and_leave_its_halo_alone(deck, dtype, dispersion, device):
    deck.dtype, deck.device = dtype, device
    recordings = []
    for choice in ((), dispersion):
        deck.dispersion = choice
        deck.start(crystal(), settings="processors * 1 1")
        recordings.append(deck.record("run 1"))
        deck.add('compute d3 all pair freshet\nthermo_style custom step c_d3[1]\nrun 0\nprint "D3: $(c_d3[1])"')
    output = deck.run()
    assert output.halo_bytes[0] == output.halo_bytes[1] > 0
    assert len(set(output.lines_with("^Nghost"))) == 1
    without, added = (recording.frames[0].results["energy"] for recording in recordings)
    assert added - without < -1
    assert output.printed("D3") == pytest.approx([0, added - without], rel=1e-5)


def test_cells_and_types_that_change_during_a_run(d3_only):
    deck = d3_only
    deck.start(crystal((4, 2, 2), shear=0.1))
    deck.record("fix cell all box/relax tri 0\nminimize 0 0 3 6", TOTALS)
    deck.start(crystal((4, 2, 2)))
    deck.record("velocity all create 600 7\nfix bath all npt temp 600 600 0.1 aniso 0 0 0.05\nrun 10", every=5)
    wire = rod()
    wire.cell[1:] *= 8
    deck.start(wire, settings="processors * 1 1")
    swaps = deck.record("fix swap all atom/swap 1 3 17 1e6 types 2 3\nrun 3", TOTALS)
    deck.run(3)
    assert (swaps.frames[0].atoms.numbers != swaps.frames[-1].atoms.numbers).any()


def test_null_types_hidden_atoms_scale_and_restart_files(d3_only):
    deck, elements = d3_only, [*ELEMENTS[:3], "NULL"]
    deck.read(crystal(elements=[*ELEMENTS[:3], "X"]), elements)
    style = f"pair_style hybrid/overlay {deck.style} zero 6\npair_coeff * * zero"
    style += f"\npair_coeff * * freshet {deck.coefficients}"
    deck.add(f"{style}\nwrite_restart saved")
    deck.clear()
    deck.add(f"read_restart saved\n{style}")
    deck.record()
    deck.add("group hidden id 1:5\nneigh_modify exclude group hidden all")
    deck.add("variable half equal 0.5\nfix ramp all adapt 1 pair freshet scale 1*3 1*3 v_half")
    scaled = deck.record(check=False)
    deck.run()
    (frame,) = scaled.frames
    seen = frame.atoms.copy()
    seen.numbers[:5] = 0
    assert_results(frame, {name: value / 2 for name, value in calculated(seen, deck.model).items()})


def test_a_committee_adds_it_once(deck, synthetic_models):
    deck.model, deck.dispersion = (deck.model, write_no_model(deck.folder / "nothing.freshet", (38, 6, 22, 8, 1))), PBE
    deck.start(crystal())
    deck.add("compute deviation all freshet/deviation")
    recording = deck.record(columns=["c_deviation"])
    deck.run()
    (frame,) = recording.frames
    variances = calculator_of(deck.model, None, PBE).get_property("forces_var", frame.atoms)
    assert_near(frame.columns["c_deviation"], np.sqrt(variances.sum(axis=1)), TOLERANCES["float64"])


def centroid_virials(atoms, model, moved, step=1e-4):
    """By finite differences of the atoms' energies. No image of an atom may be within reach of its effects."""
    offsets = atoms.get_distances(moved, range(len(atoms)), mic=True, vector=True)
    columns = []
    for axis in np.eye(3):
        energies = []
        for sign in (1, -1):
            shifted = atoms.copy()
            shifted.positions[moved] += sign * step * axis
            energies.append(calculator_of(model).get_property("energies", shifted))
        columns.append((energies[1] - energies[0]) / (2 * step) @ offsets)
    return np.transpose(columns)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ranks", [1, 3])
def test_the_centroid_virial_is_exact(d3_only, ranks, device):
    """The atoms are so far apart that their coordination numbers, and so their C6, change with each move."""
    d3_only.device = device
    molecule = crystal((4, 2, 1), spacing=3.0)
    molecule.pbc = False
    chain = Atoms(
        "TiOSr", [(0.3, 5, 5), (2.7, 6.1, 5.2), (5.2, 4.6, 6.3)], cell=[8.3, 10, 10], pbc=(True, False, False)
    )
    recordings = []
    for atoms in (molecule, chain):
        d3_only.start(atoms, settings="processors * 1 1")
        recordings.append(d3_only.record(level=HEAT_FLUX))
    d3_only.run(ranks)
    for recording, whole in zip(recordings, (molecule, chain * (14, 1, 1)), strict=True):
        (frame,) = recording.frames
        expected = np.array([centroid_virials(whole, d3_only.model, atom) for atom in range(len(frame.atoms))])
        np.testing.assert_allclose(frame.centroid_virials, expected, rtol=0, atol=1e-6)
        assert np.abs(expected - expected.transpose(0, 2, 1)).max() > 1e-3


def test_finite_differences_of_forces(d3_only):
    d3_only.dtype = "auto"
    d3_only.start(cluster((3, 2, 1)), settings="atom_modify map yes")
    d3_only.add("fix motion all nve\nfix differences all numdiff 1 1e-4")
    recording = d3_only.record("run 1", FORCES, check=False, columns=["f_differences[*]"])
    d3_only.run()
    columns = recording.frames[-1].columns
    for k, axis in enumerate("xyz", 1):
        assert_near(columns[f"f_differences[{k}]"], columns[f"f{axis}"], TOLERANCES["float32"])


@pytest.mark.parametrize(
    ("keywords", "models", "commands", "message"),
    [
        ("dispersion d4 xc pbe", "nothing", "", "d3bj or d3zero, not 'd4'"),
        ("dispersion d3bj", "nothing", "", "needs xc"),
        ("xc pbe", "nothing", "", "Add `dispersion d3bj`"),
        ("dispersion d3bj xc pbee", "nothing", "", "nearest names are pbe.*--dispersion d3bj --xc pbee"),
        ("dispersion d3bj xc pbe", "d3", "", "holds dispersion already"),
        ("", "d3 nothing", "", "not hold the same dispersion"),
        ("", "d3 revised", "", "not hold the same dispersion"),
        ("", "d3", "pair_style freshet dispersion d3bj xc pbe", "Give `pair_coeff"),
        ("", "d3", "fix strain all numdiff/virial 1 1e-6", "numdiff/virial.*not the box"),
        ("", "d3", "compute p all pressure NULL virial\ncompute b all born/matrix numdiff 1e-6 p", "born/matrix.*box"),
        ("", "d3", "group a id 9\ngroup b id 45\nneigh_modify exclude group a b", "exclude group"),
    ],
)
def test_mistakes_are_named(d3_only, keywords, models, commands, message):
    converted(d3_only.folder / "nothing.freshet", d3_only.folder / "revised.freshet", xc="revpbe")
    d3_only.read(rod(), settings="processors * 1 1")
    files = " ".join(f"{name}.freshet" for name in models.split())
    d3_only.add(f"pair_style freshet device cpu {keywords}\npair_coeff * * {files} H O Sr Ti\n{commands}\nrun 0")
    d3_only.launch().assert_one_error(message)


def test_an_element_without_parameters_on_one_rank_stops_all(deck):
    deck.model, deck.dispersion = write_no_model(deck.folder / "nothing.freshet", (1, 104)), PBE
    deck.start(Atoms("HRf", [(1, 1, 1), (150, 1, 1)], cell=[200, 9, 9]), settings="processors * 1 1")
    deck.add("run 0")
    deck.launch().assert_one_error("Rf, for which D3 has no parameters")


def test_lammpss_own_d3_beside_it_gets_a_warning(d3_only):
    d3_only.read(cluster((2, 2, 1)))
    d3_only.add(f"pair_style hybrid/overlay {d3_only.style} dispersion/d3 bj pbe 6 6")
    d3_only.add(f"pair_coeff * * freshet {d3_only.coefficients}\npair_coeff * * dispersion/d3 H O Sr Ti\nrun 0")
    assert len(d3_only.run().lines_with("^WARNING.*counted twice")) == 1


def test_a_converted_file_holds_it_for_the_calculator_too(d3_only):
    atoms = cluster()
    expected = calculator_of(d3_only.folder / "nothing.freshet", None, PBE).get_potential_energy(atoms)
    assert calculator_of(d3_only.model).get_potential_energy(atoms) == expected < -0.5
    with pytest.raises(ModelError, match="holds dispersion already"):
        FreshetCalculator(d3_only.model, dispersion="d3bj", xc="pbe")


@pytest.mark.usefixtures("lammps")
def test_the_benchmark_runs(small_model):
    script = ROOT / "benchmarks" / "lammps_dispersion.py"
    command = [sys.executable, script, "--model", small_model, "--cells", "2", "--steps", "2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert [line.split()[:3] for line in done.stdout.splitlines()[2:]] == [["40", "1", "none"], ["40", "1", "freshet"]]
