"""A stand-in for CUDA under the real CuPy. Kernels, ours and CuPy's, run on the CPU from NVRTC's own PTX.

It shows logic, barriers, bounds, alignment and the order of streams, and counts launches, uploads and waits. It shows
nothing of speed, memory ordering, or what the assembler makes of the PTX.

What the tests import of it at their top loads without CuPy, since their CPU cases also run on Windows and macOS.
"""

from tests.emulator.launching import KernelFault
from tests.emulator.machine import AMPERE, HOPPER, TURING, Card, Emulator

__all__ = ["AMPERE", "HOPPER", "TURING", "Card", "Emulator", "KernelFault", "plugged_in"]


def plugged_in(emulator):
    from tests.emulator import plugging

    return plugging.plugged_in(emulator)
