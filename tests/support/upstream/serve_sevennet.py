"""Answers each line of JSON, a structure, with a line of SevenNet-0's results. Runs in sevenn's environment."""

import contextlib
import json
import sys

import numpy as np
from ase import Atoms

answers = sys.stdout
with contextlib.redirect_stdout(sys.stderr):
    from sevenn.calculator import SevenNetCalculator

    calculator = SevenNetCalculator("7net-0", device="cpu")
    for line in sys.stdin:
        calculator.calculate(Atoms(**json.loads(line)))
        results = {name: np.asarray(calculator.results[name]).tolist() for name in ("energy", "forces", "stress")}
        print(json.dumps(results), file=answers, flush=True)
