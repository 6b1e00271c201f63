"""Reductions, softmax and repetition on PyTorch's own operations, with the kernels' results and gradients."""

import torch
from torch import Tensor

from cuseq._ops.segment import KINDS
from cuseq.torch._dtypes import widened
from cuseq.torch._fallback import is_transforming
from cuseq.torch._forms import column
from cuseq.torch._tracing import is_readable


class Sequences:
    """Which sequence owns each row. Nothing is padded, and no size depends on a tensor's values."""

    def __init__(self, offsets: Tensor, rows: int, device: torch.device) -> None:
        self.offsets = offsets.to(device, torch.int64)
        self.lengths = self.offsets[1:] - self.offsets[:-1]
        edges = torch.arange(rows + 1, device=device)
        ends_here = torch.zeros_like(edges).scatter_add(0, self.offsets[1:], torch.ones_like(self.lengths))
        self.row_numbers = edges[:-1]
        self.owners = ends_here.cumsum(0)[:-1]

    def repeat(self, one_each: Tensor) -> Tensor:
        return widened(one_each).index_select(0, self.owners).to(one_each.dtype)

    def reduce(self, values: Tensor, operation: str) -> Tensor:
        if operation == "any":
            return self._sum((values != 0).long()) > 0
        if operation == "all":
            return self._sum((values == 0).long()) == 0
        kind = KINDS[operation]
        if kind.gives_positions:
            positions = self._first_extremes(values, kind.base) - column(self.offsets[:-1], values)
            return torch.where(column(self.lengths, values) > 0, positions, -1)
        if kind.base in ("min", "max"):
            return _rows_at(values, self._first_extremes(values.detach(), operation), _identity(values, operation))
        method = {"sum": self._sum, "mean": self._mean, "prod": self._product, "logsumexp": self._logsumexp}[operation]
        return method(widened(values)).to(values.dtype)

    def softmax(self, values: Tensor) -> Tensor:
        wide = widened(values)
        terms = (wide - self.repeat(self._extremes(wide.detach(), "max"))).exp()
        return (terms / self.repeat(self._sum(terms))).to(values.dtype)

    def products_of_others(self, values: Tensor) -> Tensor:
        """For each row, the product of the other rows of its sequence. Nothing is divided, so zeros do no harm."""
        before = self.row_numbers - self.repeat(self.offsets[:-1])
        after = self.repeat(self.offsets[1:]) - 1 - self.row_numbers
        return self._products_before(values, before) * self._products_before(values.flip(0), after.flip(0)).flip(0)

    def _fold(self, values: Tensor, reduction: str, identity: float) -> Tensor:
        start = values.new_full((self.lengths.shape[0], *values.shape[1:]), identity)
        index = column(self.owners, values).expand_as(values)
        if reduction == "sum":
            return start.scatter_add(0, index, values)
        return start.scatter_reduce(0, index, values, reduction)

    def _sum(self, values: Tensor) -> Tensor:
        return self._fold(values, "sum", 0)

    def _mean(self, values: Tensor) -> Tensor:
        lengths = column(self.lengths, values)
        return torch.where(lengths > 0, self._sum(values) / lengths.clamp(min=1), torch.nan)

    def _product(self, values: Tensor) -> Tensor:
        if not is_transforming():
            return self._fold(values, "prod", 1)
        # That has no forward-mode derivative, and its gradient branches on the values.
        running = values * self._products_before(values, self.row_numbers - self.repeat(self.offsets[:-1]))
        last_rows = torch.where(self.lengths > 0, self.offsets[1:] - 1, values.shape[0])
        return _rows_at(running, column(last_rows, values).expand(-1, *values.shape[1:]), 1)

    def _products_before(self, values: Tensor, positions: Tensor) -> Tensor:
        """For each row, the product of the `positions` rows before it. Each step doubles the rows that are covered."""
        longest = int(self.lengths.max()) if self.lengths.numel() and is_readable(self.lengths) else values.shape[0]
        positions = column(positions, values)
        products, covered = torch.where(positions >= 1, values.roll(1, 0), 1), 1
        while covered < longest:
            products = products * torch.where(positions >= covered, products.roll(covered, 0), 1)
            covered *= 2
        return products

    def _logsumexp(self, values: Tensor) -> Tensor:
        peaks = self._extremes(values.detach(), "max")
        is_void = peaks == -torch.inf
        sums = self._sum((values - self.repeat(peaks.masked_fill(is_void, 0))).exp())
        return peaks + sums.masked_fill(is_void, 1).log().masked_fill(peaks == torch.inf, 0)

    def _extremes(self, values: Tensor, operation: str) -> Tensor:
        return self._fold(values, "amin" if operation == "min" else "amax", _identity(values, operation))

    def _first_extremes(self, values: Tensor, operation: str) -> Tensor:
        """The first row that holds each extreme, or else NaN. An empty sequence gets the row after the last."""
        values = values.long() if values.dtype == torch.bool else widened(values)
        is_nan = values != values
        is_extreme = values == self.repeat(self._extremes(values, operation))
        # Some runtimes' minimum and maximum drop a NaN, so it is looked for apart.
        has_nan = self.repeat(self._sum(is_nan.long())) > 0
        rows = self.offsets[-1]
        candidates = torch.where(is_nan | (is_extreme & ~has_nan), column(self.row_numbers, values), rows)
        return self._extremes(candidates, "min").minimum(rows)


def _identity(values: Tensor, operation: str) -> float:
    if values.dtype == torch.bool:
        return operation == "min"
    if values.is_floating_point():
        return torch.inf if operation == "min" else -torch.inf
    return torch.iinfo(values.dtype).max if operation == "min" else torch.iinfo(values.dtype).min


def _rows_at(values: Tensor, rows: Tensor, fill: float) -> Tensor:
    """Each feature from its own row. The row after the last holds `fill`."""
    return torch.cat([values, values.new_full((1, *values.shape[1:]), fill)]).gather(0, rows)
