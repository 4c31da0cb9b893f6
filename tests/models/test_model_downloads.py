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
import ssl
import subprocess
import sys
import threading
import time
import zipfile
from base64 import b64encode
from pathlib import Path

import pytest
from calculator_helpers import environment_with
from fake_archives import archive_of, pickled
from folders import SUPPORT
from upstream import environments

from freshet import ModelError
from freshet.cli import main
from freshet.models import named_models
from freshet.models.named_models import cache_path, catalogue, fetch, find, local_copy, web_download
from freshet.models.named_models.architecture import Architecture
from freshet.models.named_models.catalogue import ASL, MIT, NamedModel
from freshet.models.named_models.sources import MaceRelease, NequipNet, SevenNetRelease

RECORDER = SUPPORT / "upstream" / "record_downloads.py"
NEQUIP_ID = "mir-group/NequIP-OAM-M:0.1"
NEQUIP_QUESTION = "/api/models/download/group%2FToy%3A0.1"


def checkpoint(weights, layers=5, heads=("mpa", "omat24")):
    """As much of SevenNet's as a download is checked by."""
    settings = {"_type_map": {}, "num_convolution_layer": layers, "lmax": 3}
    settings |= {"use_modality": bool(heads), "_modal_map": dict.fromkeys(heads)}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        saved = {"config": settings, "model_state_dict": {}, "weights": weights}
        file.writestr(zipfile.ZipInfo("saved/data.pkl"), pickled(saved))
    return content.getvalue()


CONTENT = checkpoint("published" * 100_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()
UNPINNED = checkpoint("Published" * 100_000)
FILES = {"pinned": CONTENT, "unpinned": UNPINNED, "listed": CONTENT}


class Publisher(http.server.ThreadingHTTPServer):
    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), PublisherHandler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = self.storage = f"https://127.0.0.1:{self.server_port}"
        answer = {"artifact": {"downloadUrl": f"{self.url}/release/toy-1.model"}}
        self.files = {"/storage/toy-1.model": CONTENT, "/storage/toy-2.pth": UNPINNED}
        self.files[NEQUIP_QUESTION] = json.dumps(answer).encode()
        self.requests = []
        self.starts = []  # of each part of a model that is sent
        self.failures = []  # statuses to answer with first
        self.states_length = self.takes_ranges = True
        self.goes_on = lambda: True  # asked halfway through a model


class PublisherHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.failures:
            self.send_error(self.server.failures.pop())
        elif self.path.startswith("/release/"):  # as GitHub does
            self.send_response(302)
            self.send_header("Location", self.server.storage + self.path.replace("/release/", "/storage/"))
            self.end_headers()
        elif content := self.server.files.get(self.path):
            self.send_content(content, self.path.startswith("/storage/"))
        else:
            self.send_error(404)

    def send_content(self, content, is_model):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * self.server.takes_ranges
        if start >= len(content):
            return self.send_error(416)
        self.server.starts += [start] * is_model
        content = content[start:]
        self.send_response(206 if start else 200)
        if self.server.states_length:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(content[: len(content) // 2])
            if not is_model or self.server.goes_on():
                self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass


class ProxyHandler(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_error(403)

    def log_message(self, *_):
        pass


def toy_models(url):
    release = f"{url}/release/toy-1.model"
    models = [
        NamedModel("pinned", "toys", MIT, MaceRelease(release), SHA256),
        NamedModel("academic", "toys", ASL, MaceRelease(release), SHA256),
        NamedModel(
            "unpinned", "toys", MIT, SevenNetRelease(f"{url}/release/toy-2.pth", "Toy"), None, Architecture(5, 3, 2)
        ),
        NamedModel("listed", "toys", MIT, NequipNet(url, "group/Toy:0.1"), SHA256),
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


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    options = "-x509 -nodes -newkey rsa:2048 -subj /CN=publisher -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture
def publisher(home, certificate, monkeypatch):
    """Freshet knows only this server's models."""
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(web_download, "_RETRY", web_download._RETRY.new(backoff_factor=0))
    with Publisher(certificate) as server:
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
        assert fetch(name).read_bytes() == FILES[name]
    assert publisher.starts == [0]
    printed = capfd.readouterr()
    assert (printed.out, printed.err.count("Licence: MIT"), "warning" in printed.err) == ("", 1, False)
    fetch(name).write_bytes(FILES[name].replace(b"ublished", b"UBLISHED", 1))
    assert fetch(name).read_bytes() == FILES[name]


def test_a_named_model_loads_and_shows_its_licence(publisher, small_model, capsys):
    publisher.files["/storage/toy-1.model"] = content = small_model.read_bytes()
    named_models.MODELS["academic"] = dataclasses.replace(find("academic"), sha256=hashlib.sha256(content).hexdigest())
    assert main(["info", "ACADEMIC"]) == 0
    report = capsys.readouterr().out
    assert "4: H O Ti Sr" in report
    assert "no commercial use" in report


def test_a_non_commercial_licence_is_said_before_the_download(publisher, monkeypatch, capsys):
    said, download = [], web_download.download
    monkeypatch.setattr(web_download, "download", lambda *what: said.append(capsys.readouterr().err) or download(*what))
    fetch("academic")
    assert all(words in said[0] for words in ["freshet: warning: academic", "no commercial use", "gabor1/ASL"])


def test_a_file_with_another_hash_is_discarded(publisher):
    publisher.files["/storage/toy-1.model"] = other = checkpoint("retrained")
    with pytest.raises(ModelError, match=rf"(?s){hashlib.sha256(other).hexdigest()}.*{SHA256}.*pass its path"):
        fetch("pinned")
    assert not cached_files()


def test_an_error_page_is_not_kept_for_a_model_with_no_hash(publisher):
    publisher.files["/storage/toy-2.pth"] = b"<html>Please log in</html>"
    with pytest.raises(ModelError, match="error page"):
        fetch("unpinned")
    assert not cached_files()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (checkpoint("", layers=8), "has 8 layers, l up to 3 and 2 heads, but unpinned has 5 layers"),
        (checkpoint("", heads=()), "and 1 head, but unpinned has .* 2 heads"),
        (CONTENT, "is that of pinned"),
        (archive_of({"notes": ""}), "something else"),
    ],
    ids=["layers", "heads", "another name's", "no checkpoint"],
)
def test_another_model_never_runs_under_a_name_with_no_hash(publisher, home, content, message):
    put(home / ".cache/sevennet/Toy/toy-2.pth", content)
    put(cache_path(find("unpinned")), content)
    publisher.files["/storage/toy-2.pth"] = content
    with pytest.raises(ModelError, match=message):
        fetch("unpinned")


def test_a_copy_from_before_the_hash_was_pinned_is_used(publisher):
    earlier = put(cache_path(find("pinned")).with_name("toy-1.model"), CONTENT)
    assert (fetch("pinned"), publisher.requests) == (earlier, [])


@pytest.mark.parametrize("name", FILES)
def test_a_connection_that_keeps_closing_is_resumed(publisher, name):
    publisher.goes_on = lambda: len(publisher.starts) > 6
    assert fetch(name).read_bytes() == FILES[name]
    assert publisher.starts == sorted(set(publisher.starts))
    assert (len(publisher.starts), len(cached_files())) == (7, 1)


def test_a_server_that_ignores_ranges_is_asked_a_few_times(publisher):
    publisher.takes_ranges, publisher.goes_on = False, lambda: False
    with pytest.raises(ModelError, match=r"IncompleteRead.*try again"):
        fetch("pinned")
    assert (publisher.starts, local_copy(find("pinned"))) == ([0] * 5, None)
    publisher.goes_on = lambda: True
    assert fetch("pinned").read_bytes() == CONTENT


@pytest.mark.parametrize("name", ["pinned", "unpinned"])
def test_half_a_file_of_unstated_length_is_discarded(publisher, name):
    publisher.states_length, publisher.goes_on = False, lambda: False
    with pytest.raises(ModelError, match="discarded"):
        fetch(name)
    assert not cached_files()


def test_a_busy_server_is_asked_again(publisher):
    publisher.failures = [503, 429, 502]
    assert fetch("pinned").read_bytes() == CONTENT
    publisher.failures = [503] * 9
    with pytest.raises(ModelError, match="503"):
        fetch("unpinned")


def test_a_killed_download_goes_on_the_next_time(publisher):
    killed, path = threading.Event(), cache_path(find("unpinned"))
    publisher.goes_on = lambda: killed.wait(60)
    code = f"from test_model_downloads import *; named_models.MODELS = toy_models({publisher.url!r}); fetch('unpinned')"
    with subprocess.Popen([sys.executable, "-c", code], env=environment_with(), cwd=Path(__file__).parent) as process:
        while process.poll() is None and not any(file.stat().st_size for file in path.parent.glob(".*.partial")):
            time.sleep(0.02)
        process.kill()
    killed.set()
    assert not path.exists()
    assert fetch("unpinned").read_bytes() == UNPINNED
    assert (publisher.starts[-1] > 0, cached_files()) == (True, [path.name])


@pytest.mark.parametrize("left", [b"<html>", CONTENT, CONTENT + b"!"], ids=["other", "whole", "too long"])
def test_whatever_an_earlier_download_left(publisher, left):
    path = cache_path(find("pinned"))
    put(path.with_name(f".{path.name}.partial"), left)
    assert (fetch("pinned").read_bytes(), cached_files()) == (CONTENT, [path.name])


def test_plain_http_is_refused_wherever_it_turns_up(publisher, monkeypatch):
    plain = publisher.storage = publisher.url.replace("https", "http")
    publisher.files[NEQUIP_QUESTION] = json.dumps({"artifact": {"downloadUrl": f"{plain}/storage/x"}}).encode()
    for url, name in [(publisher.url, "pinned"), (publisher.url, "listed"), (plain, "pinned")]:
        monkeypatch.setattr(named_models, "MODELS", toy_models(url))
        with pytest.raises(ModelError, match=f"{plain}/.* is not an https address"):
            fetch(name)
    assert (publisher.requests, cached_files()) == (["/release/toy-1.model", NEQUIP_QUESTION], [])


def test_an_unknown_certificate_is_refused(publisher, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ModelError, match="Set SSL_CERT_FILE"):
        fetch("pinned")


def test_the_proxy_settings_are_followed(publisher, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.asked = []
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://me:p%40ss@127.0.0.1:{proxy.server_port}")
        with pytest.raises(ModelError, match=r"403.*https_proxy"):
            fetch("pinned")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert fetch("pinned").read_bytes() == CONTENT
        proxy.shutdown()
    assert set(proxy.asked) == {(publisher.url.removeprefix("https://"), "Basic " + b64encode(b"me:p@ss").decode())}


def test_a_missing_file_and_a_missing_network_say_what_to_do(publisher, monkeypatch):
    publisher.files.clear()
    with pytest.raises(ModelError, match=r"(?s)404.*download http.*toy-1\.model on a machine with access"):
        fetch("pinned")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(named_models, "MODELS", toy_models(f"https://127.0.0.1:{deaf.getsockname()[1]}"))
        with pytest.raises(ModelError, match=r"(?s)Check the network.*on a machine with access"):
            fetch("listed")


@pytest.mark.parametrize("answer", [b"<html>", b'{"artifact": null}', b'{"artifact": {"downloadUrl": "toy.zip"}}'])
def test_an_answer_with_no_address(publisher, answer):
    publisher.files[NEQUIP_QUESTION] = answer
    with pytest.raises(ModelError, match="gave no web address"):
        fetch("listed")


@pytest.mark.parametrize(
    ("name", "place"), [("pinned", ".cache/mace/toy1model"), ("unpinned", ".cache/sevennet/Toy/toy-2.pth")]
)
def test_upstreams_copy_is_used_if_sound_and_never_changed(publisher, home, name, place):
    theirs = put(home / place, FILES[name])
    assert (fetch(name), publisher.requests) == (theirs, [])
    theirs.write_bytes(CONTENT[:-50])
    assert fetch(name).read_bytes() == FILES[name]
    assert theirs.read_bytes() == CONTENT[:-50]


def test_maces_cache_follows_xdg(publisher, home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "scratch"))
    theirs = put(home / "scratch/mace/toy-1.model", CONTENT)
    assert fetch("pinned") == theirs


def test_the_list_has_every_name_with_its_licence(home, capsys):
    put(home / ".cache/sevennet/SevenNet_omat/checkpoint_sevennet_omat.pth", checkpoint("", heads=()))
    assert main(["models"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    for name, model in catalogue.MODELS.items():
        assert rows[name].split()[1].rstrip(",") == model.licence.name
        assert ("non-commercial" in rows[name]) == (model.licence in (ASL, catalogue.CC_BY_NC))
    assert (" yes " in rows["7net-omat"], " yes " in rows["7net-omni"]) == (True, False)
    assert main(["models", "medium-mpa-0"]) == 0
    assert "mace_mpa_0/mace-mpa-0-medium.model" in capsys.readouterr().out
    assert main(["models", "mace"]) == 1


def test_no_two_models_share_a_file_or_a_hash():
    models = catalogue.MODELS.values()
    hashes = [bytes.fromhex(model.sha256) for model in models if model.sha256]
    assert (len(set(hashes)), set(map(len, hashes))) == (len(hashes), {32})
    assert len(set(map(cache_path, models))) == len(models)
    assert all(model.sha256 or model.architecture or model.licence is catalogue.FAIR for model in models)
    assert all(model.source.origin.startswith(("https://", "the wheel")) for model in models)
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
@pytest.mark.skipif(sys.version_info < (3, 11), reason="the pinned JAX needs Python 3.11")
def test_nequixs_names_addresses_and_cache_paths_are_upstreams(home):
    def generate(folder):
        environments.run("nequix", RECORDER, "nequix", folder)

    theirs = downloads_in(environments.cached("nequix-downloads", "nequix", [RECORDER], generate))
    assert set(theirs) == {name for name in catalogue.MODELS if name.startswith("nequix")}
    for name, (url, path) in theirs.items():
        assert find(name).source.origin == url.replace("no-cotrain", "nocotrain")  # upstream misspells that file
        assert list(find(name).source.upstream_copies()) == [home / path]


@pytest.mark.upstream
def test_nequips_question_and_cache_are_upstreams(upstream_homes, home, monkeypatch):
    name, asked = f"nequip.net:{NEQUIP_ID}", []
    question, path = downloads_in(upstream_homes["sevenn"])[name]
    monkeypatch.setattr(web_download, "read", lambda url: asked.append(url) or b"")
    with pytest.raises(ModelError):
        fetch(name)
    assert asked == [question.replace("net//", "net/")]

    recorded = hashlib.sha256((upstream_homes["sevenn"] / path).read_bytes()).hexdigest()
    monkeypatch.setitem(catalogue.MODELS, "nequip-oam-m", dataclasses.replace(find(name), sha256=recorded))
    shutil.copytree(upstream_homes["sevenn"] / ".nequip", home / ".nequip")
    put(home / ".nequip/model_cache/broken.metadata.json", b"{")
    assert (fetch(name), local_copy(find("nequip-mp-l"))) == (home / path, None)
    (home / path).write_bytes(checkpoint("not what nequip recorded"))
    assert local_copy(find(name)) is None
