"""Run each kernel once against the NumPy reference, and print a table to paste into a bug report.

It checks the first visible GPU or, if that cannot be used, the CPU kernels. The exit status is 1 if a check fails,
or if none can run.
"""

import argparse
import sys

import cuseq
from cuseq._device import device_named
from cuseq.selftest._checks import ON_CPU, ON_GPU
from cuseq.selftest._runner import print_table


def _main() -> int:
    argparse.ArgumentParser(prog="python -m cuseq.selftest", description=__doc__).parse_args()
    cuseq.show_config()  # which also says why no GPU can be used
    try:
        device_named("cuda")
    except RuntimeError:
        return print_table(ON_CPU, "cpu")
    return print_table(ON_GPU, "cuda")


if __name__ == "__main__":
    sys.exit(_main())
