"""Reading `X` as numbers or as counts, and giving results for each row back in its form."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._api.forms import locate
from cuseq._device import CPU, Array, device_of
from cuseq._device.dtypes import is_float
from cuseq._interop import as_array
from cuseq._interop.columns import is_a
from cuseq._interop.foreign import on_host
from cuseq._interop.tables import is_table
from cuseq._layout.lod import LoD, check_rows
from cuseq._ops import hmm
from cuseq._ragged import Ragged
from cuseq.hmm._parameters import log_of, product

_LARGEST = 1e140  # so that sums of squares stay finite
_CPU_BLOCK, _GPU_BLOCK = 1 << 17, 1 << 23  # numbers
_LOG_ZERO = -1e150  # stands in for -inf, which a count of 0 would turn into NaN
_TABLED = 256
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_TABLED)])


class Observations:
    """`values` is contiguous float64, of shape (rows, features). Use it inside `with device:`."""

    def __init__(self, given: Any, lengths: Any) -> None:
        if isinstance(given, list) and given and getattr(given[0], "ndim", 0) == 2:  # as scikit-learn splits a Ragged
            given = Ragged.from_list(given)
        self._given = given
        array = _array_of(given, lengths)
        self.lod = given.lod if isinstance(given, Ragged) else _lod_of(lengths, len(array))
        check_rows("X", len(array), self.lod)
        self.device = device_of(array)
        self.xp = self.device.xp
        self.rows, self.features = array.shape
        self.names = _column_names(given)
        with self.device:
            self.values = self.device.contiguous(array, np.float64)
            self.least, self.most = self._range(self.values.min, self.values.max)
            self.has_missing = math.isnan(self.least)
            if self.has_missing:
                self.least, self.most = self._range_of_observed()
            if max(-self.least, self.most) > _LARGEST:
                self.refuse(f"must be finite and below {_LARGEST:g} in size", lambda block: abs(block) > _LARGEST)

    def blocks(self, width: int = 0) -> Iterator[slice]:
        """Ranges of rows for which temporary arrays of this width, or of that of the values, are small."""
        size = max((_CPU_BLOCK if self.device is CPU else _GPU_BLOCK) // max(width, self.features), 1)
        return (slice(first, first + size) for first in range(0, self.rows, size))

    def refuse(self, rule: str, is_wrong: Any, error: type[Exception] = ValueError) -> None:
        """Raise for the first value, if any, that `is_wrong` marks in a block of rows."""
        for rows in self.blocks():
            wrong = is_wrong(self.values[rows])
            if self.device.download(wrong.any()):
                at, feature = divmod(int(self.device.download(wrong).argmax()), wrong.shape[1])
                sequence, row = locate(self.lod, rows.start + at)
                value = self.device.download(self.values[rows.start + at])
                shown = f"{value[feature]:g}" if wrong.shape[1] == self.features else str(value.tolist())
                raise error(f"X {rule}, but row {row} of sequence {sequence} has {shown}")

    def refuse_unless_counts(self, what: str) -> None:
        self.refuse(f"must hold {what}, which are whole and not negative", lambda x: (x < 0) | (self.xp.floor(x) < x))

    def wrap(self, results: Array) -> Any:
        """One number or one vector for each row, in the form of `X`."""
        given, results = self._given, self.device.contiguous(results)
        if isinstance(given, Ragged):
            return given.with_values(results)
        if is_a(given, "pandas", "DataFrame"):
            pandas = sys.modules["pandas"]
            return (pandas.Series if results.ndim == 1 else pandas.DataFrame)(results, index=given.index)
        if not is_table(given):
            return results
        is_polars = is_a(given, "polars", "DataFrame")
        if results.ndim == 1:
            return sys.modules["polars"].Series(results) if is_polars else sys.modules["pyarrow"].array(results)
        columns = {str(state): column for state, column in enumerate(results.T)}
        return type(given)(columns) if is_polars else type(given).from_pydict(columns)

    def _range(self, *reductions: Any) -> list[float]:
        return [float(self.device.download(reduction())) if self.rows else 0.0 for reduction in reductions]

    def _range_of_observed(self) -> tuple[float, float]:
        """With 0 for what is missing."""
        filled = (self.xp.where(self.xp.isnan(self.values[rows]), 0.0, self.values[rows]) for rows in self.blocks())
        leasts, mosts = zip(*(self._range(block.min, block.max) for block in filled), strict=True)
        return min(leasts), max(mosts)


class Counts:
    """Rows of counts, which the Poisson and the multinomial emissions weigh by the logarithms of their rates."""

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


def _array_of(given: Any, lengths: Any) -> Array:
    is_ragged = isinstance(given, Ragged)
    if is_ragged and lengths is not None:
        raise TypeError("X is a Ragged, which has its own lengths; leave out lengths")
    array = as_array("X", given.values if is_ragged else _with_nan_for_nulls(given))
    if is_ragged and array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or not array.shape[1] or not (is_ragged or len(array)):
        advice = "; for one feature, use X.reshape(-1, 1)" * (array.ndim == 1)
        raise ValueError(f"X must have shape (rows, features), with at least one of each, not {array.shape}{advice}")
    if array.dtype.kind not in "biuf" and not is_float(array.dtype):
        raise ValueError(f"X must hold real numbers, not {array.dtype}")
    return array


def _with_nan_for_nulls(given: Any) -> Any:
    """Integers have no NaN, so they become floats first."""
    if isinstance(given, np.ma.MaskedArray) and given.dtype.kind in "biuf":
        return np.ma.filled(given.astype(np.float64), np.nan)
    if is_a(given, "pandas", "DataFrame"):
        return given.apply(lambda column: column.astype(np.float64) if column.dtype.kind in "biu" else column)
    if is_a(given, "polars", "DataFrame"):
        polars = sys.modules["polars"]
        return given.cast({polars.selectors.integer() | polars.selectors.boolean(): polars.Float64})
    if is_table(given):
        pyarrow = sys.modules["pyarrow"]
        columns = []
        for column in given.columns:
            is_whole = pyarrow.types.is_integer(column.type) or pyarrow.types.is_boolean(column.type)
            columns.append(column.cast("float64", safe=False) if is_whole else column)
        return pyarrow.table(columns, given.column_names)
    return given


def _lod_of(lengths: Any, rows: int) -> LoD:
    """As in hmmlearn, `lengths` may have any shape."""
    if isinstance(lengths, LoD):
        return lengths
    return LoD.from_lengths([rows] if lengths is None else on_host("lengths", lengths).reshape(-1))


def _column_names(given: Any) -> list[str] | None:
    if not is_table(given):
        return None
    names = given.column_names if is_a(given, "pyarrow", "Table", "RecordBatch") else list(given.columns)
    return names if all(isinstance(name, str) for name in names) else None
