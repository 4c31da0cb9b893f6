# Shared by the scripts here. They take their tools from the PATH: pip, cmake, ninja and a Python with pybind11.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

CORE_TESTS=(tests/core/test_{physics,streaming,determinism,neighbour_list,batch_core,dynamics_core}.py
    tests/graph/test_model_file.py tests/models/test_stored_formats.py)
# qemu takes too long over systems that fill a GPU's tiles and over ASE's own cell filter, and itself can crash when a
# fork starts threads.
UNDER_QEMU=(-k "not tiles and not step_for_step and not forked")
export OPENBLAS_NUM_THREADS=1

# Sets $work, a folder that is kept between runs.
start_in() {
    work=$PWD/build/$1
    mkdir -p "$work"
}

lammps_requirement() {
    grep -o -m 1 'lammps==[0-9.]*' pyproject.toml
}

# build_into FOLDER CMAKE_ARGUMENT...: puts the whole package there, as an installer would.
build_into() {
    local site=$1
    shift
    cmake -S . -B "$work/objects" -G Ninja -DCMAKE_BUILD_TYPE=Release -DFRESHET_WERROR=ON \
        -Dpybind11_DIR="$(python3 -m pybind11 --cmakedir)" "$@"
    cmake --build "$work/objects"
    rm -rf "$site/freshet"
    mkdir -p "$site"
    cp -r src/freshet "$site"
    find "$site/freshet" -name '*.so' -delete
    cmake --install "$work/objects" --prefix "$site" >/dev/null
}
