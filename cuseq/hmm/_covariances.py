"""Checking, factorising and updating covariances, on any device.

They are *diagonal*, of shape (components, features), or *full*, of (components, features, features). A feature's
*pivot* is its variance given the features before it. An update that would make a pivot 0, as a constant or a copied
feature does, keeps the pivot that it had. So no covariance becomes singular, and the likelihood still rises.
"""

import math
from typing import NamedTuple

import numpy as np

from cuseq._device import Array, device_of
from cuseq._ops.hmm import Normals

TYPES = "spherical", "diag", "full", "tied"
_ROUNDING = 1e-13  # a pivot below this share of the sums that it came from is 0
_LEAST_KEPT = 1e-10  # the share of its variance that such a pivot gets at least
_FIRST_PIVOT = 1e-7  # for a covariance that is singular from the start, as in hmmlearn
_RESOLUTION = 1e-28  # a variance below this share of the data's squares is only their rounding


class Factored(NamedTuple):
    covariances: Array
    pivots: Array  # (components, features)
    whitening: Array  # as in `Normals`

    def normals(self, means: Array) -> Normals:
        """Components that share a covariance are adjacent."""
        xp, sharers = device_of(means).xp, len(means) // len(self.pivots)
        parts = self.whitening, xp.log(2 * math.pi * self.pivots)
        return Normals(means, *(part if sharers == 1 else part.repeat(sharers, axis=0) for part in parts))


def check_positive(name: str, covariances: Array, is_full: bool, allows_zero: bool = False) -> None:
    if is_full and not np.allclose(covariances, covariances.swapaxes(-1, -2)):
        raise ValueError(f"{name} must be symmetric")
    variances = np.linalg.eigvalsh(covariances) if is_full else covariances
    if (variances < 0).any() or not (allows_zero or variances.all()):
        what = "an eigenvalue" if is_full else "a variance"
        raise ValueError(f"{name} must be positive definite, but has {what} of {variances.min():g}")


def factored(covariances: Array) -> Factored:
    return _factored(covariances, _FIRST_PIVOT, 0.0)


def refactored(covariances: Array, before: Factored, raw_variances: Array, means: Array) -> Factored:
    """`raw_variances` are about the means before the update, and so tell how much was lost to cancellation."""
    return _factored(covariances, before.pivots, _ROUNDING * raw_variances + _RESOLUTION * means * means)


def _factored(covariances: Array, kept: Array | float, noise: Array | float) -> Factored:
    xp = device_of(covariances).xp
    variances = diagonals(covariances)
    least = xp.maximum(noise + _ROUNDING * variances, 1e-280)
    kept = xp.maximum(kept, _LEAST_KEPT * variances)
    if covariances.ndim == 2:
        pivots = xp.where(variances > least, variances, kept)
        return Factored(pivots, pivots, pivots**-0.5)
    pivots, raised, inverse = eliminated(covariances, least, kept)
    mended = covariances + raised[:, :, None] * xp.eye(pivots.shape[1])
    return Factored(mended, pivots, inverse * pivots[:, :, None] ** -0.5)


def eliminated(matrices: Array, least: Array, kept: Array) -> tuple[Array, Array, Array]:
    """Factorise symmetric matrices as L D Lᵀ. A pivot that is not above `least` is raised to `kept`.

    Returns the diagonal of D, what was added to each matrix's diagonal, and the inverse of L.
    """
    xp, size = device_of(matrices).xp, matrices.shape[1]
    rows = xp.concatenate([matrices, xp.broadcast_to(xp.eye(size), matrices.shape)], axis=2)
    pivots = xp.empty(matrices.shape[:2])
    for at in range(size):
        pivots[:, at] = xp.where(rows[:, at, at] > least[:, at], rows[:, at, at], kept[:, at])
        live = slice(at + 1, size + at + 1)  # the columns that still change
        rows[:, at + 1 :, live] -= (rows[:, at + 1 :, at] / pivots[:, at, None])[:, :, None] * rows[:, at, None, live]
    return pivots, pivots - diagonals(rows[:, :, :size]), rows[:, :, size:]


def diagonals(covariances: Array) -> Array:
    return covariances if covariances.ndim == 2 else covariances.diagonal(axis1=1, axis2=2)


def squares(deviations: Array, is_full: bool) -> Array:
    return products(deviations, deviations, is_full)


def products(a: Array, b: Array, is_full: bool) -> Array:
    return a[:, :, None] * b[:, None, :] if is_full else a * b


def colouring(covariance: Array) -> Array:
    """The matrix that turns a row of white noise into this covariance's, as `RandomState.multivariate_normal` does."""
    _, variances, axes = np.linalg.svd(covariance if covariance.ndim == 2 else np.diag(covariance))
    return np.sqrt(variances)[:, None] * axes
