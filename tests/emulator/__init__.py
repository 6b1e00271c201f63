"""A stand-in for CuPy that runs the real `.cu` files on the CPU, under the real `cuseq._device`.

It shows logic, barriers, bounds and alignment, and counts launches, uploads and waits. It shows nothing of
speed, memory ordering or CuPy's own behaviour.
"""

from tests.emulator.machine import AMPERE, HOPPER, TURING, Card, Emulator, KernelFault

__all__ = ["AMPERE", "HOPPER", "TURING", "Card", "Emulator", "KernelFault"]
