"""Checking a model's attributes and priors, and the arithmetic that its updates share."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from cuseq._device import Array, Gpu, device_of
from cuseq._interop.foreign import on_host
from cuseq._layout.integers import whole_number

# Less weight than this is none: its last digits would be lost to underflow.
LEAST_WEIGHT = 1e-290


def count_of(model: Any, name: str, least: int = 1) -> int:
    return whole_number(name, getattr(model, name), least)


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def numbers(name: str, value: Any) -> Array:
    """Finite float64 on the host. It may be the caller's own array, so nothing may write to it."""
    array = on_host(name, value)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers")
    return array.astype(np.float64, copy=False)


def fitted(model: Any, name: str) -> Array:
    if not hasattr(model, name):
        raise NotFittedError(f"this {type(model).__name__} has no {name.lstrip('_')}; call fit, or set it")
    return numbers(name, getattr(model, name))


def attribute(model: Any, name: str, **sizes: int | None) -> Array:
    return shaped(name, fitted(model, name), **sizes)


def shaped(name: str, array: Array, **sizes: int | None) -> Array:
    """Check the axes of an array. A size of None is any but 0. An axis that repeats has `_again` in its name."""
    fits = array.ndim == len(sizes) and all(
        n and size in (n, None) for n, size in zip(array.shape, sizes.values(), strict=True)
    )
    if not fits:
        wanted = ", ".join(
            axis.removesuffix("_again") + ("" if size is None else f"={size}") for axis, size in sizes.items()
        )
        raise ValueError(f"{name} must have shape ({wanted}), not {array.shape}")
    return array


def probabilities(model: Any, name: str, **sizes: int | None) -> Array:
    """An attribute whose last axis is a distribution."""
    array = attribute(model, name, **sizes)
    if array.min() < 0:
        raise ValueError(f"{name} must not be negative, but holds {array.min():g}")
    sums = np.atleast_1d(array.sum(axis=-1))
    worst = np.abs(sums - 1).argmax()
    if abs(sums[worst] - 1) > 1e-5 + 1e-8:  # as `np.allclose`
        which = "" if array.ndim == 1 else f" in each row, but row {worst} sums to"
        raise ValueError(f"{name} must sum to 1{which or ', not'} {sums[worst]:.6g}")
    return array


def prior(model: Any, name: str, shape: tuple[int, ...], default: float = 0.0) -> Array:
    """A setting that is one number or broadcasts to this shape, as a view of that shape."""
    value = getattr(model, name)
    array = numbers(name, default if value is None else value)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} must be a number or broadcast to the shape {shape}, but has {array.shape}") from None


def ratio(numerators: Array, denominators: Array, otherwise: Array) -> Array:
    """Where a denominator has no weight, as for a state that is never visited, this gives `otherwise`."""
    xp, has_weight = device_of(numerators).xp, denominators > LEAST_WEIGHT
    return xp.where(has_weight, numerators / xp.where(has_weight, denominators, 1.0), otherwise)


def normalised(counts: Array, otherwise: Array) -> Array:
    """Distributions along the last axis. A count that a prior has made negative is 0."""
    counts = device_of(counts).xp.maximum(counts, 0.0)
    return ratio(counts, counts.sum(axis=-1, keepdims=True), otherwise)


@np.errstate(divide="ignore")
def log_of(array: Array) -> Array:
    return device_of(array).xp.log(array)


def product(a: Array, b: Array) -> Array:
    device = device_of(a)
    return device.matmul(a, b) if isinstance(device, Gpu) else a @ b


def draw_from(distribution: Array, random: np.random.RandomState) -> int:
    """One outcome, given the running sums of their probabilities. The last sum may be just below 1."""
    return int(distribution.searchsorted(random.random_sample() * distribution[-1], side="right"))
