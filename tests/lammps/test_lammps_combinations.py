"""A committee, dispersion, direct routes and `dtype auto` in one deck, through the commands that start afresh."""

import re
import sys

import pytest
from decks import HEAT_FLUX
from structures import slab
from test_lammps_committees import assert_deviations, record_deviations
from test_lammps_routes import MOTION, NAMES, routes_in, start_chain


def test_all_at_once_with_empty_ranks_and_after_a_restart(deck, synthetic_models):
    exchanges_nothing, exchanges = committee = synthetic_models["edges"], synthetic_models["gate"]
    deck.model, deck.dtype, deck.dispersion = committee, "auto", ("d3bj", "pbe")
    deck.start(slab(), settings="processors 1 1 *\nnewton off")
    recordings = [record_deviations(deck, level=HEAT_FLUX)]
    deck.add(f"{MOTION}\nrun 2\nunfix motion")
    recordings.append(record_deviations(deck, "minimize 0 0 2 4", every=100))
    deck.add("write_restart moved.restart")
    deck.clear()
    deck.add("read_restart moved.restart")
    deck.dispersion = ()
    for deck.model in (exchanges_nothing, exchanges, exchanges_nothing, committee):
        deck.use_freshet()
        deck.record()
    recordings.append(record_deviations(deck))
    deck.run(3)
    for recording in recordings:
        assert_deviations(recording)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_shared_memory_has_no_name_during_a_run_and_is_gone_after_clear(deck):
    """So a job that is killed leaves nothing in /dev/shm."""
    # `shell` runs on rank 0, perhaps below a shell of its own, so the script looks through its ancestors.
    (deck.folder / "maps.sh").write_text(
        "pid=$PPID; for _ in 1 2; do cat /proc/$pid/maps; pid=$(awk '/^PPid/ {print $2}' /proc/$pid/status); done > $1"
    )
    start_chain(deck)
    deck.add("run 1\nshell sh maps.sh running.maps")
    deck.clear()
    deck.add("shell sh maps.sh cleared.maps")
    assert routes_in(deck.run()) == [NAMES["shared-memory"]]
    running, cleared = ((deck.folder / f"{name}.maps").read_text() for name in ("running", "cleared"))
    assert set(re.findall(r"/dev/shm/freshet-\S+(.*)", running)) == {" (deleted)"}
    assert "libfreshet" in cleared
    assert "/dev/shm/freshet-" not in cleared
