"""Where the tests find the repository's files."""

from pathlib import Path

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
DATA = TESTS / "data"
ROOT = TESTS.parent
# Test modules import each other's helpers by their bare names. pyproject.toml gives pytest the same list.
IMPORT_PATH = [TESTS / name for name in ("support", "long", "core", "importers", "io")]
