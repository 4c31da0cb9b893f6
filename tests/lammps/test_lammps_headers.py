"""How `freshet lammps-plugin --build` reads the folders that LAMMPS comes in."""

import pytest

from freshet.cli import main
from freshet.lammps.headers import Headers, HeadersError, find_headers

SOURCE_TREE = {"src/pair.h": "", "src/version.h": '#define LAMMPS_VERSION "2 Aug 2023"\n'}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


@pytest.mark.parametrize("inside", [".", "src"])
def test_a_source_tree(tmp_path, inside):
    assert find_headers(write(tmp_path, SOURCE_TREE) / inside) == Headers(tmp_path / "src", 20230802, ())


@pytest.mark.parametrize("version", ["20250204", "2025.2.4.1"])
@pytest.mark.parametrize("libraries", [".", "lib64", "lib/x86_64-linux-gnu"])
def test_an_installation_gives_its_integer_and_string_layouts(tmp_path, version, libraries):
    files = {
        "include/lammps/pair.h": "",
        f"{libraries}/pkgconfig/liblammps.pc": f"Version: {version}\nCflags: -I/somewhere -DLAMMPS_BIGBIG\n",
        f"{libraries}/liblammps.so": "_ZN9LAMMPS_NS5Error3allERKSsiS2_",
    }
    expected = Headers(tmp_path / "include/lammps", 20250204, ("LAMMPS_BIGBIG", "_GLIBCXX_USE_CXX11_ABI=0"))
    assert find_headers(write(tmp_path, files)) == expected


def test_a_version_is_never_guessed(tmp_path):
    with pytest.raises(HeadersError, match=r"version .* is unknown"):
        find_headers(write(tmp_path, {"pair.h": ""}))


@pytest.mark.parametrize(
    ("files", "compiler", "message"),
    [
        ({}, "c++", "no LAMMPS headers"),
        (SOURCE_TREE, "no-such-compiler", "Set CXX"),
        (SOURCE_TREE, "'c++", "Check its quotes"),
        (SOURCE_TREE, "false", "does not compile"),
    ],
)
def test_a_failed_build_prints_no_path_and_keeps_nothing(tmp_path, monkeypatch, capsys, files, compiler, message):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "cache"))
    assert main(["lammps-plugin", "--build", str(write(tmp_path, files))]) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out
    assert not (tmp_path / "cache").exists()
