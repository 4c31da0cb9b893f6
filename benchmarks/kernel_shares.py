"""How near each kind of GPU kernel comes to the hardware's limits, from Nsight Compute's counters for one call."""

import argparse
import csv
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

_TIME = "gpu__time_duration.sum"
_LIMITS = {
    "L1 reads": "l1tex__data_pipe_lsu_wavefronts.avg.pct_of_peak_sustained_elapsed",
    "issue": "sm__issue_active.avg.pct_of_peak_sustained_elapsed",
    "FMA": "sm__inst_executed_pipe_fma.avg.pct_of_peak_sustained_elapsed",
    "L2": "lts__throughput.avg.pct_of_peak_sustained_elapsed",
    "DRAM": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
}
_ONE_CALL = """
import sys
from hot_crystal import HotCrystal
from freshet import FreshetCalculator

crystal = HotCrystal(int(sys.argv[2]))
crystal.atoms.calc = FreshetCalculator(sys.argv[1], device="cuda")
crystal.timed_call(0)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--atoms", default="5000")
    options = parser.parse_args()
    model = Path(options.model).resolve() if Path(options.model).exists() else options.model
    metrics = [_TIME, *_LIMITS.values()]
    ncu = ["ncu", "--csv", "--page=raw", "--print-units=base", "--clock-control=none", "--metrics", ",".join(metrics)]
    command = [*ncu, sys.executable, "-c", _ONE_CALL, str(model), options.atoms]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, text=True)
    _units, *launches = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))

    by_kind = defaultdict(list)
    for launch in launches:
        kind = re.sub(r"_\d+(x\d+)?", "", launch["Kernel Name"])
        by_kind[kind].append([float(launch[metric].replace(",", "")) for metric in metrics])
    tables = sorted(((np.array(rows), kind) for kind, rows in by_kind.items()), key=lambda item: -item[0][:, 0].sum())
    total = sum(table[:, 0].sum() for table, _ in tables)
    print(f"{options.model}: {total / 1e6:.2f} ms in kernels, a list build included")
    print(f"{'kernel':<22} {'time':>6}", *(f"{name:>8}" for name in _LIMITS))
    for table, kind in tables:
        shares = np.average(table[:, 1:], axis=0, weights=table[:, 0])
        print(f"{kind:<22} {table[:, 0].sum() / total:6.1%}", *(f"{share:7.0f}%" for share in shares))


if __name__ == "__main__":
    main()
