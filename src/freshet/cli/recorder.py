"""The trajectory and the log of an MD run."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.io.trajectory import TrajectoryWriter

_COLUMNS = f"#{'step':>9} {'time[ps]':>12} {'total[eV]':>18} {'potential[eV]':>18} {'kinetic[eV]':>16} {'T[K]':>10}"


class Recorder:
    """Every frame is on disk when `record` returns. The first also carries `input_values` in its `info`."""

    def __init__(self, trajectory: Path, log: Path, heading: Sequence[str], input_values: dict[str, Any]) -> None:
        self._input_values = input_values
        log.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as files:
            self._log = files.enter_context(log.open("w", encoding="utf-8", errors="replace", buffering=1))
            self._trajectory = files.enter_context(TrajectoryWriter(str(trajectory)))
            print(*(f"# {line}" for line in heading), _COLUMNS, sep="\n", file=self._log)
            self._files = files.pop_all()

    def record(self, atoms: Atoms, step: int, picoseconds: float) -> None:
        potential, kinetic = atoms.get_potential_energy(), atoms.get_kinetic_energy()
        info = atoms.info
        with _interrupt_deferred():
            atoms.info = info | self._input_values
            self._trajectory.write(atoms)
            atoms.info, self._input_values = info, {}
            self._log.write(
                f"{step:10d} {picoseconds:12.5f} {potential + kinetic:18.6f} {potential:18.6f} {kinetic:16.6f} "
                f"{atoms.get_temperature():10.2f}\n"
            )

    def close(self) -> None:
        self._files.close()


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect after the block, because half a frame would spoil the trajectory."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _frame: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if received:
        signal.raise_signal(signal.SIGINT)
