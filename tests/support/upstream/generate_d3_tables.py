"""Writes the tables in src/freshet/dispersion. Runs where `pip install tad-dftd3==0.7.0` has been run."""

import json
import sys
from pathlib import Path

import numpy as np
import tad_dftd3
import tomllib
import torch
from tad_dftd3.data import R4R2
from tad_dftd3.reference import Reference
from tad_mctc.data import COV_D3, VDW_PAIRWISE
from tad_mctc.units.length import AA2AU

folder, float64 = Path(sys.argv[1]), {"dtype": torch.float64}
reference = Reference(**float64)
count = len(reference.cn)
np.savez_compressed(
    folder / "elements.npz",
    coordination=reference.cn.numpy(),
    c6=reference.c6.numpy(),
    covalent_radii=COV_D3(**float64).numpy()[:count],
    # The package keeps these in float32. They were published in Angstrom, to five decimals or fewer.
    pair_radii=np.round(VDW_PAIRWISE(**float64).numpy()[:count, :count] / AA2AU, 5) * AA2AU,
    moment_ratios=R4R2(**float64).numpy()[:count],
)

source = Path(tad_dftd3.__file__).with_name("param")
table = tomllib.loads((source / "parameters.toml").read_text())
fits = {}
for damping, keys in {"bj": ("s6", "s8", "a1", "a2"), "zero": ("s6", "s8", "rs6", "rs8")}.items():
    defaults = {"s8": 0.0} | table["default"]["parameter"]["d3"][damping]  # CF22D has no term in r^-8
    rows = {xc: defaults | entry["d3"][damping] for xc, entry in table["parameter"].items() if damping in entry["d3"]}
    assert all(row["alp"] == 14 for row in rows.values())
    fits[damping] = {xc: [row[key] for key in keys] for xc, row in sorted(rows.items())}
del fits["zero"]["dsdblyp"]  # the dftd3 package lacks it, so nothing could check it
fits["zero"]["opbe"][1] = 2.055  # what the dftd3 package computes with; the table has 2.033
# Published fits, as s8 and rs6, that the dftd3 package computes with and the table lacks.
OMITTED = {
    "bop": (1.975, 0.929),
    "hcth120": (1.206, 1.221),
    "m06hf": (0.0, 1.446),
    "pbe38": (0.998, 1.333),
    "revpbe0": (0.792, 0.949),
}
fits["zero"] = dict(sorted((fits["zero"] | {xc: [1.0, *fit, 1.0] for xc, fit in OMITTED.items()}).items()))
fits["aliases"] = tomllib.loads((source / "aliases.toml").read_text())["alias"]
fits["aliases"] |= dict.fromkeys(["b3lyp3", "b3lypg", "dm21", "dm21m", "dm21mc", "dm21mu"], "b3lyp")
fits["aliases"]["slaterdiracexchange"] = "slaterdirac"
(folder / "functionals.json").write_text(json.dumps(fits).replace("], ", "],\n") + "\n")
