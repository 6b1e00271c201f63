"""What defines one GRU layer of D directions, I inputs and H units. Gates are in the order r, z, n."""

from typing import NamedTuple

from cuseq._device import Array


class Cell(NamedTuple):
    reset_after: bool = True
    activation: str = "tanh"  # of the candidate: "tanh" or "relu"
    reverse: bool = False  # of direction 0; direction 1 runs the other way
    tf32: bool = False

    def reverses(self, direction: int) -> bool:
        return self.reverse != bool(direction)


class Layer(NamedTuple):
    w_ih: Array  # (D * 3H, I), or None if the input is already projected
    w_hh: Array  # (D, 3H, H)
    b_ih: Array  # (D, 3H) or None
    b_hh: Array  # (D, 3H) or None
