"""Names, and models from a package index that each test serves itself. test_model_downloads.py has the others."""

import contextlib
import hashlib
import http.server
import importlib.util
import io
import os
import signal
import socket
import subprocess
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest
from calculator_helpers import environment_with

from freshet.errors import ModelError
from freshet.models import named_models
from freshet.models.named_models import cache_path, fetch, is_name, local_copy
from freshet.models.named_models.catalogue import MIT, NamedModel
from freshet.models.named_models.sources import WheelMember
from freshet.models.named_models.wheel_download import Wheel

WHEEL_NAME = "toy_potentials-1.0-py3-none-any.whl"
WEIGHTS = {"toy-a": b"first weights" * 1000, "toy-b": b"second weights"}


def toy_wheel(comment=b""):
    metadata = "Metadata-Version: 2.1\nName: toy-potentials\nVersion: 1.0\nRequires-Dist: heavy-dependency\n"
    members = {
        "toy_potentials-1.0.dist-info/METADATA": metadata,
        "toy_potentials-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **{f"toy_potentials/{name}.pth": content for name, content in WEIGHTS.items()},
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        wheel.comment = comment
        for name, member in members.items():
            wheel.writestr(zipfile.ZipInfo(name), member)
    return content.getvalue()


WHEEL = Wheel("toy-potentials", "1.0", hashlib.sha256(toy_wheel()).hexdigest())
MODELS = {
    name: NamedModel(
        name, "toys", MIT, WheelMember(WHEEL, f"toy_potentials/{name}.pth"), hashlib.sha256(content).hexdigest()
    )
    for name, content in WEIGHTS.items()
}


class Index(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), IndexHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.files = {WHEEL_NAME: toy_wheel()}
        self.requests = []
        self.halfway = threading.Event()
        self.may_finish = threading.Event()
        self.may_finish.set()

    @property
    def downloads(self):
        return sum(path.startswith("/files/") for path in self.requests)


class IndexHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        index.requests.append(self.path)
        links = "".join(f'<a href="/files/{name}">{name}</a>' for name in index.files)
        pages = {"/simple/toy-potentials/": f"<!DOCTYPE html><html><body>{links}</body></html>".encode()}
        content = (pages | {f"/files/{name}": file for name, file in index.files.items()}).get(self.path)
        if content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if self.path in pages else "application/octet-stream")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content[: len(content) // 2])
            if self.path not in pages:
                index.halfway.set()
                index.may_finish.wait(60)
            self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass


@pytest.fixture
def index(monkeypatch, tmp_path):
    """pip knows only this index, and Freshet knows only its models."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(named_models, "MODELS", MODELS)
    with Index() as server:
        settings = {"CONFIG_FILE": os.devnull, "INDEX_URL": server.url, "NO_CACHE_DIR": "1", "RETRIES": "0"}
        for name, value in settings.items():
            monkeypatch.setenv(f"PIP_{name}", value)
        monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "cache é"))
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_finish.set()
        server.shutdown()


def start_fetching():
    code = "from test_named_models import *; named_models.MODELS = MODELS; print(fetch('toy-a'))"
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env=environment_with(),
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )


def cached_files():
    return [path.name for path in cache_path(MODELS["toy-a"]).parent.iterdir() if path.name != ".lock"]


@pytest.mark.parametrize(
    "name", ["7net-0", "SevenNet-0", "7net-0_11July2024", "sevennet-0_22May2024", "7NET-L3I5", "SevenNet-MF-0"]
)
def test_upstreams_spellings_are_names(name):
    assert is_name(name)


@pytest.mark.parametrize("text", ["", "7net", "7net-0.pth", "models/7net-0", "7net-1"])
def test_other_texts_are_not(text):
    assert not is_name(text)
    with pytest.raises(ModelError, match="`freshet models`"):
        fetch(text)


@pytest.mark.parametrize(
    ("text", "similar"), [("medium", "mace-mp-0-medium.*mace-off23-medium"), ("7net-l3i6", "7net-l3i5")]
)
def test_an_ambiguous_or_mistyped_name_is_not_guessed(text, similar):
    with pytest.raises(ModelError, match=f"Similar names: {similar}"):
        fetch(text)


def test_one_download_serves_all_models_of_a_wheel(index, capfd):
    for name in ("toy-a", "toy-b", "TOY-A"):
        assert fetch(name).read_bytes() == WEIGHTS[name.lower()]
    assert index.requests == ["/simple/toy-potentials/", f"/files/{WHEEL_NAME}"]
    assert len(cached_files()) == 2
    assert importlib.util.find_spec("toy_potentials") is None
    printed = capfd.readouterr()
    assert not printed.out
    assert printed.err == "Downloading toy-a from the wheel of toy-potentials==1.0. Licence: MIT.\n"


def test_an_installed_package_spares_the_download_and_is_not_imported(index, monkeypatch, tmp_path):
    zipfile.ZipFile(io.BytesIO(toy_wheel())).extractall(tmp_path / "site")
    (tmp_path / "site" / "toy_potentials" / "__init__.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert fetch("toy-a") == tmp_path / "site" / "toy_potentials" / "toy-a.pth"
    assert not index.requests


def test_a_damaged_copy_is_replaced(index):
    fetch("toy-a").write_bytes(b"first weig")
    assert fetch("toy-a").read_bytes() == WEIGHTS["toy-a"]


def test_pips_configuration_file_is_followed(index, monkeypatch, tmp_path):
    (tmp_path / WHEEL_NAME).write_bytes(toy_wheel())
    (tmp_path / "pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {tmp_path}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert fetch("toy-a").read_bytes() == WEIGHTS["toy-a"]
    assert not index.requests


def test_constraints_on_installs_do_not_apply(index, monkeypatch, tmp_path):
    (tmp_path / "constraints.txt").write_text("toy-potentials<1\n")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "constraints.txt"))
    assert fetch("toy-a").read_bytes() == WEIGHTS["toy-a"]


def test_an_environment_without_pip_uses_uvs_index(index, monkeypatch, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bare" / "bin" / "python"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"mirror={index.url}")
    # Were uv's index missed, this would keep pip from its default one.
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {index.url}/nothing\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url}/nothing")
    assert fetch("toy-a").read_bytes() == WEIGHTS["toy-a"]


def test_a_wheel_with_another_hash_is_discarded(index):
    index.files[WHEEL_NAME] = toy_wheel(comment=b"repacked")
    with pytest.raises(ModelError, match=rf"(?s)sha256.*{WHEEL.sha256}.*pass the path of toy_potentials/toy-a\.pth"):
        fetch("toy-a")
    assert not cached_files()


def test_a_source_distribution_is_never_fetched(index):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as source:
        source.addfile(tarfile.TarInfo("toy_potentials-1.0/setup.py"))
    index.files = {"toy_potentials-1.0.tar.gz": content.getvalue()}
    with pytest.raises(ModelError, match="could not get toy-potentials"):
        fetch("toy-a")
    assert index.downloads == 0


def test_offline_says_how_to_pass_a_file_and_a_later_try_works(index, monkeypatch):
    with socket.socket() as deaf, monkeypatch.context() as offline:
        deaf.bind(("127.0.0.1", 0))
        offline.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/simple")
        with pytest.raises(ModelError, match=r"(?s)Check the network.*pip download --no-deps toy-potentials==1\.0"):
            fetch("toy-a")
    assert fetch("toy-a").read_bytes() == WEIGHTS["toy-a"]


def test_a_cache_that_cannot_be_written(index, monkeypatch, tmp_path):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "a file"))
    with pytest.raises(ModelError, match="Set FRESHET_CACHE"):
        fetch("toy-a")


def test_concurrent_processes_download_once(index):
    processes = [start_fetching() for _ in range(3)]
    printed = {process.communicate()[0].decode().strip() for process in processes}
    assert printed == {str(cache_path(MODELS["toy-a"]))}
    assert cache_path(MODELS["toy-a"]).read_bytes() == WEIGHTS["toy-a"]
    assert index.downloads == 1


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_is_started_again(index, interruption):
    index.may_finish.clear()
    with start_fetching() as process:
        assert index.halfway.wait(60)
        os.killpg(process.pid, interruption)
    index.may_finish.set()
    assert not cache_path(MODELS["toy-a"]).exists()
    assert fetch("toy-a").read_bytes() == WEIGHTS["toy-a"]


@pytest.mark.upstream
def test_the_real_sevennet_0_comes_through_the_configured_index(monkeypatch, tmp_path):
    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path))
    assert zipfile.is_zipfile(fetch("7net-0"))
    assert all(local_copy(named_models.MODELS[name]) for name in ("7net-0_22may2024", "7net-l3i5", "7net-mf-0"))
