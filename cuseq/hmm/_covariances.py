"""Checking, factorising and updating covariances, on any device.

They are *diagonal*, of shape (components, features), or *full*, of (components, features, features). A feature's
*pivot* is its variance given the features before it. If an update would leave a pivot that is only rounding, as a
constant or a copied feature does, it keeps the pivot that it had. So no covariance becomes singular.

A pivot is the variance of a weighted sum of features, which is a row of the inverse of L in L D Lᵀ. Its rounding is in
proportion to its *scale*: the variance that the sum would have if none of its terms cancelled.
"""

import math
from typing import NamedTuple

import numpy as np

from cuseq._device import Array, device_of
from cuseq._ops.hmm import Normals
from cuseq.hmm._parameters import one_of

_TYPES = "spherical", "diag", "full", "tied"
_CANCELLATION = 1e-13  # a pivot below this share of the sums of squares that it came from is 0
_LEAST_SHARE = 1e-11  # and so is one below this share of its scale
_KEPT_SHARE = 1e-9  # of its scale, which such a pivot gets at least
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


def are_full(covariance_type: str) -> bool:
    return one_of("covariance_type", covariance_type, _TYPES) in ("full", "tied")


def check_positive(name: str, covariances: Array, is_full: bool, allows_zero: bool = False) -> None:
    if is_full and not np.allclose(covariances, covariances.swapaxes(-1, -2)):
        raise ValueError(f"{name} must be symmetric")
    variances = np.diagonal(covariances, axis1=-2, axis2=-1) if is_full else covariances
    if variances.min() < 0 or not (allows_zero or variances.all()):
        raise ValueError(f"{name} must be positive definite, but has a variance of {variances.min():g}")
    if is_full:  # as correlations, or features of large units would swamp the others
        deviations = np.sqrt(np.where(variances > 0, variances, 1))
        least = np.linalg.eigvalsh(covariances / deviations[..., None] / deviations[..., None, :]).min()
        if least <= (-_LEAST_SHARE if allows_zero else 0):
            raise ValueError(f"{name} must be positive definite, but its correlations have an eigenvalue of {least:g}")


def factored(covariances: Array) -> Factored:
    return _factored(covariances, _FIRST_PIVOT, 0.0)


def refactored(covariances: Array, before: Factored, raw_variances: Array, means: Array) -> Factored:
    """`raw_variances` are about the means before the update, and so tell how much was lost to cancellation."""
    return _factored(covariances, before.pivots, _CANCELLATION * raw_variances + _RESOLUTION * means * means)


def _factored(covariances: Array, kept: Array | float, noise: Array | float) -> Factored:
    xp = device_of(covariances).xp
    least = xp.maximum(noise, 1e-280)
    if covariances.ndim == 2:
        pivots = xp.where(covariances > least, covariances, kept)
        return Factored(pivots, pivots, pivots**-0.5)
    if xp is np and (quick := _by_lapack(covariances, least)):
        return quick
    pivots, raised, inverse = eliminated(covariances, least, kept)
    mended = covariances + raised[:, :, None] * xp.eye(pivots.shape[1])
    return Factored(mended, pivots, inverse * pivots[:, :, None] ** -0.5)


def _by_lapack(covariances: Array, least: Array | float) -> Factored | None:
    """None if some pivot must be raised."""
    try:
        lower = np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        return None
    deviations, pivots = np.sqrt(diagonals(covariances)), np.square(diagonals(lower))
    scaled = np.tril(np.linalg.inv(lower / deviations[:, :, None]))  # which whitens the features of variance 1
    scales = pivots * np.square(np.abs(scaled).sum(axis=2))
    is_sound = (pivots > least + _LEAST_SHARE * scales).all()
    return Factored(covariances, pivots, scaled / deviations[:, None, :]) if is_sound else None


def eliminated(
    matrices: Array, least: Array | float, kept: Array | float, share: float = _LEAST_SHARE
) -> tuple[Array, Array, Array]:
    """Factorise symmetric matrices as L D Lᵀ. A pivot must exceed `least` and a `share` of its scale, or is `kept`.

    Returns the diagonal of D, what was added to each matrix's diagonal, and the inverse of L.
    """
    xp, size = device_of(matrices).xp, matrices.shape[1]
    rows = xp.concatenate([matrices, xp.broadcast_to(xp.eye(size), matrices.shape)], axis=2)
    pivots, deviations = xp.zeros(matrices.shape[:2]), xp.sqrt(abs(diagonals(matrices)))
    least, kept = pivots + least, pivots + kept
    for at in range(size):
        pivot, scale = rows[:, at, at], xp.square((abs(rows[:, at, size:]) * deviations).sum(axis=1))
        pivots[:, at] = xp.where(
            pivot > least[:, at] + share * scale, pivot, xp.maximum(kept[:, at], _KEPT_SHARE * scale)
        )
        deviations[:, at] = xp.maximum(deviations[:, at], xp.sqrt(pivots[:, at]))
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
