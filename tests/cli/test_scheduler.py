"""The manual's Dask set-up, run as it stands but on 127.0.0.1, and `--scheduler` against it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import ase.io
import dask
import distributed
import psutil
import pytest
from batch_helpers import EXACT, assert_same_frame, numbered
from manual import ROOT, blocks

import freshet
from freshet import _core
from freshet.cli import batch_command, main

CERTIFICATE, START = (block.code for block in blocks("sh", [ROOT / "docs/guide/workers.md"]))


def tls(folder, authority=None):
    return f"--tls-ca-file {authority or folder}/dask.crt --tls-cert {folder}/dask.crt --tls-key {folder}/dask.key"


def listening(*processes):
    sockets = [each for process in processes for each in process.net_connections("inet")]
    return [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its folder and the shell that started it. The scheduler file is not there yet."""
    folder = tmp_path_factory.mktemp("cluster")
    subprocess.run(["bash", "-c", CERTIFICATE], cwd=folder, check=True, capture_output=True)
    script = START[: START.index("freshet relax")].replace('"$(hostname)"', "127.0.0.1")
    assert script.count("--host 127.0.0.1") == script.count("--dashboard-address 127.0.0.1:0") == 2
    script = script.replace("--nworkers 4", "--nworkers 1") + "wait"
    environment = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    with subprocess.Popen(["bash", "-c", script], cwd=folder, env=environment, start_new_session=True) as shell:
        try:
            yield folder, psutil.Process(shell.pid)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


@pytest.fixture
def evaluate(small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ase.io.write("in.traj", numbered(3))

    def run(options, seconds=120):
        words = f"eval in.traj -o out.xyz --model {small_model} --dtype float64 --device cpu --overwrite {options}"
        with monkeypatch.context() as patch, dask.config.set({"distributed.comm.timeouts.connect": seconds}):
            patch.setattr(_core, "Engine", None)  # nothing may be computed in this process
            return main(words.split())

    return run


def test_a_run_through_the_file_listens_nowhere_and_the_cluster_only_on_loopback(
    cluster, evaluate, small_model, monkeypatch
):
    def watching(*given):
        during.extend(listening(psutil.Process()))
        compute(*given)

    (folder, shell), compute = cluster, batch_command._compute
    before, during = listening(psutil.Process()), []
    monkeypatch.setattr(batch_command, "_compute", watching)
    assert evaluate(f"--scheduler {folder}/scheduler.json {tls(folder)}") == 0
    for frame, result in zip(
        ase.io.read("out.xyz", ":"), freshet.evaluate(numbered(3), small_model, **EXACT), strict=True
    ):
        assert_same_frame(frame, result.atoms)
    assert during == before
    assert set(listening(*shell.children(recursive=True))) == {"127.0.0.1"}
    assert (folder / "dask.key").stat().st_mode & 0o077 == 0


def test_an_address_works_with_the_certificates_in_dasks_configuration(cluster, evaluate):
    folder, _ = cluster
    assert evaluate(f"--scheduler {folder}/scheduler.json {tls(folder)}") == 0
    address = json.loads((folder / "scheduler.json").read_text())["address"]
    assert address.startswith("tls://127.0.0.1:")
    files = {"ca-file": "dask.crt", "client.cert": "dask.crt", "client.key": "dask.key"}
    with dask.config.set({f"distributed.comm.tls.{key}": str(folder / name) for key, name in files.items()}):
        assert evaluate(f"--scheduler {address}") == 0


def test_a_client_without_the_certificate_is_turned_away(cluster, evaluate, capsys):
    folder, _ = cluster
    scheduler = f"--scheduler {folder}/scheduler.json"
    assert evaluate(scheduler) == 1
    assert "uses TLS. Add --tls-ca-file" in capsys.readouterr().err
    subprocess.run(["bash", "-c", CERTIFICATE], check=True, capture_output=True)
    for options in (tls("."), tls(".", authority=folder)):
        assert evaluate(f"{scheduler} {options}", seconds=1) == 1
        assert "the certificates that it was started with" in capsys.readouterr().err
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize("content", [None, "", "[]", '{"address": null}', '{"address": ""}'])
def test_a_scheduler_file_with_no_address_starts_no_cluster(evaluate, capsys, monkeypatch, content):
    monkeypatch.setattr(distributed, "Client", None)
    if content is not None:
        Path("scheduler.json").write_text(content)
    assert evaluate("--scheduler scheduler.json", seconds=0) == 1
    assert ("does not exist" if content is None else "holds no address") in capsys.readouterr().err
