"""Two runs never share a file."""

import errno
import fcntl
import os
from pathlib import Path

import pytest
from md_helpers import STEP, argon, log, write_pair_model

import freshet
from freshet import FreshetError
from freshet.dynamics import run
from freshet.io.lock_file import claiming


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pair_model("pair.freshet", 1)


def md(output="md", replicas=1, steps=2, **options):
    common = {"temperature": 300, "seed": 1, "interval": 1, "device": "cpu", "threads": 1}
    return freshet.md([argon()] * replicas, "pair.freshet", steps, output=output, **common | options)


@pytest.mark.parametrize("leave", [{}, {"overwrite": True}, {"resume": True}], ids=str)
@pytest.mark.parametrize(
    ("first", "second"),
    [(("md", 1), ("./md.traj", 1)), (("md", 1), ("md", 2)), (("md", 3), ("md.2", 1)), (("md.1", 1), ("md", 2))],
    ids=str,
)
def test_a_run_has_its_files_from_before_it_writes_any_until_its_end(first, second, leave, monkeypatch):
    make, refusals = run._dynamics, []

    def intrude(*_):
        with pytest.raises(FreshetError, match="Another run is writing") as raised:
            md(*second, steps=5, **leave)
        refusals.append(raised.value)

    monkeypatch.setattr(run, "_dynamics", lambda *arguments: intrude() or make(*arguments))
    md(*first, callback=intrude, **leave)
    assert len(refusals) == 4
    assert [list(log(path.stem)[:, STEP]) for path in Path().glob("*.log")] == [[0, 1, 2]] * first[1]
    assert not list(Path().glob("*.lock"))


@pytest.mark.parametrize(
    ("first", "second"),
    [(("md.0", 1), ("md.1", 1)), (("md", 1), ("md.0", 1)), (("md", 2), ("md.2", 1)), (("md", 2), ("md.1", 2))],
    ids=str,
)
def test_similar_names_that_share_no_file_run_together(first, second):
    md(*first, callback=lambda step, _: step == 1 and md(*second))
    assert len(list(Path().glob("*.traj"))) == first[1] + second[1]


def test_the_lock_file_of_a_killed_run_claims_nothing():
    Path("md.restart.lock").write_text("2")
    md("md.1")
    md("md")
    assert not list(Path().glob("*.lock"))


def test_a_lock_on_a_file_that_its_last_holder_has_just_removed_does_not_count(monkeypatch):
    flock = fcntl.flock

    def late(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        os.remove("md.restart.lock")
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", late)
    with claiming(Path("md.restart")), pytest.raises(FreshetError, match="Another run is writing"):
        md()


def test_a_file_system_with_no_locks(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    def intrude(*_):
        with pytest.raises(FreshetError, match=r"md\.restart\.lock says that another run is writing"):
            md(overwrite=True)

    monkeypatch.setattr(fcntl, "flock", unsupported)
    md(callback=intrude)
    md(steps=3, resume=True)
    assert list(log()[:, STEP]) == [0, 1, 2, 3]
