"""Assembles the kernels with the oldest and newest NVRTC of CUDA 12 and 13, for each architecture. It needs no GPU.

Results are kept in .cache, so a run that was stopped resumes.
"""

import argparse
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.assembly.compilers import TARGETS
from tests.assembly.shapes import Survey
from tests.assembly.spread import spread
from tests.assembly.verdict import fault_of
from tests.emulator import Emulator, plugged_in


def _arguments():
    parser = argparse.ArgumentParser("python -m tests.assembly", description=__doc__)
    parser.add_argument("files", nargs="*", help="only these files of kernels_cu, such as rnn_solo")
    parser.add_argument("--compiler", default="", help="only the versions that begin with this, such as 12.9")
    parser.add_argument("--architecture", type=int, help="only this one, such as 120")
    parser.add_argument("--every-dtype", action="store_true", help="give every target all of its shapes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many compilers run at once")
    return parser.parse_args()


def _work(arguments):
    """The shapes of each target that was asked for."""
    with plugged_in(Emulator()) as emulator:
        survey = Survey(emulator)
        shapes_by_target = {target: survey.every_shape(target) for target in sorted(TARGETS)}
    shares = shapes_by_target if arguments.every_dtype else spread(shapes_by_target)
    return {
        target: [shape for shape in shapes if not arguments.files or shape.file in arguments.files]
        for target, shapes in shares.items()
        if target.compiler.startswith(arguments.compiler) and arguments.architecture in (None, target.architecture)
    }


def main():
    arguments = _arguments()
    work = _work(arguments)
    total, failures = sum(map(len, work.values())), 0
    if not total:
        return "no shape matches these arguments"
    print(f"{total} assemblies of {len(set().union(*work.values()))} shapes", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for target, shapes in work.items():
            faults = list(filter(None, pool.map(fault_of, shapes, itertools.repeat(target))))
            failures += len(faults)
            print(*faults, f"{target}: {len(shapes) - len(faults)} of {len(shapes)} passed", sep="\n", flush=True)
    return f"{failures} of {total} assemblies failed" if failures else None


if __name__ == "__main__":
    sys.exit(main())
