"""How pair_coeff finds, converts and replaces models, and decks that were written for other pair styles."""

import dataclasses
import importlib.metadata
import os
import re
import shutil
import sys

import nequip_fixtures
import numpy as np
import pytest
from ase import units
from launch import Lammps, freshet_command
from sevennet_fixtures import export, structures
from structures import crystal
from synthetic import write_charged_model
from test_lammps_ranks import DRIFT

from freshet.cli import main

MACE_ELEMENTS = ("H", "O", "Si")
CYCLES = 15
CONVERTER = """#!/bin/sh
echo "About $4" >&2
[ "$4" = good ] && /bin/cp "{model}" "${{2#--output=}}"
"""
PYTHON_SCRIPT = """
import contextlib
from lammps import lammps

for _ in range(2):
    run = lammps()
    run.file("in.lmp")
    with contextlib.suppress(Exception):
        run.commands_list(["neigh_modify exclude type 1 2", "run 0"])
    run.commands_list(["neigh_modify exclude none", "run 0"])
    run.close()
run.finalize()
"""


def without_python(lammps, folder):
    """The wheel's program without its Python launcher, an empty PATH, and a copy of the plugin's libraries alone."""
    for pattern in ("libfreshet*", "pair_freshet*.so", lammps.plugin.name):
        for library in lammps.plugin.parent.glob(pattern):
            shutil.copy(library, folder)
    program = importlib.metadata.distribution("lammps").locate_file("lammps/lmp")
    variables = {"PATH": folder, "LD_LIBRARY_PATH": lammps.mpirun.parents[1] / "lib"}
    return Lammps(program, lammps.mpirun, folder / lammps.plugin.name, variables)


def test_styles_and_coefficients_given_again(deck, synthetic_models):
    deck.start(crystal(), elements=["H", "O", "Ti", "Sr"])
    deck.record()
    deck.elements = ("H", "O", "Sr", "Ti")
    deck.add(f"pair_coeff * * {deck.coefficients}")
    deck.record()
    deck.model = synthetic_models["contract"]
    deck.add(f"pair_coeff * * {deck.coefficients}")
    deck.record()
    deck.dtype = "float32"
    deck.use_freshet()
    deck.record()
    deck.model, deck.dtype = synthetic_models["exotic"], "float64"
    deck.use_freshet()
    deck.record(DRIFT, every=12)
    deck.run()


def test_a_file_replaced_under_its_name_is_read_again(deck, synthetic_models):
    shutil.copy(synthetic_models["contract"], deck.folder / "next.freshet")
    shutil.copy(deck.model, deck.folder / "model.freshet")
    deck.read(crystal())
    deck.add(f"pair_style {deck.style}\npair_coeff * * model.freshet {' '.join(deck.elements)}")
    deck.record()
    deck.add(f"shell mv next.freshet model.freshet\npair_coeff * * model.freshet {' '.join(deck.elements)}")
    deck.model = synthetic_models["contract"]
    deck.record()
    deck.run()


def test_a_model_that_reads_the_charge_is_refused_until_it_is_fixed(deck):
    deck.model = write_charged_model(deck.folder / "charged.freshet", spin=False)
    deck.start(crystal())
    deck.launch(ranks=2).assert_one_error(r"total charge and spin.*freshet convert MODEL --charge Q")


def test_a_model_with_its_charge_fixed(deck):
    source = write_charged_model(deck.folder / "charged.freshet", spin=False)
    deck.model = deck.folder / "anion.freshet"
    assert main(["convert", str(source), "--charge", "-1", "-o", str(deck.model)]) == 0
    deck.start(crystal())
    deck.record()
    deck.run()


def test_a_freshet_file_needs_no_python(deck):
    deck.lammps = without_python(deck.lammps, deck.folder)
    deck.start(crystal())
    deck.record()
    deck.run()


@pytest.mark.upstream
def test_an_upstream_file_is_converted_once_and_without_a_shell(deck, mace_models):
    cache = deck.folder / "cache"
    deck.lammps = dataclasses.replace(deck.lammps, variables={"FRESHET_CACHE": cache})
    deck.model, deck.head = deck.folder / "my model; `touch injected`.model", "scan"
    shutil.copy(mace_models / "heads.model", deck.model)
    deck.start(crystal(elements=MACE_ELEMENTS))
    deck.record()
    deck.run(3)
    assert not (deck.folder / "injected").exists()
    (converted,) = cache.rglob("*.freshet")
    written = converted.stat().st_mtime_ns
    deck.head = "pbe"
    deck.start(crystal(elements=MACE_ELEMENTS))
    deck.record()
    deck.run()
    assert converted.stat().st_mtime_ns == written
    assert len(list(cache.rglob("*.freshet"))) == 2


@pytest.mark.upstream
def test_a_refused_model_gives_the_converters_reason(deck, mace_models):
    deck.model = mace_models / "heads.model"
    deck.start(crystal(elements=MACE_ELEMENTS))
    deck.launch().assert_one_error("several heads.*pbe.*scan.*hse")


def test_with_no_converter_the_error_gives_the_command(deck):
    deck.lammps = without_python(deck.lammps, deck.folder)
    deck.model = "7net-0"
    deck.start(crystal())
    deck.launch().assert_one_error("freshet convert 7net-0 -o")


