"""The operator under torch.func, forward mode, batched gradients and checkpointing."""

import pytest
import torch
from convolutions import SMALL, assert_close, random_case
from torch import func
from torch.autograd import forward_ad, functional, grad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint


@pytest.fixture(scope="module")
def case():
    return random_case(SMALL, nodes=3, outputs=2, edges=3, hidden=2)


def energy(convolve):
    return lambda *factors: convolve(*factors).square().sum()


def gradients_of_forces(convolve, *factors):
    [forces] = grad(energy(convolve)(*factors), factors[1], create_graph=True)
    return grad(forces.square().sum(), factors)


def vjp_after_its_transform(convolve, *factors):
    output, pull = func.vjp(convolve, *factors)
    with torch.no_grad():
        return pull(output)


def tangent_of_a_gradient(convolve, *factors):
    output = convolve(*factors)
    with forward_ad.dual_level():
        [gradient] = grad(output, factors[0], forward_ad.make_dual(output.detach(), output.detach() ** 2))
        return forward_ad.unpack_dual(gradient).tangent


def as_in_maces_hessian(convolve, *factors):
    [forces] = grad(energy(convolve)(*factors), factors[1], create_graph=True)
    return torch.vmap(lambda row: grad(forces, factors[1], row, retain_graph=True))(torch.stack([forces, forces**2]))


def through_a_vectorised_jacobian(convolve, *factors):
    jacobians = functional.jacobian(convolve, factors, vectorize=True, create_graph=True)
    return grad(jacobians[1].square().sum(), factors[2:])


USES = {
    "a zero gradient with no memory": lambda f, *a: grad(f(*a).sgn().sum(), a),
    "checkpointing": lambda f, *a: gradients_of_forces(lambda *b: checkpoint(f, *b, use_reentrant=False), *a),
    "vmap": lambda f, x, y, *a: torch.vmap(lambda x, y: f(x, y, *a), (0, 2))(
        torch.stack([x, x**2]), torch.stack([y**2, y], 2)
    ),
    "grad of grad": lambda f, *a: func.grad(lambda *b: func.grad(energy(f), 1)(*b).square().sum(), (0, 1, 2, 3))(*a),
    "jvp": lambda f, *a: func.jvp(f, a, tuple(each**2 for each in a)),
    "hessian": lambda f, *a: func.hessian(energy(f), 1)(*a),
    "forward over forward": lambda f, *a: func.jacfwd(func.jacfwd(f, 1), 2)(*a),
    "reverse over forward": lambda f, *a: func.jacrev(func.jacfwd(f, 2), 1)(*a),
    "vectorised forward mode": lambda f, *a: functional.jacobian(f, a, vectorize=True, strategy="forward-mode"),
} | {
    use.__name__: use
    for use in (vjp_after_its_transform, tangent_of_a_gradient, as_in_maces_hessian, through_a_vectorised_jacobian)
}


@pytest.mark.parametrize("name", USES)
def test_it_gives_e3nns_results(case, device, name):
    def results(convolve, device):
        factors = [each.to(device).requires_grad_() for each in case.factors()[:4]]
        return [each.detach().cpu() for each in tree_leaves(USES[name](convolve, *factors))]

    assert_close(results(case.by_freshet, device), results(case.by_e3nn, "cpu"), torch.float64)


def test_gradcheck_of_forward_mode_and_of_batches(case, device):
    factors = [each.to(device).requires_grad_() for each in case.factors()[:4]]
    options = {"check_batched_grad": True, "fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(case.by_freshet, factors, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(case.by_freshet, factors, check_fwd_over_rev=True, **options)


def test_an_exported_program_keeps_tangents(case):
    """Torch's default for a custom operator is a tangent of zero."""
    factors, graph = tuple(case.factors()[:4]), (case.senders, case.receivers, case.outputs)
    program = torch.export.export(case.convolution, (*factors, *graph)).module()
    with forward_ad.dual_level():
        output, tangent = forward_ad.unpack_dual(
            program(forward_ad.make_dual(factors[0], 2 * factors[0]), *factors[1:], *graph)
        )
    assert_close([tangent], [2 * output], torch.float64)
    with pytest.raises(RuntimeError):
        func.jvp(lambda *given: program(*given, *graph), factors, factors)
