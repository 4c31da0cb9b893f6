"""A command that is cut off goes on, with nothing lost or repeated."""

import contextlib
import errno
import fcntl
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
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from batch_helpers import interrupt, numbered
from calculator_helpers import environment_with
from synthetic import write_model

from freshet.batches import stream
from freshet.cli import main, structure_work
from freshet.errors import FreshetError
from freshet.io import inputs
from freshet.io.journal import Journal, Record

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
    return ["set", "-o=out.xyz", f"--model={small_model}", "--device=cpu", "--threads=1", "--deterministic"]


@pytest.fixture
def relax(words):
    return ["relax", *words, "--steps=6", "--fmax=0.2"]


@pytest.fixture
def started(monkeypatch):
    """The labels of the structures that this process has worked on."""
    labels, make_job = [], stream.make_job
    monkeypatch.setattr(stream, "make_job", lambda label, *rest: labels.append(label) or make_job(label, *rest))
    return labels


def changed(arguments, *options):
    """With these options in place of their namesakes."""
    flags = {option.partition("=")[0] for option in options}
    return [*(word for word in arguments if word.partition("=")[0] not in flags), *options]


def in_a_process(arguments, preparation):
    code = f"import os, resource, sys\nfrom freshet.cli import main\n{preparation}\nsys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=environment_with(), capture_output=True, text=True, timeout=120)


def assert_finishes(arguments, started, done):
    started.clear()
    assert main(arguments) == 3
    assert len(started) == COUNT - done
    assert main(changed(arguments, "-o=whole.xyz")) == 3
    assert OUTPUT.read_bytes() == Path("whole.xyz").read_bytes()
    assert [atoms.info["number"] for atoms in ase.io.read(OUTPUT, ":")] == list(range(COUNT))
    assert sorted(os.listdir()) == ["out.xyz", "set", "whole.xyz"]


def test_kill_9(relax, started):
    dying = (
        "from freshet.io.journal import Journal\nhonest, turns = Journal.append, iter(range(99))\n"
        "def append(journal, records):\n"
        "    for record in records:\n"
        "        honest(journal, [record]) if next(turns) < 5 else os.kill(os.getpid(), 9)\n"
        "Journal.append = append"
    )
    assert in_a_process(relax, dying).returncode == -signal.SIGKILL
    assert not OUTPUT.exists()
    assert len(ase.io.read(PARTIAL, ":", "extxyz")) == 5
    assert_finishes(relax, started, done=5)


def test_sigterm_acts_as_ctrl_c_and_leaves_no_temporary_file(relax, started, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    # The signal comes while a reader holds a temporary copy, and again during the cleaning up.
    ending = f"""
import tempfile, threading
from freshet.io import file_thread, inputs
from freshet.io.journal import Journal
file_thread._BLOCK_WEIGHT = file_thread._BLOCKS_AHEAD = inputs._GROUP_ATOMS = 1
read, close, parent = inputs.structures_in, file_thread.FileThread.close, {str(scratch)!r}
def copying(path):
    with tempfile.TemporaryDirectory(dir=parent):
        for number, reader in enumerate(read(path)):
            if number == 3:
                os.kill(os.getpid(), 15)
            yield reader
inputs.structures_in = copying
file_thread.FileThread.close = lambda self: os.kill(os.getpid(), 15) or close(self)
sys.exit = os._exit  # so that nothing is left to Python's own cleaning up
"""
    stopped = in_a_process(relax, ending)
    assert (stopped.returncode, stopped.stderr.splitlines()[-1]) == (143, "freshet: terminated")
    assert os.listdir(scratch) == []
    assert_finishes(relax, started, done=PARTIAL.read_text().count("freshet_record") if PARTIAL.exists() else 0)


def test_a_run_that_stops_with_no_results_leaves_no_files(relax):
    interrupt(relax, after=0)
    assert os.listdir() == ["set"]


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
    interrupt(changed(relax, "-o=set/out.xyz"), after=5)
    assert main(changed(relax, "-o=set/out.xyz")) == 3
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
        (lambda more: rewrite("out.xyz.partial.json", 'unit": null', 'unit": "eV"'), 'energy_unit "eV"'),
        (lambda more: rewrite("out.xyz.partial.json", 'types": null', 'types": {"O": "a"}'), 'types {"O": "a"}'),
        (lambda more: rewrite("set/in.xyz", "Ti", "Sr"), "other input files"),
        (lambda more: ase.io.write("set/new.xyz", numbered(1)), "other input files"),
        (lambda more: rewrite("out.xyz.partial.json", '"version": 1', '"version": 2'), "later release"),
        (lambda more: os.remove("out.xyz.partial.json"), "missing or damaged"),
    ],
)
def test_another_run_is_not_resumed(relax, started, capsys, change, reason):
    interrupt(relax, after=5)
    kept = PARTIAL.read_bytes()
    options = []
    change(options)
    relax = changed(relax, *options)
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


def while_reading(patch, action, frame):
    """Calls `action` once, just before that frame is parsed."""

    def attempt(read):
        if next(turns) == frame:
            action()
        return honest(read)

    turns, honest = iter(range(10**6)), inputs._attempt
    patch.setattr(inputs, "_attempt", attempt)
    patch.setattr(inputs, "_GROUP_ATOMS", 15)  # so that the change comes after some groups were given out


