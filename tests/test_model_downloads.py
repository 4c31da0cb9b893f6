"""Models by name from a web address, which each test serves itself, and from upstream's caches."""

import contextlib
import dataclasses
import hashlib
import http.server
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest
from upstream import environments

from freshet import ModelError, named_models
from freshet.cli import main
from freshet.named_models import cache_path, catalogue, fetch, find, local_copy, sources
from freshet.named_models.catalogue import ASL, MIT, NamedModel
from freshet.named_models.sources import MaceRelease, NequipNet, SevenNetRelease

RECORDER = Path(__file__).parent / "upstream" / "record_downloads.py"
NEQUIP_ID = "mir-group/NequIP-OAM-M:0.1"
NEQUIP_QUESTION = "/api/models/download/group%2FToy%3A0.1"


def archive(weights):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        file.writestr(zipfile.ZipInfo("weights"), weights)
    return content.getvalue()


CONTENT = archive(b"published" * 100_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Publisher(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), PublisherHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        answer = {"artifact": {"downloadUrl": f"{self.url}/release/toy-1.model"}}
        self.files = {"/storage/toy-1.model": CONTENT, NEQUIP_QUESTION: json.dumps(answer).encode()}
        self.requests = []
        self.states_length = True
        self.goes_on = lambda: True  # asked halfway through a file


class PublisherHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.startswith("/release/"):  # as GitHub does
            self.send_response(302)
            self.send_header("Location", self.path.replace("/release/", "/storage/"))
            self.end_headers()
        elif content := self.server.files.get(self.path):
            self.send_response(200)
            if self.server.states_length:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(content[: len(content) // 2])
                if self.server.goes_on():
                    self.wfile.write(content[len(content) // 2 :])
        else:
            self.send_error(404)

    def log_message(self, *_):
        pass


def toy_models(url):
    release = f"{url}/release/toy-1.model"
    models = [
        NamedModel("pinned", "toys", MIT, MaceRelease(release), SHA256),
        NamedModel("academic", "toys", ASL, MaceRelease(release), SHA256),
        NamedModel("unpinned", "toys", MIT, SevenNetRelease(release, "Toy")),
        NamedModel("listed", "toys", MIT, NequipNet(url, "group/Toy:0.1")),
    ]
    return {model.name: model for model in models}


@pytest.fixture
def home(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name in ("XDG_CACHE_HOME", "NEQUIP_CACHE_DIR") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "cache é"))
    return tmp_path


@pytest.fixture
def publisher(home, monkeypatch):
    """Freshet knows only this server's models."""
    with Publisher() as server:
        monkeypatch.setattr(named_models, "MODELS", toy_models(server.url))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def cached_files():
    return [path.name for path in cache_path(find("pinned")).parent.iterdir() if path.name != ".lock"]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", ["pinned", "unpinned", "listed"])
def test_a_model_is_downloaded_once_and_again_if_damaged(publisher, capfd, name):
    for _ in range(2):
        assert fetch(name).read_bytes() == CONTENT
    assert publisher.requests.count("/storage/toy-1.model") == 1
    printed = capfd.readouterr()
    assert (printed.out, printed.err.count("Licence: MIT"), "warning" in printed.err) == ("", 1, False)
    fetch(name).write_bytes(CONTENT.replace(b"published", b"Published", 1))
    assert fetch(name).read_bytes() == CONTENT


def test_a_named_model_loads_and_shows_its_licence(publisher, small_model, capsys):
    publisher.files["/storage/toy-1.model"] = content = small_model.read_bytes()
    named_models.MODELS["academic"] = dataclasses.replace(find("academic"), sha256=hashlib.sha256(content).hexdigest())
    assert main(["info", "ACADEMIC"]) == 0
    report = capsys.readouterr().out
    assert "4: H O Ti Sr" in report
    assert "no commercial use" in report


def test_a_non_commercial_licence_is_said_before_the_download(publisher, monkeypatch, capsys):
    said, download = [], sources.download
    monkeypatch.setattr(sources, "download", lambda url: said.append(capsys.readouterr().err) or download(url))
    fetch("academic")
    assert all(words in said[0] for words in ["freshet: warning: academic", "no commercial use", "gabor1/ASL"])


def test_a_file_with_another_hash_is_discarded(publisher):
    publisher.files["/storage/toy-1.model"] = other = archive(b"retrained")
    with pytest.raises(ModelError, match=rf"(?s){hashlib.sha256(other).hexdigest()}.*{SHA256}.*pass its path"):
        fetch("pinned")
    assert not cached_files()


def test_an_error_page_is_not_kept_for_a_model_with_no_hash(publisher):
    publisher.files["/storage/toy-1.model"] = b"<html>Please log in</html>"
    with pytest.raises(ModelError, match="error page"):
        fetch("unpinned")
    assert not cached_files()


@pytest.mark.parametrize("name", ["pinned", "unpinned"])
@pytest.mark.parametrize("states_length", [True, False])
def test_a_connection_that_closes_early_leaves_nothing(publisher, name, states_length):
    publisher.states_length, publisher.goes_on = states_length, lambda: False
    with pytest.raises(ModelError, match="closed after 450," if states_length else "discarded"):
        fetch(name)
    assert not cached_files()
    publisher.goes_on = lambda: True
    assert fetch(name).read_bytes() == CONTENT


def test_a_killed_download_leaves_nothing(publisher):
    halfway, killed = threading.Event(), threading.Event()
    publisher.goes_on = lambda: halfway.set() or killed.wait(60)
    code = f"from test_model_downloads import *; named_models.MODELS = toy_models({publisher.url!r}); fetch('unpinned')"
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent) as process:
        assert halfway.wait(60)
        process.kill()
    killed.set()
    assert not cached_files()
    assert fetch("unpinned").read_bytes() == CONTENT


def test_a_missing_file_and_a_missing_network_say_what_to_do(publisher, monkeypatch):
    publisher.files.clear()
    with pytest.raises(ModelError, match=r"(?s)404.*download http.*toy-1\.model on a machine with access"):
        fetch("pinned")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(named_models, "MODELS", toy_models(f"http://127.0.0.1:{deaf.getsockname()[1]}"))
        with pytest.raises(ModelError, match=r"(?s)Check the network.*on a machine with access"):
            fetch("listed")


@pytest.mark.parametrize("answer", [b"<html>", b'{"artifact": null}', b'{"artifact": {"downloadUrl": "toy.zip"}}'])
def test_an_answer_with_no_address(publisher, answer):
    publisher.files[NEQUIP_QUESTION] = answer
    with pytest.raises(ModelError, match="gave no web address"):
        fetch("listed")


@pytest.mark.parametrize(
    ("name", "place"), [("pinned", ".cache/mace/toy1model"), ("unpinned", ".cache/sevennet/Toy/toy-1.model")]
)
def test_upstreams_copy_is_used_if_sound_and_never_changed(publisher, home, name, place):
    theirs = put(home / place, CONTENT)
    assert (fetch(name), publisher.requests) == (theirs, [])
    theirs.write_bytes(CONTENT[:-50])
    assert fetch(name).read_bytes() == CONTENT
    assert theirs.read_bytes() == CONTENT[:-50]


def test_maces_cache_follows_xdg(publisher, home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "scratch"))
    theirs = put(home / "scratch/mace/toy-1.model", CONTENT)
    assert fetch("pinned") == theirs


def test_the_list_has_every_name_with_its_licence(home, capsys):
    put(home / ".cache/sevennet/SevenNet_omat/checkpoint_sevennet_omat.pth", CONTENT)
    assert main(["models"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    for name, model in catalogue.MODELS.items():
        assert rows[name].split()[1].rstrip(",") == model.licence.name
        assert ("non-commercial" in rows[name]) == (model.licence is ASL)
    assert (" yes " in rows["7net-omat"], " yes " in rows["7net-omni"]) == (True, False)
    assert main(["models", "medium-mpa-0"]) == 0
    assert "mace_mpa_0/mace-mpa-0-medium.model" in capsys.readouterr().out
    assert main(["models", "mace"]) == 1


def test_no_two_models_share_a_file_or_a_hash():
    models = catalogue.MODELS.values()
    hashes = [bytes.fromhex(model.sha256) for model in models if model.sha256]
    assert (len(set(hashes)), set(map(len, hashes))) == (len(hashes), {32})
    assert len(set(map(cache_path, models))) == len(models)
    assert set(catalogue.ALIASES.values()) <= set(catalogue.MODELS)


@pytest.fixture(scope="module")
def upstream_homes():
    """For each environment, a home folder in which upstream has pretended to download its models."""

    def recorded(family, *arguments):
        def generate(folder):
            put(folder / "package", CONTENT)
            environments.run(family, RECORDER, family, folder, *arguments)

        return environments.cached(f"{family}-downloads", family, [RECORDER], generate)

    return {"mace": recorded("mace"), "sevenn": recorded("sevenn", NEQUIP_ID)}


def downloads_in(folder):
    return json.loads((folder / "downloads.json").read_text())


@pytest.mark.upstream
def test_addresses_spellings_and_cache_paths_are_upstreams(upstream_homes, home):
    theirs = downloads_in(upstream_homes["mace"]) | downloads_in(upstream_homes["sevenn"])
    by_address = {url: (name, path) for name, (url, path) in theirs.items()}
    for model in catalogue.MODELS.values():
        if isinstance(model.source, MaceRelease | SevenNetRelease):
            name, path = by_address[model.source.origin]
            assert home / path in model.source.upstream_copies()
            is_ambiguous = name.split()[-1] in ("small", "medium", "large", "omol")
            assert find(name) is (None if is_ambiguous else model)


@pytest.mark.upstream
def test_nequips_question_and_cache_are_upstreams(upstream_homes, home, monkeypatch):
    name, asked = f"nequip.net:{NEQUIP_ID}", []
    question, path = downloads_in(upstream_homes["sevenn"])[name]
    monkeypatch.setattr(sources, "download", lambda url: asked.append(url) or b"")
    with pytest.raises(ModelError):
        fetch(name)
    assert asked == [question.replace("net//", "net/")]

    shutil.copytree(upstream_homes["sevenn"] / ".nequip", home / ".nequip")
    put(home / ".nequip/model_cache/broken.metadata.json", b"{")
    assert (fetch(name), local_copy(find("nequip-mp-l"))) == (home / path, None)
    (home / path).write_bytes(archive(b"not what nequip recorded"))
    assert local_copy(find(name)) is None
