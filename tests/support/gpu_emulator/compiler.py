"""Compiles a folder's program.cu for the host, into its files `binary` and `log`. The stand-in NVRTC runs this."""

import fcntl
import hashlib
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import ptx

HERE = Path(__file__).parent
FLAGS = [
    *("-Og", "-mavx2", "-mfma", "-fno-math-errno", "-fno-strict-aliasing", "-fwrapv", "-w", "-fmax-errors=5"),
    *("-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-gnu-unique", "-fno-asynchronous-unwind-tables"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
    *("-fPIC", "-fno-semantic-interposition", "-fno-plt", "-shared", "-Wl,-Bsymbolic", "-pipe"),
]
STRING = r'"(?:[^"\\]|\\.)*"'
INPUT_TYPES = {"f": "float", "d": "double", "r": "unsigned", "h": "unsigned short", "l": "Bits", "n": "Bits"}


def split(text: str, start: int, separator: str) -> tuple[list[str], int]:
    """Cuts text at separators outside brackets, up to the first unmatched bracket. Also returns the index after it."""
    parts, depth = [], 0
    for token in re.compile(rf"{STRING}|[][(){{}}{separator}]").finditer(text, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0 or (depth == 0 and token[0] == separator):
            parts.append(text[start : token.start()])
            start = token.end()
        if depth < 0:
            break
    return parts, start


def rewrite_asm(text: str, match: re.Match[str]) -> tuple[str, int]:
    sections, end = split(text, match.end(), ":")
    template = "".join(each[1:-1] for each in re.findall(STRING, sections[0])).encode().decode("unicode_escape")
    operands = [each for section in sections[1:3] for each in split(section + ")", 0, ",")[0] if each.strip()]
    before, after = "", ""
    for i, operand in enumerate(operands):
        constraint, expression = re.split(r'(?<=\w)"', operand.strip()[1:], maxsplit=1)
        if constraint[0] in "=+":
            before += f"auto& output_{i} = {expression};"
            after += f"::emulator::assign(output_{i}, operand_{i});"
            expression = f"(output_{i})" if constraint[0] == "+" else "(0)"
        kind = INPUT_TYPES[constraint[-1]].replace("Bits", "::emulator::Bits")
        before += f"auto operand_{i} = ::emulator::bit_cast<::emulator::Bits>(({kind}){expression});"
    try:
        # A using-directive would make lane() and the like ambiguous.
        body = re.sub(EMULATOR_NAMES, r"::emulator::\g<0>", ptx.translate(template))
    except ptx.Unsupported as error:
        # An error only if a kernel uses it.
        name, message = f"unknown_ptx_{match.start()}", f"The GPU emulator does not know the PTX `{error}`. See ptx.py."
        body = f'void {name}() __attribute__((error("{message}"))); {name}();'
    return f"do {{{before}{body}{after}}} while (0)", end


def rewrite_kernel(text: str, match: re.Match[str]) -> tuple[str, int]:
    """Declares the kernel, registers it, and leaves its definition to follow."""
    bounds, position = [], match.end()
    if found := re.compile(r"\s*__launch_bounds__\s*\(").match(text, position):
        bounds, position = split(text, found.end(), ",")
    opening = text.index("(", position)
    name = text[position:opening].split()[-1]
    parameters, end = split(text, opening + 1, ",")
    signature = f"void {name}({','.join(parameters)})"
    if not match[1]:
        return signature, end
    entry = (
        f"static const ::emulator::Entry<{name}> entry_of_{name}({','.join([f'{chr(34)}{name}{chr(34)}', *bounds])});"
    )
    return f'extern "C" {signature}; {entry} extern "C" {signature}', end


def rewrite_shared(text: str, match: re.Match[str]) -> tuple[str, int]:
    end = text.index(";", match.end()) + 1
    declaration = text[match.end() : end]
    bare = re.sub(r"__attribute__\s*\(\(aligned\(.*?\)\)\)|alignas\s*\(.*?\)", "", match[1] + declaration)
    if "extern" in match[1]:
        kind, name = re.findall(r"extern(.*?)(\w+)\s*\[\s*\]\s*;", bare, re.DOTALL)[0]
        return f"static {kind}* const {name} = reinterpret_cast<{kind}*>(::emulator::dynamic_shared);", end
    for brackets in (r"\[[^][]*\]", r"\([^()]*\)", r"<[^<>]*>"):
        while re.search(brackets, bare):
            bare = re.sub(brackets, " ", bare)
    names = re.findall(r"(\w+)\s*[,;]", bare)
    notes = "".join(f"::emulator::declare_shared(&{name}, sizeof {name}, __alignof__({name}));" for name in names)
    # The attribute must come first, if it is alignas.
    attributes = "".join(re.findall(r"alignas\s*\(.*?\)", declaration))
    return f"{attributes} static {declaration.replace(attributes, '')} {notes}", end


REWRITERS = {
    r"\b(?:asm|__asm__)\s*(?:volatile|__volatile__)?\s*\(": rewrite_asm,
    r'(extern\s*"C"\s*)?\b__global__\s+(?:void\b)?': rewrite_kernel,
    r"((?:\b(?:extern|static)\s+)?)\b__shared__\b": rewrite_shared,
}
EMULATOR_NAMES = (
    r"\b(Bits|bit_cast|Element|Shuffle|lane|shuffle|(from|to|truncated_to)_b?f16|to_integer|to_shared|permute_bytes"
    r"|(shared|global)_pointer|copy_async|\w+_copies|\w+_barrier|\w+_matri(x|ces)|\w+_phases?|\w+_bulk)\b"
)


def rewrite(text: str) -> str:
    """Turns preprocessed CUDA into C++, with the same line numbers."""
    for pattern, rewriter in REWRITERS.items():
        pieces, position = [], 0
        for match in re.finditer(pattern, text):
            code, end = rewriter(text, match)
            lines = "\n" * text.count("\n", match.start(), end)
            pieces += [text[position : match.start()], " ".join(re.sub(r"(?m)^#.*", "", code).split()), lines]
            position = end
        text = "".join([*pieces, text[position:]])
    return text


def compile_program(options: list[str]) -> bytes:
    """Kernels are cached by their preprocessed text, so that an edit costs only the programs that it changes."""
    compiler = os.environ.get("CXX", "c++")
    architecture = re.findall(r"sm_(\d+)", " ".join(options))[0]
    standard = [option[1:] for option in options if option.startswith("--std=")]
    defined = [f"-D__CUDA_ARCH__={architecture}0", *(option for option in options if option.startswith("-D"))]
    preprocess = [compiler, "-E", "-nostdinc", "-I.", "-include", str(HERE / "builtins.hpp"), *standard, *defined]
    text = rewrite(run([*preprocess, "-x", "c++", "program.cu"]))
    words = itertools.chain(FLAGS, standard, re.sub(r"(?m)^#.*", "", text).split())
    cached = HERE.parent / "kernels" / f"{hashlib.sha256(' '.join(words).encode()).hexdigest()[:32]}.so"
    cached.parent.mkdir(exist_ok=True)
    with cached.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cached.exists():
            Path("program.ii").write_text(text)
            partial = cached.with_suffix(".partial")
            run([compiler, *FLAGS, *standard, "program.ii", str(HERE / "libcuda.so.1"), "-o", str(partial)])
            partial.replace(cached)
    return cached.read_bytes()


def run(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with open("log", "w") as sys.stderr:
        try:
            binary = compile_program(sys.argv[2:])
            Path("binary").write_bytes(b"emulated kernels %d\n" % len(binary) + binary)
        except subprocess.CalledProcessError as error:
            sys.stderr.write(error.stderr)
        except Exception:
            sys.excepthook(*sys.exc_info())
    sys.stderr = sys.__stderr__
