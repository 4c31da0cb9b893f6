"""MACE's symmetric contraction, as a polynomial with one term for each distinct monomial."""

from dataclasses import dataclass

import numpy as np

from freshet.graph import Contract, Floats, Graph, Integers
from freshet.importers.e3nn_layers import blocks
from freshet.importers.module import Module


@dataclass
class _Polynomial:
    """The terms of one order that write one block."""

    monomials: Integers
    targets: Integers
    basis: Floats
    weights: Floats


def add_contraction(graph: Graph, module: Module, value: int) -> int:
    module.expect("mace.SymmetricContraction")
    inputs, outputs = blocks(module, "irreps_in"), blocks(module, "irreps_out")
    if inputs != graph.values[value] or len({block.channels for block in inputs + outputs}) != 1:
        raise module.refusal("does not have the same number of channels in every block")
    components = sum(2 * block.degree + 1 for block in inputs)
    polynomials = []
    first_target = 0
    for block, contraction in zip(outputs, module.members("contractions", "mace.Contraction"), strict=True):
        width = 2 * block.degree + 1
        for order, weights in enumerate(_weights_by_order(contraction), start=1):
            coupling = contraction.tensor(f"U_matrix_{order}").reshape(width, *[components] * order, weights.shape[1])
            polynomials.append(_symmetrise(coupling, weights, first_target))
        first_target += width
    contract = _join(polynomials, graph.add_value(outputs), value)
    graph.operators.append(contract)
    return contract.output


def _weights_by_order(contraction: Module) -> list[Floats]:
    """Each is [E|1, paths, channels]."""
    correlation = int(contraction.setting("correlation"))
    # These are the generated einsums, and flags that only repeat that a weight is zero.
    contraction.ignore("graph_opt_main", "contractions_weighting", "contractions_features", "weights_max_zeroed")
    lower = contraction.child("weights")
    descending = [contraction.tensor("weights_max")]
    for index in range(correlation - 1):
        descending.append(lower.tensor(str(index)))
        contraction.ignore(f"weights_{index}_zeroed")
    return descending[::-1]


def _symmetrise(coupling: Floats, weights: Floats, first_target: int) -> _Polynomial:
    """Sum `coupling[target, a, b, ..., path]` over the orderings of a, b, ..., which all multiply one monomial."""
    entries = np.argwhere(coupling.any(axis=-1))
    rows = coupling[tuple(entries.T)]
    entries[:, 1:].sort(axis=1)
    terms, term_of_entry = np.unique(entries, axis=0, return_inverse=True)
    basis = np.zeros((len(terms), coupling.shape[-1]))
    np.add.at(basis, term_of_entry.ravel(), rows)
    # Antisymmetric parts cancel only to rounding. What float32 tensors leave is kept: MACE computes with it too.
    kept = (np.abs(basis) > 1e-13 * np.abs(rows).max(initial=0.0)).any(axis=1)
    terms = terms[kept].astype(np.int32)
    return _Polynomial(terms[:, 1:], terms[:, 0] + first_target, basis[kept], weights)


def _join(polynomials: list[_Polynomial], output: int, value: int) -> Contract:
    weights = np.concatenate([polynomial.weights for polynomial in polynomials], axis=1)
    targets = np.concatenate([polynomial.targets for polynomial in polynomials])
    monomials = np.full((len(targets), max(polynomial.monomials.shape[1] for polynomial in polynomials)), -1, np.int32)
    basis = np.zeros((len(targets), weights.shape[1]))
    row = column = 0
    for polynomial in polynomials:
        terms, paths = polynomial.basis.shape
        monomials[row : row + terms, : polynomial.monomials.shape[1]] = polynomial.monomials
        basis[row : row + terms, column : column + paths] = polynomial.basis
        row, column = row + terms, column + paths
    return Contract(output, value, monomials, targets, basis, weights)
