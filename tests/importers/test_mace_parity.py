"""The MACE importer against mace-torch itself, on generated models in which every tensor matters."""

import numpy as np
import pytest
from fake_archives import archive_of
from mace_fixtures import (
    assert_every_tensor_matters,
    assert_matches,
    on_every_backend,
    parity_models,
    references,
    tensors,
)

from freshet import FreshetCalculator
from freshet.errors import ModelError
from freshet.graph import Contract, Convolve, Linear
from freshet.importers import import_model, mace
from freshet.importers.archive import Archive

pytestmark = pytest.mark.upstream

# The file, the head asked for, and the head whose results it must give.
CASES = [
    ("old.model", None, "Default"),
    ("old.model-lammps.pt", None, "Default"),
    ("invariant.model", None, "Default"),
    ("invariant_compiled.model", None, "Default"),
    ("density.model", None, "Default"),
    ("density_compiled.model", None, "Default"),
    ("density.model-lammps.pt", None, "Default"),
    ("reduced.model", None, "Default"),
    ("heads.model", "pbe", "pbe"),
    ("heads.model", "scan", "scan"),
    ("heads.model", "hse", "hse"),
    ("heads.model-lammps.pt", None, "scan"),
    ("heads.model-lammps.pt", "pbe", "pbe"),
    ("biased.model", None, "Default"),
    ("biased.model", "replay", "replay"),
    ("one_layer.model", None, "Default"),
    ("single.model", None, "Default"),
    ("mh.model", "omol", "omol"),
    ("mh.model-lammps.pt", None, "omat"),
    ("nonlinear.model", None, "Default"),
]
# Some of its tensors belong to couplings that vanish by symmetry, so they can't be shown to matter.
BOTH_PARITIES = ("both_parities.model", None, "Default")


@pytest.fixture(scope="module")
def models():
    return parity_models()


@on_every_backend
@pytest.mark.parametrize(("file", "head", "expected_head"), [*CASES, BOTH_PARITIES])
def test_results_match_mace_torch(models, file, head, expected_head, device, dtype, tolerances):
    calculator = FreshetCalculator(models / file, device=device, dtype=dtype, head=head)
    for reference in references(models, file, expected_head):
        assert_matches(calculator, reference, tolerances)


@pytest.mark.parametrize(("file", "head", "expected_head"), CASES)
def test_perturbing_any_one_tensor_fails_parity(models, file, head, expected_head):
    has_density = file.startswith(("density", "reduced", "biased", "mh", "nonlinear"))
    assert_every_tensor_matters(models / file, head, references(models, file, expected_head), has_density)


def test_the_reduced_fixture_has_fewer_paths_than_the_full_basis(models):
    def cubic_paths(file):
        saved = Archive((models / file).read_bytes()).data
        name = "products.0.symmetric_contractions.contractions.0.U_matrix_3"
        return next(holder[key].shape for path, holder, key in tensors(saved) if path == name)

    reduced, full = cubic_paths("reduced.model"), cubic_paths("one_layer.model")
    assert reduced[:-1] == full[:-1]
    assert reduced[-1] < full[-1]


def test_a_two_layer_model_folds_to_the_fewest_maps(models):
    graph = import_model((models / "density.model").read_bytes(), "density.model", None)
    linears = [operator for operator in graph.operators if isinstance(operator, Linear)]
    first_convolution = next(operator for operator in graph.operators if isinstance(operator, Convolve))
    assert (linears[0].output, linears[0].terms) == (first_convolution.input, [])
    outputs = {linear.output for linear in linears}
    assert not any(term.input in outputs for linear in linears for term in linear.terms)
    for contract in (operator for operator in graph.operators if isinstance(operator, Contract)):
        terms = {
            (target, *sorted(factors)) for target, factors in zip(contract.targets, contract.monomials, strict=True)
        }
        assert len(terms) == len(contract.targets)
        assert np.abs(contract.basis).max(axis=1).min() > 1e-3


@pytest.mark.parametrize(
    ("file", "head", "message"),
    [
        ("gaussian.model", None, r"radial_embedding\.bessel_fn \(GaussianBasis\)"),
        ("soft.model", None, r"distance_transform \(SoftTransform\)"),
        ("attention.model", None, r"interactions\.0 \(RealAgnosticAttResidualInteractionBlock\)"),
        ("heated.model", None, r"joint_embedding \(GenericJointEmbedding\) reads elec_temp"),
        ("extra_tensor.model", None, r"not understood: products\.1\.correction"),
        ("extra_module.model", None, r"not understood: interactions\.0\.norm \(LayerNorm\)"),
        ("gelu.model", None, "unsupported function gelu"),
        ("diverged.model", None, r"NaN or infinity in products\.0\.linear\.weight"),
        ("epoch-1.pt", None, r"training checkpoint.*\*\.model"),
        ("heads.model", None, "several heads.*head=: 'pbe', 'scan', 'hse'"),
        ("heads.model", "lda", "no head 'lda'.*'pbe', 'scan', 'hse'"),
        ("old.model", "pbe", "no head 'pbe'.*'Default'"),
    ],
)
def test_a_refusal_names_its_cause(models, file, head, message):
    with pytest.raises(ModelError, match=message):
        import_model((models / file).read_bytes(), file, head)


def test_an_envelope_that_ends_off_the_cutoff_is_refused(models):
    archive = Archive((models / "invariant.model").read_bytes())
    archive.data.state["_buffers"]["r_max"] = np.array(3.5)
    with pytest.raises(ModelError, match=r"cutoff_fn.*does not end at the model's cutoff"):
        mace.import_graph(archive, None)


def test_a_model_with_a_damaged_pickle_loads_or_raises_model_error(models):
    archive = Archive((models / "invariant_compiled.model").read_bytes())
    members = {name: archive.read(name) for name in archive.names}
    generator = np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        damaged = bytearray(members["data.pkl"])
        damaged[generator.integers(len(damaged))] ^= 1 << generator.integers(8)
        try:
            import_model(archive_of(members | {"data.pkl": bytes(damaged)}), "damaged.model", None)
        except ModelError:
            refused += 1
    assert refused > 30