def test_whatever_the_converter_says_reaches_the_log(deck):
    converter = deck.folder / "freshet"
    converter.write_text(CONVERTER.format(model=deck.model))
    converter.chmod(0o755)
    deck.lammps = without_python(deck.lammps, deck.folder)
    deck.read(crystal())
    deck.add(f"pair_style {deck.style}\npair_coeff * * good {' '.join(deck.elements)}")
    deck.record()
    assert len(deck.run().lines_with("^About good$")) == 1
    deck.add(f"pair_coeff * * bad {' '.join(deck.elements)}")
    deck.launch().assert_one_error("could not convert bad.*About bad")


def test_the_pypi_lmp_finds_the_plugin_and_the_defaults_work(deck):
    deck.lammps = dataclasses.replace(deck.lammps, plugin=None, variables={"OMP_NUM_THREADS": None})
    deck.dtype = "float32"
    deck.read(crystal())
    deck.add(f"pair_style freshet\npair_coeff * * {deck.coefficients}")
    deck.record("fix motion all nve\nrun 1")
    assert deck.run().lines_with("^Freshet on .*float32")


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_python_module_finds_mpi_and_the_plugin_and_survives_a_refusal(deck, ranks):
    script = deck.folder / "script.py"
    script.write_text(PYTHON_SCRIPT)
    variables = {"LD_LIBRARY_PATH": None, "LAMMPS_PLUGIN_PATH": None}
    deck.lammps = dataclasses.replace(deck.lammps, program=script, plugin=None, variables=variables)
    deck.start(crystal())
    deck.record()
    assert len(deck.run(ranks, wrapper=[sys.executable]).lines_with("^ERROR.*exclude type")) == 2


def test_ranks_share_out_the_cores_unless_told_how_many_to_take(deck):
    deck.lammps = dataclasses.replace(deck.lammps, variables={"OMP_NUM_THREADS": None})
    deck.read(crystal())
    for threads in ("", "threads 3"):
        deck.add(f"pair_style {deck.style} {threads}\npair_coeff * * {deck.coefficients}")
        deck.record("run 1")
    shared, chosen = (int(re.search(r"(\d+) thread", line)[1]) for line in deck.run().lines_with("^Freshet on"))
    assert (shared, chosen) == (max(1, len(os.sched_getaffinity(0)) // 2), 3)


@pytest.mark.upstream
def test_decks_for_other_pair_styles_need_only_a_new_style(deck, mace_models):
    """MACE's keyword may stay."""
    for model, elements, settings, keyword in [
        (
            mace_models / "old.model-lammps.pt",
            MACE_ELEMENTS,
            "atom_modify map yes\nnewton on",
            "no_domain_decomposition",
        ),
        (export("like-sevennet-0"), ("O", "Hf"), "", ""),
    ]:
        deck.model, deck.dtype = model, "float32"
        deck.read(crystal(elements=elements), elements, settings=settings)
        deck.add(f"pair_style freshet {keyword}\npair_coeff * * {deck.coefficients}")
        deck.record()
    deck.run()


@pytest.mark.upstream
def test_a_deck_for_pair_style_nequip(deck):
    """That style demands `newton off`, which may stay."""
    atoms, expected = structures()[0], nequip_fixtures.upstream_results("pair-cutoffs")
    deck.model, deck.dtype = nequip_fixtures.export("pair-cutoffs"), "float32"
    deck.read(atoms, ("H", "Hf", "O"), settings="newton off")
    deck.add(f"pair_style freshet\npair_coeff * * {deck.coefficients}")
    recording = deck.record()
    deck.run(1)
    (frame,) = recording.frames
    rotation = atoms.cell.standard_form()[1]
    assert np.abs(frame.results["forces"] @ rotation - expected["forces 0"]).max() < 2e-4
    assert np.abs(frame.results["energies"] - expected["energies 0"]).max() < 2e-5


@pytest.mark.upstream
def test_units_real_needs_the_unit_of_a_nequip_model(deck, tmp_path):
    stated, recordings = tmp_path / "stated.freshet", []
    freshet_command("convert", nequip_fixtures.package("parity"), "--energy-unit", "kcal/mol", "-o", stated)
    for deck.model in (stated, nequip_fixtures.package("parity")):
        deck.read(structures()[0], units="real")
        deck.use_freshet()
        recordings.append(deck.record())
    deck.launch(1).assert_one_error("--energy-unit")
    energies = recordings[0].frames[0].results["energies"] / (units.kcal / units.mol)
    assert np.abs(energies - nequip_fixtures.upstream_results("parity")["energies 0"]).max() < 2e-5


def test_repeated_runs_styles_and_clears_do_not_leak(deck):
    """The pool is what malloc has handed out, in MB. Each cycle loads a model of 0.8 MB twice."""
    deck.add(f"variable cycle loop {CYCLES}\nlabel again")
    deck.start(crystal())
    deck.add("run 0 post no\nrun 0 post no\npair_style zero 4")
    deck.use_freshet()
    deck.add("run 0 post no\ninfo memory\nnext cycle\njump SELF again")
    used = [float(line.split()[-2]) for line in deck.run(1).lines_with("^Current reserved memory pool size")]
    assert len(used) == CYCLES
    assert used[-1] - used[CYCLES // 3] < 0.2


@pytest.mark.gpu
def test_the_same_style_and_model_again_compile_nothing(deck):
    """With the kernels' cache taken away, a new engine would have to compile and fill it again."""
    deck.lammps = dataclasses.replace(deck.lammps, variables={"FRESHET_CACHE": deck.folder / "cache"})
    deck.device = "cuda"
    deck.start(crystal())
    deck.record()
    deck.add("shell mv cache/kernels taken")
    deck.record()
    deck.use_freshet()
    deck.record()
    deck.run(1)
    assert list((deck.folder / "taken").iterdir())
    assert not (deck.folder / "cache" / "kernels").exists()
