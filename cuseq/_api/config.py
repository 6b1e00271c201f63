"""What this installation can do."""

import platform
import sys

import numpy as np

from cuseq._device.driver import driver_version
from cuseq._device.find import all_gpus
from cuseq._ops.crf import gpu as crf
from cuseq._ops.gru import time_loops
from cuseq._version import __version__


def show_config() -> None:
    """Print the versions, each GPU and the kernels that it qualifies for, or why no GPU can be used."""
    print(f"cuseq {__version__}, Python {platform.python_version()}, NumPy {np.__version__}, {sys.platform}")
    try:
        gpus = all_gpus()
    except RuntimeError as error:
        print(f"Running on NumPy; {error}")
        return
    cupy, driver = gpus[0].xp, driver_version()
    nvrtc = ".".join(map(str, cupy.cuda.nvrtc.getVersion()))
    print(f"CuPy {cupy.__version__}, NVRTC {nvrtc}, driver for CUDA {driver // 1000}.{driver % 1000 // 10}")
    for gpu in gpus:
        print(f"{gpu.name}: {gpu.describe()}")
        for kernel, serves in (time_loops.describe(gpu.limits) | crf.describe()).items():
            print(f"  {kernel:<14}{serves}")
