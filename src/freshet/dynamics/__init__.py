"""Molecular dynamics. The core takes the steps; run.py drives it, and recorder.py keeps the files."""

from freshet.dynamics.function import md

__all__ = ["md"]
