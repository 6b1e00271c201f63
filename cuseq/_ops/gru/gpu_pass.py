"""What every GRU kernel is given for one forward or backward pass: the `Layer` of gru.cuh."""

from typing import Any, NamedTuple

from cuseq._device import Array, Gpu, Kernel, kernel
from cuseq._layout.lod import LoD
from cuseq._ops.gru.layer import Cell, Layer


class Pass(NamedTuple):
    projected: Array
    recurrent: Array
    previous: Array
    states: Array
    b_ih: Array
    b_hh: Array
    initial: Array
    last: Array
    lod: LoD
    cell: Cell

    @classmethod
    def of(
        cls,
        gpu: Gpu,
        lod: LoD,
        layer: Layer,
        cell: Cell,
        initial: Array,
        projected: Array,
        states: Array,
        recurrent: Array = None,
        previous: Array = None,
    ) -> "Pass":
        """The last two arrays make it a backward pass."""
        directions, _, hidden = layer.w_hh.shape
        b_ih, b_hh, initial = (None if a is None else gpu.contiguous(a) for a in (layer.b_ih, layer.b_hh, initial))
        last = gpu.empty((directions, len(lod.lengths), hidden), states.dtype)
        return cls(projected, recurrent, previous, states, b_ih, b_hh, initial, last, lod, cell)

    @property
    def backward(self) -> bool:
        return self.previous is not None

    def arguments(self) -> tuple[Any, ...]:
        directions, sequences, hidden = self.last.shape
        return *self[:8], len(self.states), sequences, hidden, directions, self.cell.reverse

    def kernel(self, file: str, function: str | None = None, **macros: int) -> Kernel:
        return kernel(
            file,
            function,
            REAL=self.states.dtype,
            RESET_AFTER=self.cell.reset_after,
            RELU=self.cell.activation == "relu",
            BACKWARD=self.backward,
            **macros,
        )
