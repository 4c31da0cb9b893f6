"""The pair style compiled into a static LAMMPS that has no PLUGIN package.

The long tests build the LAMMPS whose source is in FRESHET_TEST_LAMMPS_SOURCE, which takes minutes each.
"""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from decks import Deck
from launch import Lammps, freshet_command
from stress.lengths import LONG
from structures import crystal
from test_lammps_other_builds import check_results

from freshet.cli import main
from freshet.lammps import plugin_path
from freshet.lammps.headers import find_headers

JOBS = str(min(os.cpu_count(), 16))


@pytest.fixture
def source():
    if not (LONG and os.environ.get("FRESHET_TEST_LAMMPS_SOURCE")):
        pytest.skip("needs FRESHET_LONG_TESTS and FRESHET_TEST_LAMMPS_SOURCE")
    return Path(os.environ["FRESHET_TEST_LAMMPS_SOURCE"])


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def check_that_another_release_is_refused(lammps, folder, model):
    other = folder / "other"
    other.mkdir()
    shutil.copy(plugin_path().with_name("libfreshet.so"), other)
    deck = Deck(Lammps(lammps.program, lammps.mpirun, None, {"LD_PRELOAD": other / "libfreshet.so"}), folder, model)
    deck.start(crystal())
    deck.launch(1).assert_one_error("another release of Freshet")


def test_cmake(source, tmp_path, synthetic_models, lammps):
    hook = Path(freshet_command("cmake-dir"), "lammps.cmake")
    settings = {
        "CMAKE_PROJECT_lammps_INCLUDE": hook,
        "CMAKE_INSTALL_PREFIX": tmp_path / "prefix",
        "CMAKE_BUILD_TYPE": "None",
        "BUILD_MPI": "on",
        "MPI_CXX_COMPILER": lammps.mpirun.with_name("mpicxx"),
        "CMAKE_INSTALL_RPATH": lammps.mpirun.parents[1] / "lib",
        "LAMMPS_SIZES": "bigbig",
    }
    call(
        "cmake",
        "-S",
        source / "cmake",
        "-B",
        tmp_path / "build",
        *(f"-D{key}={value}" for key, value in settings.items()),
    )
    call("cmake", "--build", tmp_path / "build", "--parallel", JOBS)
    call("cmake", "--install", tmp_path / "build")
    shutil.rmtree(tmp_path / "build")
    built = Lammps(tmp_path / "prefix/bin/lmp", lammps.mpirun, None)
    check_results(built, tmp_path, synthetic_models)
    check_that_another_release_is_refused(built, tmp_path, synthetic_models["gate"])


def test_make(source, tmp_path, synthetic_models):
    src = shutil.copytree(source / "src", tmp_path / "lammps/src")
    makefile = src / "MAKE/Makefile.serial"
    makefile.write_text(makefile.read_text().replace("-g -O3", "-O0"))
    assert freshet_command("lammps-plugin", "--add-to", src.parent) == ""
    call("make", "-j", JOBS, "serial", cwd=src)
    built = Lammps(src / "lmp_serial", None, None)
    check_results(built, tmp_path, synthetic_models, ranks=1)
    check_that_another_release_is_refused(built, tmp_path, synthetic_models["gate"])


def test_adding_again_replaces_our_files_and_keeps_the_packages_settings(tmp_path):
    (tmp_path / "Makefile.package.settings.empty").touch()
    (tmp_path / "Makefile.package.settings").write_text("include ../../lib/other/Makefile.lammps")
    assert main(["lammps-plugin", "--add-to", str(tmp_path)]) == 0
    first = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert first[tmp_path / "Makefile.package.settings"].splitlines()[0].endswith(b"other/Makefile.lammps")

    for obsolete in ("freshet_source/obsolete.cpp", "freshet_obsolete.cpp"):
        (tmp_path / obsolete).touch()
    assert main(["lammps-plugin", "--add-to", str(tmp_path)]) == 0
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == first


@pytest.mark.usefixtures("lammps")
def test_the_added_files_compile_as_lammps_uses_them(tmp_path):
    headers = find_headers(Path(importlib.util.find_spec("lammps").origin).parent).folder
    (tmp_path / "Makefile.package.settings.empty").touch()
    assert main(["lammps-plugin", "--add-to", str(tmp_path)]) == 0
    (tmp_path / "styles.cpp").write_text(
        '#include "freshet_built_in.cpp"\n#include "compute_freshet_deviation.h"\nusing namespace LAMMPS_NS;\n'
        "#define PAIR_CLASS\n#define PairStyle(name, Class) Pair* pair = new Class(nullptr)\n"
        "#define COMPUTE_CLASS\n#define ComputeStyle(name, Class) Compute* compute = new Class(nullptr, 0, nullptr)\n"
        '#include "pair_freshet.h"\n#include "compute_freshet_deviation.h"\n'
    )
    includes = (".", "freshet_source", headers, plugin_path().parent / "lammps_source/stand_ins")
    call("c++", "-std=c++17", "-fsyntax-only", *(f"-I{folder}" for folder in includes), "styles.cpp", cwd=tmp_path)


def test_a_folder_without_makefiles_is_left_alone(tmp_path, capsys):
    assert main(["lammps-plugin", "--add-to", str(tmp_path)]) == 1
    assert "use CMake" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
