"""Compares the Python source in a package with that of the published releases. The source is parsed, never run.

The importer knows a layer by its class's name, so it would miss a fork that changes the arithmetic and keeps the name.
"""

import ast
import functools
import hashlib
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from freshet.importers.archive import Archive

# For each package, file and fingerprint, the releases. tests/support/upstream/generate_known_sources.py writes it.
TABLE = Path(__file__).with_name("known_sources.json")

_LAYERS = re.compile(
    r"(nequip|allegro)/nn/.*\.py|nequip/data/AtomicDataDict\.py"
    r"|e3nn/(nn/_\w+|o3/(_linear|_spherical_harmonics|_tensor_product/\w+)|math/_normalize_activation)\.py"
)
# A package carries these too, but a model that Freshet accepts does not run them.
_ACCELERATORS = re.compile(r"oeq|cueq|_flashallegro|triton|mliap|/compile\.py")


def holds_layers(file: str) -> bool:
    return bool(_LAYERS.fullmatch(file)) and not _ACCELERATORS.search(file)


def unknown_files(archive: Archive, modules: Iterable[str]) -> list[str]:
    """The files that differ from the nearest release. `modules` define the model's classes, and count in any folder."""
    defining = {module.replace(".", "/") + ending for module in modules for ending in (".py", "/__init__.py")}
    files = [name for name in archive.names if holds_layers(name) or name in defining]
    unknown: list[str] = []
    for package, known in _table().items():
        releases = {
            file: set(known.get(file, {}).get(fingerprint(archive.text(file)), "").split())
            for file in files
            if file.startswith(f"{package}/")
        }
        candidates = sorted(set().union(*releases.values()))
        differing = [[file for file in releases if release not in releases[file]] for release in candidates]
        unknown.extend(sorted([*differing, list(releases)], key=len)[0])
    return sorted(unknown)


def fingerprint(source: str) -> str:
    """The same whatever the comments, docstrings, formatting and version of Python."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in strings
            words = " ".join(_words(ast.parse(source.encode())))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "unreadable"
    return hashlib.sha256(words.encode()).hexdigest()[:16]


def _words(node: object) -> Iterator[str]:
    """Unlike ast.dump, this leaves out the empty fields, to which each version of Python adds."""
    if isinstance(node, ast.Constant):
        yield ascii(node.value)
    elif isinstance(node, ast.JoinedStr):  # some versions pad these with empty strings
        yield from _words(["f", *(part for part in node.values if getattr(part, "value", None) != "")])
    elif isinstance(node, ast.AST):
        yield f"{type(node).__name__}("
        for name, field in ast.iter_fields(node):
            if field is not None and field != []:
                yield name
                yield from _words(field)
        yield ")"
    elif isinstance(node, list):
        yield "["
        for item in node:
            if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)):  # a docstring
                yield from _words(item)
        yield "]"
    else:
        yield ascii(node)


@functools.cache
def _table() -> dict[str, dict[str, dict[str, str]]]:
    table: dict[str, dict[str, dict[str, str]]] = json.loads(TABLE.read_text())
    return table
