"""A batch's result as a frame of extended XYZ, with our notes on it."""

from collections.abc import Iterator
from pathlib import Path

from ase import Atoms
from xopen import xopen

from freshet.io.xyz_reader import xyz_frames
from freshet.io.xyz_writer import frame_text


def result_frame(atoms: Atoms, source: str, status: str | None, **notes: object) -> bytes:
    """Each note becomes the key `freshet_NAME`, unless it is None. Those of earlier runs become `input_` keys."""
    keys: dict[str, object] = {
        "freshet_source": source,
        "freshet_status": status,
        "freshet_steps": None,
        "freshet_error": None,
    }
    for name, value in notes.items():
        keys[f"freshet_{name}"] = value
    for key in atoms.info:
        if str(key).startswith("freshet_"):
            keys.setdefault(key, None)
    text = frame_text(atoms, keys)
    return text.encode(errors="backslashreplace")


def status_of(error: str | None, converged: bool) -> str:
    return "failed" if error is not None else "converged" if converged else "unconverged"


def read_results(path: Path) -> Iterator[Atoms]:
    """The frames of a finished output that did not fail."""
    with xopen(path, "rt", encoding="utf-8", newline="\n", threads=0) as file:
        for frame in xyz_frames(line.removesuffix("\n") for line in file):
            if (atoms := frame.atoms()).info["freshet_status"] != "failed":
                yield atoms
