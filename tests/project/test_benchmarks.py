"""The benchmarks run. Their figures are not judged here."""

import importlib
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from ase.md.langevin import Langevin
from electrostatic import write_electrostatic_model
from fairchem_fixtures import written
from folders import ROOT

import freshet

BENCHMARKS = ROOT / "benchmarks"


def test_compare_times_freshet_when_the_peer_fails(small_model, tmp_path):
    (tmp_path / "sevenn.py").write_text("raise ImportError('no peer here')")
    options = "--device cpu --model 7net-0 --atoms 42 --threads 1 --cpu-time --calls 4 --memory-atoms 40 5000"
    command = [sys.executable, BENCHMARKS / "compare.py", *options.split()]
    done = subprocess.run([*command, "--file", small_model, "--sevenn-path", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "no peer here" in done.stderr
    *_, timing, memory = done.stdout.splitlines()
    assert timing.split()[:5] == ["cpu", "7net-0", "40", "Freshet", "4"]
    assert float(memory.partition("memory:")[2].split()[0]) > 0


def run(script, *arguments):
    done = subprocess.run([sys.executable, BENCHMARKS / script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_capacity_checks_the_forces(small_model):
    atoms, *_, deviation = run("capacity.py", small_model, 1000, "--device", "cpu")[-1].split()
    assert int(atoms) == 1250
    assert float(deviation) < 1e-4


def test_uma(tmp_path):
    row = run("uma.py", written("uma_s_1p1", tmp_path), *["--device", "cpu", "--atoms", "5", "--calls", "1"])[
        -1
    ].split()
    assert row[:2] == ["Freshet", "5"] and float(row[2]) > 0


def test_electrostatics(tmp_path):
    model = write_electrostatic_model(tmp_path / "charges.freshet", "charges")
    options = "--device cpu --atoms 81 --peer-atoms 81 --capacity 700"
    overhead, *_, capacity = run("electrostatics.py", "--les", model, *options.split())
    assert overhead.endswith("times the local model's")
    assert capacity.split()[1] == "750" and float(re.search(r"dF/F (\S+),", capacity)[1]) < 1e-4


def test_threads(small_model):
    assert run("threads.py", small_model, "--atoms", 40, "--threads", 3)[-1].startswith("3 threads")


def test_startup(small_model):
    assert [line.split(":")[0] for line in run("startup.py", small_model)] == ["cpu cold", "cpu warm"]


def test_files(small_model):
    options = "--device cpu --count 5 --ase-count 4 --repeats 1"
    heading, *rows = run("files.py", "--model", small_model, *options.split())
    assert heading.startswith("Cells of 20 atoms")
    assert [row.split()[0] for row in rows] == ["read", "write", "both", "freshet", "freshet.evaluate"]
    assert all(row.endswith("of ASE's") for row in rows[:3])
    assert all(row.endswith("a second on cpu") for row in rows[3:])


def test_md_step_charges_each_run_for_its_own_steps(small_model, monkeypatch, capsys):
    """The runs are real, but on a clock that moves only with their steps, each kind of which has its own price."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    md_step, md, step_in_ase = importlib.import_module("md_step"), freshet.md, Langevin.step
    clock = SimpleNamespace(seconds=0.0, perf_counter=lambda: clock.seconds)

    def priced_md(*arguments, callback, **options):
        price = (0.002 if "ensemble" in options else 0.001) + 0.003 * ("output" in options)

        def tick(step, frames):
            clock.seconds = step * price + (step > 0)  # the first step takes a second more
            callback(step, frames)

        return md(*arguments, callback=tick, **options)

    def priced_step(*arguments):
        clock.seconds += 0.008
        return step_in_ase(*arguments)

    monkeypatch.setattr(md_step, "time", clock)
    monkeypatch.setattr(freshet, "md", priced_md)
    monkeypatch.setattr(Langevin, "step", priced_step)
    options = "--device cpu --repeat 1 1 2 --steps 13 --inertia 1000"
    monkeypatch.setattr(sys, "argv", ["md_step.py", str(small_model), *options.split()])
    md_step.main()
    heading, *rows = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert "10 atoms" in heading
    assert rows[:3] == [
        "Langevin 2.000 ms a step, 1.00 of Langevin",
        "Langevin, with files 5.000 ms a step, 2.50 of Langevin",
        "NVE 1.000 ms a step, 0.50 of Langevin",
    ]
    assert all(row.endswith(" 2.000 ms a step, 1.00 of Langevin") for row in rows[3:-1])
    assert rows[-1].startswith("Langevin in ASE 8.000 ms a step")


@pytest.mark.upstream
def test_barriers():
    *_, ours, theirs = run("barriers.py", "--device=cpu", "--count=1", "--repeats=1", "--fmax=9", "--sevenn-count=0")
    assert ours.endswith("1 converged")
    assert float(theirs.split()[-2]) < 5  # meV


@pytest.mark.upstream
def test_crystals():
    assert run("crystals.py", "--device=cpu", "--count=1", "--min-length=3", "--jobs=phonons")[0].startswith(
        "phonons: 1 of 1"
    )


@pytest.mark.upstream
def test_batches():
    row = run("batches.py", "--device", "cpu", "--count", 1, "--large", 5, "--optimizers", "lbfgs", "--no-peers")[-1]
    assert row.split()[:3] == ["Freshet", "lbfgs", "1"]


@pytest.mark.upstream
def test_real_structures_reach_the_minima_of_ase_and_lbfgs_needs_fewer_calls():
    _, gap, *lines = run("relax_against_ase.py", "--device", "cpu", "--every", 24)
    assert float(gap.partition("within")[2].split()[0]) < 1e-12
    assert len(lines) == 6
    assert all(" 9 converged" in line for line in lines[:2] + lines[3:5])
    ours, theirs = (int(line.split()[4]) for line in lines[:2])
    assert ours < theirs
    assert lines[2].endswith("; 0 ended elsewhere")
    assert lines[5].strip() == "0 took more steps than in ASE, and 9 as many; 0 ended elsewhere"


def test_against_release_runs_the_package_in_the_given_folder(small_model, tmp_path):
    package = shutil.copytree(Path(freshet.__file__).parent, tmp_path / "freshet")
    with (package / "__init__.py").open("a") as file:
        file.write(f"open({str(tmp_path / 'imports')!r}, 'a').write('x')\n")
    case = f"{small_model}=call:5,md:5:0.01"
    _, *rows = run("against_release.py", tmp_path, case, "--device", "cpu", "--calls", 3)
    assert [row.split()[1] for row in rows] == ["call:5", "md:5:0.01"]
    assert (tmp_path / "imports").read_text() == "xx"  # to compile, and to be timed; never for this side
