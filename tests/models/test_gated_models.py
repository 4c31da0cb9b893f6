"""Names on Hugging Face, against a server of our own. Its library reads its settings once for each process."""

import hashlib
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from calculator_helpers import environment_with
from fairchem_fixtures import content_of

COMMIT, TOKEN = "1" * 40, "hf_of_this_test"
ADDRESS = "/facebook/UMA/resolve/main/checkpoints/uma-s-1p1.pt"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        is_allowed = self.path == ADDRESS and self.headers.get("Authorization") == f"Bearer {TOKEN}"
        content = content_of("uma_s_1p1") if is_allowed else b""
        self.send_response(200 if is_allowed else 401)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(content).hexdigest()}
        for name, value in (headers if is_allowed else {"X-Error-Code": "GatedRepo"}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def info(hub, home, token=""):
    variables = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(home / "hugging-face"),
        "HF_HUB_CACHE": str(home / "hugging-face" / "hub"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": token,
        "FAIRCHEM_CACHE_DIR": str(home / "fairchem"),
        "no_proxy": "127.0.0.1",
    }
    command = [sys.executable, "-m", "freshet", "info", "UMA-S-1p1", "--head", "omat"]
    return subprocess.run(command, env=environment_with(**variables), capture_output=True, text=True)


def test_a_name_is_downloaded_once_with_the_users_token(hub, tmp_path):
    done = info(hub, tmp_path, TOKEN)
    assert "So2Linear" in done.stdout, done.stderr
    assert "FAIR-Chemistry" in done.stderr and TOKEN not in done.stdout + done.stderr
    hub.requests.clear()
    assert "So2Linear" in info(hub, tmp_path).stdout
    assert not hub.requests


def test_fairchems_own_copy_is_used(hub, tmp_path):
    folder = tmp_path / "fairchem" / "models--facebook--UMA"
    for name, content in {
        "refs/main": COMMIT.encode(),
        f"snapshots/{COMMIT}/checkpoints/uma-s-1p1.pt": content_of("uma_s_1p1"),
    }.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(content)
    assert "So2Linear" in info(hub, tmp_path).stdout
    assert not hub.requests


def test_a_refusal_says_how_to_get_access(hub, tmp_path):
    done = info(hub, tmp_path)
    assert done.returncode == 1
    assert "Ask for it at https://huggingface.co/facebook/UMA" in done.stderr and "HF_TOKEN" in done.stderr
