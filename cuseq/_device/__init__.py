"""The only code that touches CuPy. It finds devices, transfers arrays, and launches kernels."""

from cuseq._device.cpu import CPU, Array, Cpu
from cuseq._device.find import Device, common_device, device_named, device_of, is_array
from cuseq._device.gpu import Gpu, Limits
from cuseq._device.kernels import SECTOR_BYTES, WARP, WIDEST_LOAD_BYTES, Kernel, kernel

__all__ = [
    "CPU",
    "SECTOR_BYTES",
    "WARP",
    "WIDEST_LOAD_BYTES",
    "Array",
    "Cpu",
    "Device",
    "Gpu",
    "Kernel",
    "Limits",
    "common_device",
    "device_named",
    "device_of",
    "is_array",
    "kernel",
]
