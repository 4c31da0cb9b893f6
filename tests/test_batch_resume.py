"""A command that is cut off goes on, with nothing lost or repeated."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import ase.io
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from batch_helpers import numbered
from calculator_helpers import environment_with
from synthetic import write_model

from freshet.batches import stream
from freshet.cli import main
from freshet.cli.journal import Journal

COUNT = 12
OUTPUT, PARTIAL = Path("out.xyz"), Path("out.xyz.partial")


@pytest.fixture
def words(small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    structures = numbered(COUNT)
    structures[1].numbers[0] = 92
    for atoms in structures:
        atoms.calc = SinglePointCalculator(atoms, energy=1.0)
    Path("set").mkdir()
    ase.io.write("set/in.xyz", structures)
    return ["set", "-o", "out.xyz", "--model", str(small_model), "--device=cpu", "--threads=1", "--deterministic"]


@pytest.fixture
def relax(words):
    return ["relax", *words, "--steps=6", "--fmax=0.2"]


@pytest.fixture
def started(monkeypatch):
    """The labels of the structures that this process has worked on."""
    labels, make_job = [], stream.make_job
    monkeypatch.setattr(stream, "make_job", lambda label, *rest: labels.append(label) or make_job(label, *rest))
    return labels


def interrupt(arguments, after):
    def append(journal, record):
        if not next(turns, False):
            raise KeyboardInterrupt
        honest(journal, record)

    turns, honest = iter([True] * after), Journal.append
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "append", append)
        assert main(arguments) == 130


def in_a_process(arguments, preparation):
    code = f"import os, resource, sys\nfrom freshet.cli import main\n{preparation}\nsys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=environment_with(), capture_output=True, text=True, timeout=120)


def assert_finishes(arguments, started, done):
    started.clear()
    assert main(arguments) == 3
    assert len(started) == COUNT - done
    assert main([*arguments, "-o", "whole.xyz"]) == 3
    assert OUTPUT.read_bytes() == Path("whole.xyz").read_bytes()
    assert [atoms.info["number"] for atoms in ase.io.read(OUTPUT, ":")] == list(range(COUNT))
    assert sorted(os.listdir()) == ["out.xyz", "set", "whole.xyz"]


def test_kill_9(relax, started):
    dying = (
        "from freshet.cli.journal import Journal\nhonest, turns = Journal.append, iter(range(99))\n"
        "Journal.append = lambda *given: honest(*given) if next(turns) < 5 else os.kill(os.getpid(), 9)"
    )
    assert in_a_process(relax, dying).returncode == -signal.SIGKILL
    assert not OUTPUT.exists()
    assert len(ase.io.read(PARTIAL, ":", "extxyz")) == 5
    assert_finishes(relax, started, done=5)


def test_a_full_disk(relax, started):
    stopped = in_a_process(relax, "resource.setrlimit(resource.RLIMIT_FSIZE, (7000, 7000))")
    assert stopped.returncode == 1
    assert "can't be written" in stopped.stderr
    assert PARTIAL.stat().st_size == 7000
    done = int(stopped.stderr.partition(" holds ")[2].split()[0])
    assert 0 < done < COUNT
    assert_finishes(relax, started, done)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_disk_that_fills_while_the_output_is_put_in_order(relax, started, capsys):
    Path("out.xyz.partial.sorted").symlink_to("/dev/full")
    assert main(relax) == 1
    assert "No space left" in capsys.readouterr().err
    assert not OUTPUT.exists()
    assert_finishes(relax, started, done=COUNT)


@pytest.mark.parametrize(
    ("damage", "done"),
    [
        (lambda content: content[:-1], 4),
        (lambda content: content[: content.rindex(b"freshet_record") + 20], 4),
        (lambda content: content[:-9] + b"00000000\n", 4),
        (lambda content: content + bytes(4096), 5),
        (lambda content: content * 2, 5),
        (lambda content: b"", 0),
    ],
)
def test_a_damaged_record_is_computed_again(relax, started, damage, done):
    interrupt(relax, after=5)
    PARTIAL.write_bytes(damage(PARTIAL.read_bytes()))
    assert_finishes(relax, started, done)


def test_overwrite_does_not_discard_a_run_that_can_go_on(relax, started):
    OUTPUT.write_text("old")
    interrupt([*relax, "--overwrite"], after=3)
    interrupt([*relax, "--overwrite"], after=3)
    assert OUTPUT.read_text() == "old"
    assert_finishes([*relax, "--overwrite"], started, done=6)


def test_the_summary_covers_all_attempts(words, capsys):
    assert main(["eval", *words]) == 3
    whole = capsys.readouterr().out
    OUTPUT.unlink()
    interrupt(["eval", *words], after=5)
    assert main(["eval", *words]) == 3
    resumed = capsys.readouterr()
    assert resumed.out.endswith(whole)
    assert "energy (11)" in whole
    assert "failed: set/in.xyz@1" in resumed.err


def test_an_output_inside_the_input_folder_is_not_read(relax, capsys):
    interrupt([*relax, "-o", "set/out.xyz"], after=5)
    assert main([*relax, "-o", "set/out.xyz"]) == 3
    assert "with 5 done" in capsys.readouterr().out
    assert len(ase.io.read("set/out.xyz", ":")) == COUNT


def rewrite(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda more: more.append("--fmax=0.1"), "fmax 0.2"),
        (lambda more: more.append("--cell"), "cell false"),
        (lambda more: more.append("--dtype=float64"), 'dtype "float32"'),
        (lambda more: more.append(f"--model={write_model(Path('other.freshet'), seed=1)}"), "another model"),
        (lambda more: more.extend(["--dispersion=d3bj", "--xc=pbe"]), "dispersion null"),
        (lambda more: rewrite("set/in.xyz", "Ti", "Sr"), "other input files"),
        (lambda more: ase.io.write("set/new.xyz", numbered(1)), "other input files"),
        (lambda more: rewrite("out.xyz.partial.json", '"version": 1', '"version": 2'), "later release"),
        (lambda more: os.remove("out.xyz.partial.json"), "missing or damaged"),
    ],
)
def test_another_run_is_not_resumed(relax, started, capsys, change, reason):
    interrupt(relax, after=5)
    kept = PARTIAL.read_bytes()
    change(relax)
    assert main(relax) == 1
    assert reason in capsys.readouterr().err
    assert PARTIAL.read_bytes() == kept
    started.clear()
    assert main([*relax, "--overwrite"]) == 3
    assert started == list(range(len(ase.io.read(OUTPUT, ":"))))


def test_an_input_that_vanishes_stops_the_run_without_renumbering(relax, started, monkeypatch, capsys):
    start = Journal.start
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "start", lambda *given: os.rename("set", "away") or start(*given))
        assert main(relax) == 1
    assert "removed during the run" in capsys.readouterr().err
    os.rename("away", "set")
    assert_finishes(relax, started, done=0)


def test_two_runs_do_not_share_an_output(relax, capsys):
    with contextlib.closing(Journal(OUTPUT)):
        assert main([*relax, "--overwrite"]) == 1
    assert "Another run" in capsys.readouterr().err


def test_version_1_as_documented_is_resumed(relax, small_model):
    """Later releases must pass this as it stands."""
    content = hashlib.sha256(Path("set/in.xyz").read_bytes()).digest()
    run = {
        "command": "relax",
        "input": hashlib.sha256(b"set/in.xyz\0" + content).hexdigest(),
        "model": hashlib.sha256(small_model.read_bytes()).hexdigest(),
        **{"head": None, "dtype": "float32", "fmax": 0.2, "cell": False, "steps": 6, "optimizer": "lbfgs"},
        **{"pressure": 0.0, "mask": None},
    }
    Path("out.xyz.partial.json").write_text(json.dumps({"format": "freshet-run", "version": 1, "run": run}))
    frame = "1\nnumber=-7\nH 0 0 0\n"
    checksum = zlib.crc32(f"7:converged:{frame}".encode())
    PARTIAL.write_text(frame.replace("\n", f"\nfreshet_record=7:converged:{checksum:08x} ", 1))
    assert main(relax) == 3
    assert [atoms.info["number"] for atoms in ase.io.read(OUTPUT, "6:9")] == [6, -7, 8]
