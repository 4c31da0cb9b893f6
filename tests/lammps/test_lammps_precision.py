"""With no dtype, dynamics runs in float32, and whatever is differenced or minimised in float64."""

import dataclasses
import re

import numpy as np
import pytest
from calculator_helpers import DEVICES
from decks import FORCES, Deck
from frames import TOLERANCES, assert_near, assert_results, calculated, calculator_of
from structures import crystal, slab

NVE = "velocity all create 300 5\nfix motion all nve"
SMALL = crystal((2, 2, 1))
FREE_OF_NOISE = 1e-6  # float32 would miss by a thousand times this


@pytest.fixture(params=DEVICES)
def deck(deck, request):
    deck.device, deck.dtype = request.param, "auto"
    return deck


def announced(output):
    return [line.partition(": ")[2] for line in output.lines_with("^Freshet precision: ")]


def used(output):
    """For each run that evaluated something after its set-up."""
    return [re.search(r"float\d\d", line)[0] for line in output.lines_with("^Freshet on")]


def values(prefix, count):
    return " ".join(f"$({prefix}[{k}]:%.17g)" for k in range(1, count + 1))


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_command_gets_its_precision(deck, ranks):
    deck.read(crystal())
    deck.add(f"pair_style freshet device {deck.device}\npair_coeff * * {deck.coefficients}")
    deck.add("dump trajectory all custom 1 trajectory.dump id x y z")
    deck.record("run 1")
    deck.add(f"undump trajectory\n{NVE}\nrun 2\nwrite_data state.data nocoeff\nrun 2")
    deck.record("run 0")
    deck.add("run 2 pre no")
    deck.record("minimize 0 0 2 10")
    deck.add("run 2\nunfix motion\nfix swap all atom/swap 1 1 11 300 types 1 3\nrun 2\nunfix swap\nfix motion all nve")
    deck.record("rerun trajectory.dump dump x y z")
    output = deck.run(ranks)
    assert used(output) == [f"float{bits}" for bits in (64, 32, 32, 32, 64, 32, 32)]
    assert [line[:7] for line in announced(output)] == [f"float{bits}" for bits in (64, 32, 64, 32, 64)]


