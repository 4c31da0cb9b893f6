"""UMA's experts and balanced charges are those of the whole system, on any number of ranks."""

import json
import os
import zlib

import pytest
from ase import Atoms
from calculator_helpers import DEVICES
from fairchem_fixtures import graph_of, written
from structures import crystal, two_atom_cell

from freshet.graph.model_file import serialise


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("variant", "head"), [("uma_s_1p2", "omat"), ("fine_tuned", None)])
def test_any_split_gives_the_calculators_results(deck, variant, head, ranks, device):
    deck.model, deck.head, deck.device = written(variant, deck.folder), head, device
    deck.start(crystal())
    deck.record()
    # Only one rank's atoms change, and all must mix their experts again.
    deck.add("set atom 1 type 1\nset atom 2 type 1")
    deck.record("velocity all create 600 1\nfix move all nve\nrun 2")
    deck.start(two_atom_cell())  # a rank has no atom
    deck.record()
    deck.start(Atoms("CO", [[8, 8, 8], [8.5, 8.7, 8.8]], cell=[90, 20, 20]))  # and now not even a ghost
    deck.record("velocity all set 1 0 0\nfix move all nve\nrun 1")
    deck.run(ranks)


def write_large(path, graph):
    """Zeros that no tensor names follow the data. The long form passes 2 GiB, which one MPI message can't hold."""
    content, mebibytes = serialise(graph), 2049 if os.environ.get("FRESHET_LONG_TESTS") else 257
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    checksum = int(header["__metadata__"]["crc32"])
    for _ in range(mebibytes):
        checksum = zlib.crc32(bytes(1 << 20), checksum)
    header["__metadata__"]["crc32"] = str(checksum)
    text = json.dumps(header, separators=(",", ":")).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[end:])
    os.truncate(path, path.stat().st_size + (mebibytes << 20))


def test_a_large_file_is_sent_to_the_ranks_that_see_another(deck, monkeypatch):
    monkeypatch.chdir(deck.folder)
    deck.model = "large.freshet"
    write_large(deck.folder / deck.model, graph_of("uma_s_1p2", "omat"))
    (deck.folder / "elsewhere").mkdir()
    write_large(deck.folder / "elsewhere" / deck.model, graph_of("uma_s_1p2", "oc20_subset"))
    deck.start(crystal())
    deck.record()
    for data in deck.folder.glob("*.data"):  # every rank looks for it
        (deck.folder / "elsewhere" / data.name).symlink_to(data)
    deck.run(3, wrapper=["sh", "-c", '[ "$PMI_RANK$OMPI_COMM_WORLD_RANK" != 2 ] || cd elsewhere; exec "$@"', "sh"])


def test_molecules_need_a_stated_charge_and_spin(deck):
    deck.model = written("esen", deck.folder)
    deck.start(crystal())
    deck.add("run 0")
    deck.launch(ranks=1).assert_one_error("--charge Q --spin S")
