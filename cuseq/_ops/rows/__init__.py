"""Copying whole rows, of any dtype and shape. An index is a NumPy array, or is on the same device as the rows.

`reference.py` says what each operation takes and gives.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cuseq._device import Array, Device
from cuseq._layout.lod import LoD
from cuseq._ops.rows import cpu, gpu, reference
from cuseq._ops.table import ArrayProblem, Implementation, Operation, on_any_gpu, on_numpy


class _Numbering(NamedTuple):
    device: Device


def _scattering(device: Device, array: Array, index: Array, out: Array) -> ArrayProblem:
    is_plain = array.flags.c_contiguous and out.flags.c_contiguous and out.dtype == array.dtype
    return ArrayProblem(device, array.dtype, is_plain)


def copying(
    on_gpu: Callable[..., Any],
    compiled: Implementation[ArrayProblem],
    in_numpy: Callable[..., Any],
    file: str = "trans_map",
) -> Operation[ArrayProblem]:
    """An operation that takes rows of any dtype. It is named after `in_numpy`, and its GPU kernels are in `file`."""
    on_cpu = [compiled, on_numpy(in_numpy)]
    return Operation(in_numpy.__name__, on_gpu=[on_any_gpu(file, on_gpu)], on_cpu=on_cpu)


gather = copying(gpu.gather, cpu.GATHER, reference.gather)
scatter = Operation(
    "scatter",
    _scattering,
    on_gpu=[on_any_gpu("trans_map", gpu.scatter)],
    on_cpu=[cpu.SCATTER, on_numpy(reference.scatter)],
)
to_time_major = copying(gpu.to_time_major, cpu.TO_TIME_MAJOR, reference.to_time_major)
from_time_major = copying(gpu.from_time_major, cpu.FROM_TIME_MAJOR, reference.from_time_major)
pad = copying(gpu.pad, cpu.PAD, reference.pad)
unpad = copying(gpu.unpad, cpu.UNPAD, reference.unpad)
# For a model's input. Its kernels may need the sequences sorted by length, so that order is uploaded with the offsets.
unpad_for_model = copying(gpu.unpad_for_model, cpu.UNPAD, reference.unpad)
check_index = Operation(
    "check_index", on_gpu=[on_any_gpu("check_index", gpu.check_index)], on_cpu=[on_numpy(reference.check_index)]
)
_number_rows = Operation(
    "number_rows",
    lambda device, *_: _Numbering(device),
    on_gpu=[on_any_gpu("number_rows", gpu.number_rows)],
    on_cpu=[on_numpy(reference.number_rows)],
)


def number_rows(device: Device, lod: LoD, by_place: bool) -> Array:
    """For each row, the index of its sequence or else its position in that sequence, as int64 on `device`."""
    with device:
        return _number_rows.run(device, lod, by_place)
