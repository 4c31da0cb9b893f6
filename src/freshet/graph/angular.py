"""Coupling tensors and spherical harmonics in e3nn's real basis."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from freshet.graph import Floats

_OFF, _AXIAL = math.sqrt(15) / 2, math.sqrt(5) / 2
# [6, 3, 3]: the identity, and then the traceless T with r T r = r^2 Y_2.
SYMMETRIC_TENSORS: Floats = np.array(
    [
        np.eye(3),
        [[0, 0, _OFF], [0, 0, 0], [_OFF, 0, 0]],
        [[0, _OFF, 0], [_OFF, 0, 0], [0, 0, 0]],
        np.diag([-_AXIAL, 2 * _AXIAL, -_AXIAL]),
        [[0, 0, 0], [0, 0, _OFF], [0, _OFF, 0]],
        np.diag([-_OFF, 0, _OFF]),
    ]
)


@functools.cache
def wigner_3j(first: int, second: int, third: int) -> Floats:
    """Of norm 1, with the signs of e3nn 0.5 and later. Shape [2 first + 1, 2 second + 1, 2 third + 1]."""
    standard = np.zeros((2 * first + 1, 2 * second + 1, 2 * third + 1))
    for m1 in range(-first, first + 1):
        for m2 in range(max(-second, -third - m1), min(second, third - m1) + 1):
            standard[first + m1, second + m2, third + m1 + m2] = _clebsch_gordan(first, m1, second, m2, third)
    bases = _complex_from_real(first), _complex_from_real(second), _complex_from_real(third).conj()
    real = np.einsum("ijk,ia,jb,kc->abc", standard, *bases, optimize=True).real
    return without_noise(real / np.linalg.norm(real))


def without_noise(coupling: Floats) -> Floats:
    """Rounding leaves specks where a coupling tensor is zero, and kernels would spend arithmetic on them."""
    return np.where(np.abs(coupling) < 1e-12 * np.abs(coupling).max(), 0.0, coupling)


def harmonics(degree: int, vectors: Floats) -> Floats:
    """r^l Y_l with "component" normalisation, from [n, 3] to [n, 2 l + 1]."""
    points = np.vstack([vectors, [0.0, 1.0, 0.0]])
    values = np.ones((len(points), 1))
    for lower in range(degree):
        values = np.einsum("abk,na,nb->nk", wigner_3j(lower, 1, lower + 1), values, points)
    # On the polar axis, which is y, only the middle component is left.
    return np.asarray(values[:-1] * math.sqrt(2 * degree + 1) / values[-1, degree])


def symmetric_components(matrices: Floats) -> Floats:
    """From [..., 3, 3] to [..., 6]: the factors of SYMMETRIC_TENSORS that add up to each one's symmetric part."""
    products = np.einsum("...ab,kab->...k", matrices, SYMMETRIC_TENSORS)
    return without_noise(products / np.square(SYMMETRIC_TENSORS).sum(axis=(1, 2)))


def _clebsch_gordan(l1: int, m1: int, l2: int, m2: int, l3: int) -> float:
    """Racah's formula, without the factor that depends on the degrees alone."""
    m3, excess = m1 + m2, l1 + l2 - l3
    total = 0.0
    for k in range(excess + 1):
        counts = (k, excess - k, l1 - m1 - k, l2 + m2 - k, l3 - l2 + m1 + k, l3 - l1 - m2 + k)
        if min(counts) >= 0:
            total += (-1) ** k / math.prod(map(math.factorial, counts))
    return total * math.sqrt(math.prod(map(math.factorial, (l1 + m1, l1 - m1, l2 + m2, l2 - m2, l3 + m3, l3 - m3))))


def _complex_from_real(degree: int) -> NDArray[np.complex128]:
    """[complex component, real component], with the phase that makes coupling tensors real."""
    matrix = np.zeros((2 * degree + 1, 2 * degree + 1), np.complex128)
    matrix[degree, degree] = 1
    for m in range(1, degree + 1):
        pair = [degree - m, degree + m]
        matrix[np.ix_(pair, pair)] = np.array([[-1j, 1], [1j * (-1) ** m, (-1) ** m]]) / math.sqrt(2)
    return matrix * (-1j) ** degree
