"""The only code that touches CuPy: where arrays live, and how kernels are loaded and launched."""

from cuseq._device.cpu import CPU, Array, Cpu
from cuseq._device.find import Device, as_array, by_device, common_device, device_named, device_of, is_array
from cuseq._device.gpu import Gpu, Limits
from cuseq._device.kernels import Kernel, kernel, log_choice

__all__ = [
    "CPU",
    "Array",
    "Cpu",
    "Device",
    "Gpu",
    "Kernel",
    "Limits",
    "as_array",
    "by_device",
    "common_device",
    "device_named",
    "device_of",
    "is_array",
    "kernel",
    "log_choice",
]
