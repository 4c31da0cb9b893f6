"""The caches of conversions, downloads and kernels under real faults, each met in a process of its own."""

import ctypes
import hashlib
import io
import multiprocessing
import os
import resource
import signal
import socket
import sys
import warnings
from pathlib import Path

import ase
import pytest
from backends import load
from lengths import length
from tiny_models import tiny_graph

import freshet
import freshet.importers
from freshet import ModelError, _core
from freshet.cli import main
from freshet.core.devices import nvrtc_libraries
from freshet.graph.model_file import serialise
from freshet.models import named_models
from freshet.models.loading import load_model
from freshet.models.named_models.catalogue import MIT, NamedModel
from freshet.models.named_models.errors import DownloadError

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks, and mounts as Linux does"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]

PUBLISHED = b"upstream's weights" * 1000
CONVERTED = serialise(tiny_graph())
CANNOT_MOUNT = 77


class Publisher:
    file_name, origin, manual_steps = "toy.pth", "its publisher", "fetch it"

    def upstream_copies(self):
        return ()

    def download(self, partial):
        if os.environ.get("OFFLINE"):
            raise DownloadError("there is no network.")
        return {self: PUBLISHED}


def convert():
    assert load_model("upstream.model").content == CONVERTED


def download():
    assert named_models.fetch("toy").read_bytes() == PUBLISHED


def compile_kernels():
    folder = str(freshet.cache.cache_folder("kernels"))
    assert _core.compile_kernels(load(tiny_graph()), 90, nvrtc=nvrtc_libraries(), kernel_cache=folder) > 10_000


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home, a published model called "toy", and an importer for its file."""
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("FRESHET_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    Path("upstream.model").write_bytes(PUBLISHED)
    toy = NamedModel("toy", "toys", MIT, Publisher(), hashlib.sha256(PUBLISHED).hexdigest())
    monkeypatch.setitem(named_models.MODELS, "toy", toy)
    monkeypatch.setattr(freshet.importers, "import_model", lambda *_: tiny_graph())
    return tmp_path / "home"


needs_nvrtc = pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
each_cache = pytest.mark.parametrize("use", [convert, download, pytest.param(compile_kernels, marks=needs_nvrtc)])


def exit_codes(action, processes=1):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(processes)
    children = [context.Process(target=lambda: (start.wait(), action())) for _ in range(processes)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return {child.exitcode for child in children}


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]


def assert_whole(use, entries):
    """A model's kernels are several programs, each with an entry."""
    assert len(entries) > 1 if use is compile_kernels else len(entries) == 1
    assert ".partial" not in {entry.suffix for entry in entries}


def assert_serve(use, entries):
    """An entry that was not sound would be replaced."""
    assert_whole(use, entries)
    before = [(entry.stat().st_ino, entry.stat().st_mtime_ns) for entry in entries]
    use()
    assert [(entry.stat().st_ino, entry.stat().st_mtime_ns) for entry in entries] == before


def on_mount(folder, read_only, action):
    """Runs the action with a file system of one page over the folder, which not even root can get round."""
    libc, owner = ctypes.CDLL(None), (os.getuid(), os.getgid())

    def mounted():
        new_user_and_mounts = 0x10000000 | 0x20000
        try:
            if libc.unshare(new_user_and_mounts):
                raise PermissionError
            for name, text in (("setgroups", "deny"), ("uid_map", f"0 {owner[0]} 1"), ("gid_map", f"0 {owner[1]} 1")):
                Path("/proc/self", name).write_text(text)
            if libc.mount(b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(read_only), b"size=4k"):
                raise PermissionError
        except OSError:
            sys.exit(CANNOT_MOUNT)
        with pytest.raises(OSError, match="Read-only" if read_only else "No space"):
            (folder / "probe").write_bytes(bytes(1 << 17))
        if not read_only:
            os.truncate(folder / "probe", 1)  # which still takes the page
        action()

    codes = exit_codes(mounted)
    if codes == {CANNOT_MOUNT}:
        pytest.skip("needs user namespaces")
    assert codes == {0}


def assert_does_without_the_cache(use):
    if use is download:  # a file must be somewhere
        with pytest.raises(ModelError, match=r"Can't store toy.*FRESHET_CACHE"):
            use()
        return
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        use()
    assert ["FRESHET_CACHE" in str(warning.message) for warning in said] == [True] * (use is convert)


@each_cache
def test_sixteen_processes_start_at_once(use, home):
    assert exit_codes(use, length(2, 16) if use is compile_kernels else 16) == {0}
    assert_serve(use, files(home))


@each_cache
def test_a_kill_in_mid_write_and_then_a_corrupt_entry(use, home):
    def killed_after_a_kilobyte():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for stream in (1, 2):  # pytest keeps these in files
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.stdout = sys.stderr = io.StringIO()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        use()

    assert exit_codes(killed_after_a_kilobyte) == {-signal.SIGXFSZ}
    halves = files(home)  # one for each thread that was writing
    assert {half.suffix for half in halves} == {".partial"}
    assert max(half.stat().st_size for half in halves) == 1000
    use()
    entries = sorted(set(files(home)) - set(halves))
    assert_serve(use, entries)
    entry = entries[0]
    sound = entry.read_bytes()
    entry.write_bytes(sound[:-200] + bytes(byte ^ 1 for byte in sound[-200:]))
    use()
    assert entry.read_bytes() == sound


@each_cache
def test_a_full_disk(use, home):
    def action():
        assert_does_without_the_cache(use)
        assert files(home) == [home / "probe"]

    on_mount(home, False, action)


@each_cache
def test_a_read_only_home_until_freshet_cache_moves_the_cache(use, home, tmp_path):
    def action():
        assert_does_without_the_cache(use)
        os.environ["FRESHET_CACHE"] = str(tmp_path / "scratch é")
        use()

    on_mount(home, True, action)
    assert_whole(use, files(tmp_path / "scratch é"))


@pytest.mark.parametrize("model", ["toy", "upstream.model", "toy.freshet"])
def test_one_conversion_serves_nodes_with_no_network(model, home, monkeypatch):
    assert main(["convert", "toy", "-o", "toy.freshet"]) == 0
    before = {path: path.stat().st_mtime_ns for path in files(home)}
    monkeypatch.setenv("OFFLINE", "1")
    monkeypatch.delattr(freshet.importers, "import_model")
    monkeypatch.delattr(socket, "socket")
    ase.Atoms("O2", [(0, 0, 0), (0, 0, 1.2)]).write("in.xyz")
    assert main(["md", "in.xyz", "--model", model, "--steps", "1", "--device", "cpu"]) == 0
    assert main(["relax", "in.xyz", "--model", model, "--steps", "1", "--device", "cpu", "-o", "out.xyz"]) == 0
    assert {path: path.stat().st_mtime_ns for path in files(home)} == before
