"""Which shapes each target assembles, since all of them on all targets would take ten times as long.

A shape is a geometry and a variant: its dtypes and arithmetic. Of all pairs of a shape and a target, enough are taken
that every target has every geometry, every compiler has every variant, and every shape is assembled somewhere.
"""

import functools
import zlib

import numpy as np

_ARITHMETIC = {"OP", "RELU", "PEEPHOLES", "RESET_AFTER"}
_FOLLOWING_THE_DTYPE = {"INFINITY_BITS", "ROWS", "SPARE", "GROUP", "ITEMS"}


def _is_variant(name, value):
    """Any other macro is geometry, so a new one is assembled on every target."""
    return isinstance(value, np.dtype) or name in _ARITHMETIC | _FOLLOWING_THE_DTYPE


@functools.cache
def geometry_of(shape):
    return shape.file, *(macro for macro in shape.macros if not _is_variant(*macro))


@functools.cache
def variant_of(shape):
    return shape.file, *(macro for macro in shape.macros if _is_variant(*macro))


def spread(shapes_by_target):
    """Each target's share of its shapes."""
    pairs = [(shape, target) for target, shapes in shapes_by_target.items() for shape in shapes]
    pairs.sort(key=lambda pair: zlib.crc32(f"{pair[1]} {pair[0]}".encode()))  # a shuffle that every run repeats
    shares, covered = {target: [] for target in shapes_by_target}, set()
    for least_gain in (3, 2, 1):
        for shape, target in pairs:
            gain = {(geometry_of(shape), target), (variant_of(shape), target.compiler), shape} - covered
            if len(gain) >= least_gain:
                shares[target].append(shape)
                covered |= gain
    return shares
