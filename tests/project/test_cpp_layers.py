"""A folder of `cpp` includes only from those below it. import-linter does the same for Python; see pyproject.toml."""

import re

import pytest
from folders import ROOT

CPP = ROOT / "cpp"
# From the top down. Folders on one line don't include each other.
LAYERS = [
    ["api"],
    ["simulation", "training"],
    ["engine"],
    ["halo"],
    ["backends/reference", "backends/cpu", "backends/gpu/runtime"],
    ["backends/gpu/codegen"],
    ["backends/gpu/kernels", "backends"],
    ["plan", "long_range"],
    ["neighbours"],
    ["model"],
    ["support", "math"],
    ["include"],
]
HEIGHT = {folder: -depth for depth, folders in enumerate(LAYERS) for folder in folders}
# These see the core as its users do.
CLIENTS = [CPP / "binding", ROOT / "lammps_plugin"]


def includes(path):
    return re.findall(r'^\s*#include "(.*)"', path.read_text(), re.MULTILINE)


def folder_of(name):
    """The layer of a path below `cpp`. A bare name is a public header."""
    return max((folder for folder in HEIGHT if name.startswith(f"{folder}/")), key=len, default="include")


def core_files():
    files = sorted(CPP.rglob("*.[ch]*"))
    return [path for path in files if path.parent not in CLIENTS and CPP / "third_party" not in path.parents]


def test_every_file_is_in_a_layer():
    assert [path for path in core_files() if folder_of(str(path.relative_to(CPP))) == "include"] == sorted(
        (CPP / "include").iterdir()
    )


def test_includes_lead_only_down():
    upwards = []
    for path in core_files():
        own = folder_of(str(path.relative_to(CPP)))
        for name in includes(path):
            if folder_of(name) != own and HEIGHT[folder_of(name)] >= HEIGHT[own]:
                upwards.append(f"{path.relative_to(CPP)} includes {name}")
    assert upwards == []


def test_kernels_include_only_what_nvrtc_is_given():
    for path in [*CPP.glob("math/*"), *CPP.glob("backends/gpu/kernels/**/*.hpp")]:
        assert {folder_of(name) for name in includes(path)} <= {"math", "backends/gpu/kernels"}, path


@pytest.mark.parametrize("client", CLIENTS, ids=lambda path: path.name)
def test_clients_use_only_the_public_headers(client):
    names = {name for path in client.glob("*.[ch]pp") for name in includes(path)}
    assert "freshet.h" in names
    assert [name for name in names if "/" in name and (CPP / name).exists()] == []
