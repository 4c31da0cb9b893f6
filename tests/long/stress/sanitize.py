"""Builds the core with a sanitizer, and runs tests on that library in place of the installed one.

    python tests/long/stress/sanitize.py address|thread [pytest's arguments]

It needs Linux and GCC. Unless pytest is told which tests to run, it gets those that give that sanitizer most to see.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nlohmann_json

TESTS = Path(__file__).resolve().parents[2]
CORE = TESTS.parent / "cpp"
BUILD = TESTS.parent / "build" / "sanitized"
JSON_HEADERS = Path(nlohmann_json.__file__).with_name("include")
COMPILER = shlex.split(os.environ.get("CXX", "c++"))

FLAGS = {
    "address": [
        "-fsanitize=address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
        "-D_GLIBCXX_ASSERTIONS",
    ],
    "thread": ["-fsanitize=thread"],
}
_RUNTIMES = {"address": "libasan.so", "thread": "libtsan.so"}
_DEFAULT_TESTS = {
    "address": ["long/stress/test_fuzzing.py::test_mutants_through_the_calculator", "core/test_hard_inputs.py"],
    "thread": ["long/stress/test_threads.py"],
}


def compile_objects(sources, flags):
    """An object is kept for as long as its preprocessed source and the flags stay the same."""
    BUILD.mkdir(parents=True, exist_ok=True)
    command = [
        *COMPILER,
        "-std=c++17",
        "-g1",
        "-fPIC",
        "-I",
        CORE,
        "-I",
        CORE / "include",
        "-isystem",
        JSON_HEADERS,
        "-isystem",
        CORE / "third_party" / "pocketfft",
        *flags,
    ]
    for source in sources:
        text = subprocess.check_output([*command, "-E", source])
        target = BUILD / f"{source.stem}-{hashlib.sha256(text + repr(command).encode()).hexdigest()[:16]}.o"
        if not target.exists():
            partial = target.with_suffix(f".{os.getpid()}.o")
            subprocess.run([*command, "-c", source, "-o", partial], check=True)
            partial.replace(target)
        yield target


def link(objects, flags, target):
    subprocess.run([*COMPILER, *objects, *flags, "-pthread", "-ldl", "-o", target], check=True)
    return target


def core_objects(sanitizer):
    """They have one set of CPU kernels under all names, that of this machine, and none for GPUs."""
    flags = [*FLAGS[sanitizer], "-Og"]
    BUILD.mkdir(parents=True, exist_ok=True)
    headers = BUILD / "embedded_headers.cpp"
    headers.write_text(re.sub(r"@\w+@", "", (CORE / "backends/gpu/codegen/embedded_headers.cpp.in").read_text()))
    kernels, choice = CORE / "backends/cpu/kernels.cpp", CORE / "backends/cpu/instruction_sets.cpp"
    others = sorted(set(CORE.rglob("*.cpp")) - set(CORE.glob("binding/*")) - {kernels, choice})
    return [
        *compile_objects([*others, headers], flags),
        *compile_objects([kernels], [*flags, "-march=native", "-DFRESHET_ISA=baseline"]),
        *compile_objects([choice], [*flags, "-Davx2=baseline", "-Davx512=baseline"]),
    ]


def _build_library(sanitizer):
    flags = [*FLAGS[sanitizer], "-shared", "-Wl,-soname,libfreshet.so"]
    return link(core_objects(sanitizer), flags, BUILD / f"libfreshet-{sanitizer}.so")


def main(sanitizer, *arguments):
    runtime = subprocess.check_output([*COMPILER, f"-print-file-name={_RUNTIMES[sanitizer]}"], text=True).strip()
    variables = {
        "LD_PRELOAD": f"{runtime} {_build_library(sanitizer)}",
        "ASAN_OPTIONS": "detect_leaks=0",  # Python never frees all; test_leaks.py looks for leaks
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "TSAN_OPTIONS": "halt_on_error=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    only_flags = all(argument.startswith("-") for argument in arguments)
    tests = [f"{TESTS}/{name}" for name in _DEFAULT_TESTS[sanitizer] if only_flags]
    # A report ends the process, so pytest must not be holding it back.
    command = [sys.executable, "-m", "pytest", "--capture=sys", "-m", "not gpu", *tests, *arguments]
    return subprocess.run(command, env=os.environ | variables).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:2] in (["address"], ["thread"]) else __doc__)
