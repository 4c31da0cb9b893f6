"""With fairchem itself: the stored fixtures are what it gives, and `freshet verify` runs it."""

from pathlib import Path

import numpy as np
import pytest
from fairchem_fixtures import VARIANTS, cases, written
from upstream import environments

from freshet.cli import main

pytestmark = pytest.mark.upstream


def test_the_stored_results_are_upstreams(tmp_path):
    environments.run("fairchem", Path(environments.__file__).with_name("generate_fairchem.py"), tmp_path)
    for variant in VARIANTS:
        for (_, _, stored), (_, _, fresh) in zip(cases(variant), cases(variant, folder=tmp_path), strict=True):
            for name, value in stored.items():
                np.testing.assert_allclose(fresh[name], value, rtol=0, atol=1e-10, err_msg=f"{variant}: {name}")


@pytest.mark.parametrize(("variant", "words"), [("uma_s_1p2", ["--head=omat"]), ("esen", [])])
def test_verify(variant, words, tmp_path, capsys):
    python = f"--python={environments.interpreter('fairchem')}"
    assert main(["verify", str(written(variant, tmp_path)), *words, python, "--device=cpu", "--dtype=float64"]) == 0
    report = capsys.readouterr().out
    assert "fairchem-core 2.24.0, cpu, float64" in report and "Freshet agrees with upstream" in report
