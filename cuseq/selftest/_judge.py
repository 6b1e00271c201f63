"""Runs one check on its implementation and on the reference, and compares the two."""

from typing import Any, NamedTuple

import numpy as np

from cuseq._device import CPU, Array, Device, device_named
from cuseq._ops.table import cpu_kernels, forced
from cuseq._ragged import Ragged
from cuseq.selftest._checks import Check
from cuseq.selftest._inputs import widened

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"


class Outcome(NamedTuple):
    result: str
    note: str


def judge(check: Check, device_name: str) -> Outcome:
    try:
        with device_named(device_name) as device, forced(check.implementation):
            answer = _on_host(device, check.job(device.upload))
        with cpu_kernels(None), forced("numpy"):
            expected = _on_host(CPU, check.job(widened))
        error = largest_error(answer, expected)
    except Exception as failure:
        return _skip_or_failure(check, failure)
    if error <= check.tolerance:
        return Outcome(PASSED, f"error {error:.1e}" if error else "exact")
    return Outcome(FAILED, f"error {error:.1e}, where {check.tolerance:g} is allowed")


def _skip_or_failure(check: Check, failure: Exception) -> Outcome:
    _, refused, reason = str(failure).partition(f"; not {check.implementation}: ")  # as `_ops/table.py` words it
    if refused or isinstance(failure, ModuleNotFoundError):
        return Outcome(SKIPPED, reason or str(failure))
    return Outcome(FAILED, f"{type(failure).__name__}: {' '.join(str(failure).split())[:300]}")


def largest_error(answer: Any, expected: Any) -> float:
    """The largest difference, relative to the largest expected magnitude where that is above 1."""
    if isinstance(expected, tuple):
        return float(np.max([largest_error(*pair) for pair in zip(answer, expected, strict=True)]))
    if answer.shape != expected.shape:
        raise ValueError(f"the answer has shape {answer.shape}, not {expected.shape}")
    differs = answer != expected  # equal infinities have no difference to take
    if not differs.any():
        return 0.0
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
    return float(np.abs(answer[differs].astype(float) - expected[differs].astype(float)).max() / scale)


def _on_host(device: Device, results: tuple[Any, ...]) -> tuple[Array, ...]:
    arrays = (result.values if isinstance(result, Ragged) else result for result in results)
    return tuple(array if isinstance(array, np.ndarray) else device.download(array) for array in arrays)
