"""Rows of counts, which the Poisson and the multinomial emissions both weigh by the logarithms of their rates."""

import math

import numpy as np

from cuseq._device import Array, device_of
from cuseq._ops import hmm
from cuseq.hmm._observations import Observations
from cuseq.hmm._parameters import log_of, product

_LOG_ZERO = -1e150  # stands in for -inf, which a count of 0 would turn into NaN
_TABLED = 256
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_TABLED)])


class Counts:
    def __init__(self, data: Observations, states: int) -> None:
        xp = self.xp = data.xp
        self._is_by_state = hmm.is_by_state(data.device, states)
        self.is_observed = (~xp.isnan(data.values)).astype(np.float64) if data.has_missing else None
        self.values = xp.fmax(data.values, 0.0) if data.has_missing else data.values  # with 0 for what is missing
        self.log_factorials = xp.empty(data.rows)  # their sum in each row
        for rows in data.blocks():
            self.log_factorials[rows] = log_factorial(self.values[rows]).sum(axis=1)

    def times(self, rows: Array, by_state: Array) -> Array:
        """`rows @ by_state.T`, in the order of memory that the chain prefers."""
        return product(by_state, rows.T).T if self._is_by_state else product(rows, by_state.T)

    def finite_log(self, rates: Array) -> Array:
        return self.xp.maximum(log_of(rates), _LOG_ZERO)

    def with_infinities(self, sums: Array) -> Array:
        """Sums of counts times `finite_log`, with -inf where a count has a rate of 0."""
        self.xp.copyto(sums, -np.inf, where=sums < _LOG_ZERO / 2)
        return sums


def log_factorial(counts: Array) -> Array:
    """From a table, or else by Stirling's series, whose next term is below the rounding."""
    device = device_of(counts)
    xp = device.xp
    large = xp.maximum(counts, _TABLED)
    series = (
        (large + 0.5) * xp.log(large)
        - large
        + (0.5 * math.log(2 * math.pi) + (1 - 1 / (30 * large * large)) / (12 * large))
    )
    tabled = device.upload(_LOG_FACTORIALS).take(xp.minimum(counts, _TABLED - 1).astype(np.int64))
    return xp.where(counts < _TABLED, tabled, series)
