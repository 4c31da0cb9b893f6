"""How `freshet lammps-plugin --build` reads the folders that LAMMPS comes in."""

import pytest

from freshet.cli import main
from freshet.lammps.headers import Headers, HeadersError, find_headers

SOURCE_TREE = {"src/pair.h": "", "src/version.h": '#define LAMMPS_VERSION "2 Aug 2023"\n'}
INSTALLATION = {"include/lammps/pair.h": "", "lib/pkgconfig/liblammps.pc": "Version: 20230802\n"}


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


@pytest.mark.parametrize(
    ("binary", "files", "folder"),
    [
        ("src/lmp_mpi", SOURCE_TREE, "src"),
        ("build/liblammps.so.0", SOURCE_TREE, "src"),
        ("lib/x86_64-linux-gnu/liblammps.so.0", INSTALLATION, "include/lammps"),
        ("bin/lmp", INSTALLATION, "include/lammps"),
    ],
)
def test_headers_are_found_from_the_program_or_library(tmp_path, binary, files, folder):
    root = write(tmp_path / "lammps", {binary: "", **files})
    (tmp_path / "link").symlink_to(root / binary)
    assert find_headers(tmp_path / "link", "bigbig") == Headers(root / folder, 20230802, ("LAMMPS_BIGBIG",))


def test_a_cmake_build_elsewhere_leads_to_its_source(tmp_path):
    source = write(tmp_path / "my source", SOURCE_TREE)
    files = {
        "lmp": "",
        "CMakeCache.txt": f"// A comment\nlammps_SOURCE_DIR:STATIC={source}/cmake\n",
        "liblammps_mpi.pc": "Cflags: -DLAMMPS_BIGBIG\n",
    }
    build = write(tmp_path / "scratch" / "build", files)
    assert find_headers(build / "lmp") == find_headers(build) == Headers(source / "src", 20230802, ("LAMMPS_BIGBIG",))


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