def test_a_given_dtype_is_obeyed(deck):
    deck.read(crystal())
    deck.add(NVE)
    for deck.dtype in ("float32", "float64"):
        deck.use_freshet()
        deck.add("run 1\nminimize 0 0 1 10")
    output = deck.run()
    assert used(output) == ["float32", "float32", "float64", "float64"]
    assert announced(output) == ["float32, as dtype asks", "float64, as dtype asks"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_finite_differences_within_and_between_runs_of_dynamics(deck, ranks):
    deck.start(SMALL, settings="atom_modify map yes")
    deck.add(f"""
        {NVE}
        fix forces all numdiff 2 1e-6
        fix virial all numdiff/virial 2 1e-6
        thermo_style custom step f_virial[*]
        dump numeric all custom 2 numeric.txt f_forces[*]
        dump_modify numeric sort id header no format float %.17g
    """)
    recording = deck.record("run 4", FORCES, every=4, check=False)
    deck.add(f"""
        print 'Pressure: {values("f_virial", 6)}'
        thermo_style custom step pe
        undump numeric
        unfix forces
        unfix virial
        group first id 1
        run 0
        print 'Energy: $(pe:%.17g)'
        displace_atoms first move 1e-7 0 0 units box
        run 0
        print 'Energy: $(pe:%.17g)'
    """)
    output = deck.run(ranks)
    assert used(output) == ["float32"]
    frame = recording.frames[-1]
    right = calculated(frame.atoms, deck.model)
    assert_near(np.loadtxt(deck.folder / "numeric.txt")[-len(SMALL) :], right["forces"], FREE_OF_NOISE)
    virial = -np.array(output.printed("Pressure")) * frame.atoms.get_volume() / frame.units.pressure_volume
    assert_near(virial, right["virial"], FREE_OF_NOISE)
    before, after = output.printed("Energy")
    assert_near((before - after) / 1e-7, right["forces"][0, 0], 10 * FREE_OF_NOISE)
    # The steps themselves kept to float32.
    assert 1e-10 < np.abs(frame.results["forces"] - right["forces"]).max() < TOLERANCES["float32"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_elastic_and_phonon_commands_give_what_float64_gives(deck, ranks):
    for deck.dtype in ("auto", "float64"):
        deck.start(SMALL, settings="atom_modify map yes")
        deck.add(f"""
            fix motion all move linear 1 0 0 units box
            compute virial all pressure NULL virial
            compute born all born/matrix numdiff 1e-6 virial
            thermo_style custom step c_born[*]
            run 2
            print 'Born {deck.dtype}: {values("c_born", 21)}'
            group first id 1
            dynamical_matrix all regular 1e-6 file second-{deck.dtype} binary yes
            third_order first regular 1e-4 file third-{deck.dtype}
        """)
    output = deck.run(ranks)
    assert_near(output.printed("Born auto"), output.printed("Born float64"), FREE_OF_NOISE)
    assert_near(*(np.loadtxt(deck.folder / f"third-{dtype}") for dtype in ("auto", "float64")), FREE_OF_NOISE)
    roots = np.sqrt(SMALL.get_masses()).repeat(3)
    hessian = np.fromfile(deck.folder / "second-auto").reshape(len(roots), -1) * np.outer(roots, roots)
    assert_near(hessian, calculator_of(deck.model).get_hessian(SMALL).reshape(hessian.shape), 1e-4)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_minimisation_reaches_forces_below_float32s_noise(deck, ranks):
    deck.start(crystal((3, 2, 1)))
    deck.add("group rest id > 1\nfix hold rest setforce 0 0 0\nmin_style fire\ntimestep 0.0005")
    deck.add("minimize 0 1e-9 2000 2000\nunfix hold")
    recording = deck.record()
    deck.run(ranks)
    assert np.linalg.norm(calculated(recording.frames[0].atoms, deck.model)["forces"][0]) < 1e-8


def test_neb_runs_in_float64(deck):
    x, y, z = SMALL.positions[0] + (0.5, 0.3, 0)
    (deck.folder / "final.txt").write_text(f"1\n1 {x} {y} {z}\n")
    deck.start(SMALL, settings="atom_modify map yes")
    deck.add("fix band all neb 1.0\nmin_style quickmin\nneb 0 0 2 2 2 final final.txt")
    deck.run(3, arguments=["-partition", "3x1"])
    for replica in range(3):
        assert set(re.findall(r"float\d\d", (deck.folder / f"log.lammps.{replica}").read_text())) == {"float64"}


def test_changing_precision_makes_no_engine_again(deck):
    """A new engine would read this variable and stop."""
    deck.start(crystal())
    deck.add(f"{NVE}\nrun 0\nrun 1\nshell putenv FRESHET_MAX_MEMORY_MB=wrong")
    deck.add("run 0\nrun 1\nminimize 0 0 1 10\nrun 1")
    deck.add(f"pair_style {deck.style} threads 2\npair_coeff * * {deck.coefficients}\nrun 0")
    output = deck.launch()
    assert len(output.lines_with("^Loop time")) == 6
    output.assert_one_error("FRESHET_MAX_MEMORY_MB")


def test_the_idle_precision_frees_its_arrays(deck):
    deck.start(crystal())
    deck.add(f"replicate 4 8 7\n{NVE}\nrun 1\nrun 0\nprint 'Energy: $(pe:%.17g)'\nrun 1\nrun 0")
    output = deck.run(1)
    single, double, single_again, double_again = (
        float(line.split()[-2]) for line in output.lines_with("^Per MPI rank memory")
    )
    assert 64 < single < double < 2 * single
    assert single_again < 1.1 * single
    assert double_again < 1.1 * double
    assert_near(output.printed("Energy"), 224 * calculated(crystal(), deck.model)["energy"], 1e-4)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("style", ["gate", "edges"])
def test_float32_stands_in_on_all_ranks_if_one_lacks_memory(deck, synthetic_models, style, ranks):
    """Only the first rank has atoms. With the second model, ranks exchange nothing."""

    def launch(dtype, megabytes, commands):
        limited = dataclasses.replace(deck.lammps, variables={"FRESHET_MAX_MEMORY_MB": megabytes})
        trial = Deck(limited, deck.folder, synthetic_models[style])
        trial.device, trial.dtype = deck.device, dtype
        trial.start(slab().repeat((8, 8, 1)), settings="processors 1 1 *")
        recording = trial.record(commands, check=False)
        return trial.launch(ranks), recording

    needed = int(re.search(r"need (\d+) MB", launch("float32", 1, "run 0")[0].text)[1]) + 1
    launch("float64", needed, "run 0")[0].assert_one_error("Out of memory")
    output, recording = launch("auto", needed, "run 0\nminimize 0 0 1 4")
    output.assert_success()
    assert len(output.lines_with("^WARNING.*float64 does not fit.*Out of memory")) == 1
    assert announced(output) == ["float32, as float64 does not fit"]
    frame = recording.frames[-1]
    assert_results(frame, calculated(frame.atoms, synthetic_models[style]), TOLERANCES["float32"])
