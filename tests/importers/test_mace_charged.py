"""MACE models that read the total charge and spin, against mace-torch."""

import ase.io
import pytest
from mace_fixtures import EXACT, assert_every_tensor_matters, assert_matches, generated, on_every_backend, references

from freshet import FreshetCalculator
from freshet.graph import Convolve, Linear, State
from freshet.graph.model_file import deserialise
from freshet.models.loading import load_model

pytestmark = pytest.mark.upstream

CASES = [("omol.model", "omol"), ("continuous.model", "Default")]


@pytest.fixture(scope="module")
def models():
    return generated("generate_mace_charged.py")


@on_every_backend
@pytest.mark.parametrize(("file", "head"), CASES)
def test_results_match_mace_torch(models, file, head, device, dtype, tolerances):
    calculator = FreshetCalculator(models / file, device=device, dtype=dtype)
    for reference in references(models, file, head):
        assert_matches(calculator, reference, tolerances)


@pytest.mark.parametrize(("file", "head"), CASES)
def test_perturbing_any_one_tensor_fails_parity(models, file, head):
    assert_every_tensor_matters(models / file, None, references(models, file, head), has_density=head == "omol")


def test_a_structure_that_states_nothing_gets_upstreams_defaults(models):
    calculator = FreshetCalculator(models / "omol.model", device="reference", dtype="float64")
    assert_matches(calculator, ase.io.read(models / "unstated.traj"), EXACT)


def test_the_first_convolution_of_a_fixed_file_reads_only_the_element(models):
    graph = deserialise(b"".join(load_model(models / "omol.model").pieces_fixed_at(State(1.0, 2.0))))
    first = next(operator for operator in graph.operators if isinstance(operator, Convolve))
    (embedding,) = [operator for operator in graph.operators if operator.output == first.input]
    assert isinstance(embedding, Linear)
    assert not embedding.terms
