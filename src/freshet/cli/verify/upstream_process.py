"""Runs upstream_script.py in the user's other Python. The upstream packages can't all share one environment."""

import json
import numbers
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ase import Atoms

from freshet.cli.options import user_path
from freshet.cli.verify.agreement import Results
from freshet.errors import FreshetError

_SCRIPT = Path(__file__).with_name("upstream_script.py")
_DISTRIBUTIONS = {
    "MACE": "mace-torch",
    "SevenNet": "sevenn",
    "NequIP": "nequip",
    "Allegro": "nequip-allegro",
    "Nequix": "nequix",
    "UMA": "fairchem-core",
    "eSEN": "fairchem-core",
}
_LINES_SHOWN = 12


def upstream_results(
    python: str, family: str, model: Path, head: str | None, types: Mapping[str, str] | None, atoms: Atoms
) -> Results:
    """Upstream gets the user's head and types, not those that Freshet chose, so that the choice is checked too."""
    request = {
        "family": family,
        "model": str(model.absolute()),
        "head": head,
        "types": types,
        "structure": {
            "numbers": atoms.numbers.tolist(),
            "positions": atoms.positions.tolist(),
            "cell": atoms.cell.array.tolist(),
            "pbc": atoms.pbc.tolist(),
            # A model may read a charge or a spin from these.
            "info": {str(key): float(value) for key, value in atoms.info.items() if isinstance(value, numbers.Real)},
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "request.json").write_text(json.dumps(request))
        command = [_interpreter(python), str(_SCRIPT), folder]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        written = Path(folder, "answer.json")
        answer = json.loads(written.read_text()) if done.returncode == 0 and written.exists() else None
    if answer is None:
        said = "".join(f"\n    {line}" for line in done.stderr.strip().splitlines()[-_LINES_SHOWN:])
        raise FreshetError(
            f"Nothing was compared, because upstream failed in {python} with status {done.returncode}. Give --python "
            f"an environment in which {family} runs this model.{said}"
        )
    if "missing" in answer:
        raise FreshetError(
            f"Nothing was compared, because {python} has no module {answer['missing']}. Give --python an environment "
            f"that has {_DISTRIBUTIONS[family]} installed."
        )
    if "refusal" in answer:
        raise FreshetError(f"Nothing was compared. {answer['refusal']}")
    return Results(**answer)


def _interpreter(python: str) -> str:
    path = user_path(python)
    # Links are not resolved, because an environment's Python is a link to one without its packages.
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path if "/" in python else python)
    if found is None:
        raise FreshetError(f"--python must be a Python program or an environment's folder, but {python} is neither.")
    return str(Path(found).absolute())
