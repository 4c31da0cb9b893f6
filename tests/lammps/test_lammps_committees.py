"""Several models in pair_coeff give the calculator's mean, and compute freshet/deviation its spread."""

import numpy as np
import pytest
from calculator_helpers import DEVICES
from decks import HEAT_FLUX
from frames import TOLERANCES, UNITS, assert_near, calculator_of
from structures import crystal, slab, two_atom_cell
from synthetic import make_graph, write_model

from freshet.graph.model_file import serialise

HEAT = "velocity all create 2000 7\nfix motion all nve"
COLLISIONS = "velocity all create 30000 7\nfix motion all move linear NULL NULL NULL"


@pytest.fixture
def committee(deck, synthetic_models):
    """Its members differ in their layers and widths, and the middle one has the longest cutoff."""
    longer = make_graph("contract", seed=1)
    longer.cutoff = 4.6
    (deck.folder / "longer.freshet").write_bytes(serialise(longer))
    deck.model = (synthetic_models["gate"], deck.folder / "longer.freshet", synthetic_models["edges"])
    return deck


def record_deviations(deck, commands="run 0", arguments="all freshet/deviation", **options):
    deck.add(f"compute deviation {arguments}")
    recording = deck.record(commands, columns=["c_deviation"], **options)
    deck.add("uncompute deviation")
    return recording


def deviations_of(atoms, models):
    present, deviations = atoms.numbers > 0, np.zeros(len(atoms))
    deviations[present] = np.sqrt(calculator_of(models).get_property("forces_var", atoms[present]).sum(axis=1))
    return deviations


def assert_deviations(recording):
    for frame in recording.frames:
        expected = deviations_of(frame.atoms, recording.model)
        assert expected.max() > 0.01
        actual = frame.columns["c_deviation"] / UNITS[recording.units].electronvolt
        assert_near(actual, expected, TOLERANCES[recording.dtype.replace("auto", "float64")])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ranks", [1, 3])
def test_the_mean_and_the_deviation_are_the_calculators(committee, ranks, device):
    committee.device, recordings = device, []
    committee.start(two_atom_cell(), units="real")
    recordings.append(record_deviations(committee))
    committee.start(slab(), settings="processors 1 1 *")
    recordings.append(record_deviations(committee))
    for newton in ("on", "off"):
        committee.start(crystal(shear=0.2), settings=f"newton {newton}\nprocessors * 1 1")
        committee.add(f"{HEAT}\nvelocity all set 210 30 0 sum yes units box")
        recordings.append(record_deviations(committee, "run 6", every=3))
    committee.run(ranks)
    for recording in recordings:
        assert_deviations(recording)


def test_the_centroid_virial_is_the_mean_of_the_members(committee):
    recordings = []
    for model in (committee.model, *committee.model):
        committee.model = model
        committee.start(crystal((4, 2, 2)))
        recordings.append(committee.record(level=HEAT_FLUX))
    committee.run()
    mean, *members = (recording.frames[0].centroid_virials for recording in recordings)
    assert_near(mean, np.mean(members, axis=0), TOLERANCES["float64"])


def test_labels_null_types_groups_and_a_second_freshet(committee):
    atoms = crystal(elements=["H", "O", "X"])
    committee.dtype = "auto"
    committee.read(atoms, ["H", "O", "NULL"])
    committee.add(
        f"labelmap atom 1 H 2 O 3 NULL\npair_style hybrid/scaled 0 {committee.style} 1 {committee.style} 1 zero 3"
    )
    committee.add(f"pair_coeff * * freshet 1 {committee.model[0]}\npair_coeff * * zero")
    committee.add(f"pair_coeff * * freshet 2 {' '.join(map(str, committee.model))}\ngroup oxygen type 2")
    whole = record_deviations(committee, arguments="all freshet/deviation 2")
    part = record_deviations(committee, arguments="oxygen freshet/deviation 2")
    committee.add("compute deviation all freshet/deviation\nrun 0")
    committee.launch().assert_one_error("several of freshet")
    whole.assert_equals_calculator()
    assert_deviations(whole)
    expected = whole.frames[0].columns["c_deviation"] * (atoms.numbers == 8)
    assert_near(part.frames[0].columns["c_deviation"], expected, TOLERANCES["float64"])


def test_fix_halt_stops_at_the_first_step_above_the_limit(committee):
    """Nothing else asks for the deviation on that step, and it is still there after the run."""
    atoms = crystal()
    committee.start(atoms)
    free = committee.record(f"{COLLISIONS}\nrun 8")
    committee.run()
    worst = [deviations_of(frame.atoms, committee.model).max() for frame in free.frames]
    step = 1 + int(np.argmax(worst[1:]))
    assert step > 1
    limit = (worst[step] + max(worst[1:step])) / 2

    committee.start(atoms)
    committee.add(f"""
        compute deviation all freshet/deviation
        compute worst all reduce max c_deviation
        variable worst equal c_worst
        fix stop all halt 1 v_worst > {limit} error continue
    """)
    committee.add(f'{COLLISIONS}\nrun 20\nprint "Stopped: $(step) $(c_worst)"')
    assert committee.run().printed("Stopped") == pytest.approx([step, worst[step]])


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("pair_coeff * * {0} H O Ti Sr\nrun 0", "two or more models"),
        ("pair_style zero 3\npair_coeff * *\nrun 0", "needs pair_style freshet"),
        ("compute other all freshet/deviation max", "only argument"),
        ("compute other all freshet/deviation 2\nrun 0", "no freshet number 2"),
        ("run 0\ngroup one id 1\ndelete_atoms group one\nwrite_dump all custom late c_deviation", "add `run 0`"),
        ("pair_coeff * * {0} second H O Ti Sr", r"write \./second"),
        ("pair_coeff * * {0} absent.freshet H O Ti Sr", "absent.freshet"),
        ("pair_coeff * * {0} other.freshet H O Ti Sr", "'Sr', which other.freshet lacks"),
    ],
)
def test_mistakes_are_named(committee, commands, message):
    other = make_graph()
    other.elements = [39 if number == 38 else number for number in other.elements]
    (committee.folder / "other.freshet").write_bytes(serialise(other))
    committee.start(crystal())
    committee.add("compute deviation all freshet/deviation\n" + commands.format(*committee.model))
    committee.launch().assert_one_error(message)


def test_a_model_that_is_given_twice_gets_a_warning(deck):
    deck.model = (deck.model, write_model(deck.folder / "copy.freshet", "gate"))
    deck.start(crystal())
    assert len(deck.run().lines_with("^WARNING.*copy.freshet are the same model")) == 1