def edit_and_set_the_date_back(path):
    before = path.stat()
    path.write_text(path.read_text().replace("Ti", "Sr"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_by_renaming(path):
    Path("new").write_text(path.read_text().replace("Ti", "Sr"))
    os.replace("new", path)


@pytest.mark.parametrize("frame", [0, 5, COUNT - 1])
@pytest.mark.parametrize("edit", [edit_and_set_the_date_back, replace_by_renaming, lambda path: path.write_text("")])
def test_an_input_that_is_rewritten_gives_no_mixture(relax, started, capsys, edit, frame):
    path = Path("set/in.xyz")
    original = path.read_bytes()
    interrupt(relax, after=1)
    with pytest.MonkeyPatch.context() as patch:
        while_reading(patch, lambda: edit(path), max(0, frame - 1))
        assert main(relax) == 1
    assert "set/in.xyz was changed" in capsys.readouterr().err
    assert main(relax) == 1
    assert "other input files" in capsys.readouterr().err
    path.write_bytes(original)
    assert_finishes(relax, started, done=PARTIAL.read_text().count("freshet_record"))


def test_a_later_input_that_is_rewritten_before_its_turn_stops_the_run(relax, monkeypatch, capsys):
    ase.io.write("set/later.traj", numbered(2))
    while_reading(monkeypatch, lambda: ase.io.write("set/later.traj", numbered(3)[1:]), 2)
    assert main(relax) == 1
    assert "later.traj was changed" in capsys.readouterr().err
    assert not OUTPUT.exists()


def test_an_input_that_is_saved_again_unchanged_does_no_harm(relax, started, monkeypatch):
    path = Path("set/in.xyz")
    while_reading(monkeypatch, lambda: path.write_bytes(path.read_bytes()), 5)
    assert_finishes(relax, started, done=0)


@pytest.mark.parametrize("hard_links", [True, False])
def test_an_output_that_appears_during_the_run_is_kept(relax, started, capsys, monkeypatch, hard_links):
    def refuse(*_paths):
        raise OSError(errno.EPERM, "no hard links")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    while_reading(monkeypatch, lambda: OUTPUT.write_text("theirs"), 5)
    assert main(relax) == 1
    assert "has appeared" in capsys.readouterr().err
    assert OUTPUT.read_text() == "theirs"
    OUTPUT.unlink()
    assert_finishes(relax, started, done=COUNT)


def test_a_run_that_is_slow_to_start_leaves_the_winner_alone(relax, started, monkeypatch, capsys):
    make_runner = structure_work.make_runner
    monkeypatch.setattr(structure_work, "make_runner", lambda *given: OUTPUT.write_text("won") and make_runner(*given))
    assert main(relax) == 1
    assert "exists already" in capsys.readouterr().err
    assert (started, OUTPUT.read_text(), sorted(os.listdir())) == ([], "won", ["out.xyz", "set"])


def test_a_lock_on_a_journal_that_was_just_removed_is_no_claim(words, monkeypatch):
    first, flock = Journal(OUTPUT), fcntl.flock

    def late(*given):
        monkeypatch.setattr(fcntl, "flock", flock)
        first.close()
        flock(*given)

    monkeypatch.setattr(fcntl, "flock", late)
    with contextlib.closing(Journal(OUTPUT)), pytest.raises(FreshetError, match="Another run"):
        Journal(OUTPUT)


def test_with_no_locks_two_runs_still_do_not_mix(words, monkeypatch):
    def no_locks(*_given):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    record = Record(0, "converged", b"0\n\n")
    with contextlib.closing(Journal(OUTPUT)) as first, contextlib.closing(Journal(OUTPUT)) as second:
        assert list(first.start({"fmax": 1}, False, bool)) == list(second.start({"fmax": 2}, False, bool)) == []
        for _ in range(2):
            with pytest.raises(FreshetError, match="Another run"):
                first.append([record])
            second.append([record])


@pytest.mark.parametrize("damaged", [None, 0, 4, 6])
def test_records_come_back_in_input_order_unless_one_was_damaged(words, monkeypatch, damaged):
    monkeypatch.setattr("freshet.io.journal._READ_AT_ONCE", 100)
    frames = [f"1\nnumber={label}\nH 0 0 0\n".encode() for label in range(9)]
    records = [Record(label, "converged", frame, (frame,) * (label % 3)) for label, frame in enumerate(frames)]
    with contextlib.closing(Journal(OUTPUT)) as journal:
        assert list(journal.start({}, False, bool)) == []
        for labels in ([3, 4, 5, 6, 7], [], [1, 0], [8, 2]):
            journal.append([records[label] for label in labels])
        if damaged is None:
            assert journal.finish(lambda stored, _: list(stored())) == records
            return
        rewrite(PARTIAL, f"number={damaged}", "number=x")
        with pytest.raises(FreshetError, match="changed or damaged"):
            journal.finish(lambda stored, _: list(stored()))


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


def test_what_the_first_release_may_have_got_wrong_is_computed_again_but_only_once(
    small_model, tmp_path, monkeypatch, started
):
    monkeypatch.chdir(tmp_path)
    crystal = Atoms("TiO", [(0, 0, 0), (0, 0, 2)], cell=[4, 4, 4], pbc=True)
    slab = crystal.copy()
    slab.pbc[2] = False
    ase.io.write("a.cif", crystal)
    ase.io.write("b.xyz", [slab, crystal])
    arguments = [
        "relax",
        "a.cif",
        "b.xyz",
        "-o=out.xyz",
        f"--model={small_model}",
        "--device=cpu",
        "--cell",
        "--steps=1",
    ]

    def labels_computed():
        started.clear()
        assert main(arguments) == 0
        return sorted(started)

    monkeypatch.setattr(Journal, "finish", lambda *_: None)
    assert labels_computed() == [0, 1, 2]
    rewrite("out.xyz.partial.json", '"types": null, ', "")
    assert labels_computed() == [0, 1]
    assert labels_computed() == []
