"""Builds the CPU kernels; setup.cfg holds every other setting. Without a C++ compiler, cuseq installs without them."""

import copy
import os
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = [
    *("-std=c++17", "-O3", "-g0", "-Wall", "-Wextra", "-fvisibility=hidden", "-pthread"),
    "-ffp-contract=off",  # only the source says what is fused, so that a row's bits do not depend on its loop
    *("-fno-trapping-math", "-fno-math-errno"),  # these two change no result
]
BUILDS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    BUILDS["avx2"] = ["-mavx2", "-mfma"]
    BUILDS["avx512"] = ["-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"]


class BuildApart(build_ext):
    """The builds have one source, so each needs its own folder for the object file. They then run side by side."""

    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or len(BUILDS)

    def build_extension(self, extension):
        apart = copy.copy(self)
        apart.build_temp = os.path.join(self.build_temp, extension.name)
        build_ext.build_extension(apart, extension)


def kernels(build, flags):
    return Extension(
        f"cuseq._device._{build}",
        ["kernels_cpp/module.cpp"],
        depends=sorted(path.as_posix() for path in Path("kernels_cpp").glob("*.h")),
        define_macros=[("MODULE", f"_{build}")],
        extra_compile_args=FLAGS + flags,
        extra_link_args=["-pthread"],
        optional=True,
    )


if __name__ == "__main__":
    wanted = os.environ.get("CUSEQ_BUILDS", "").split() or BUILDS
    setup(ext_modules=[kernels(build, BUILDS[build]) for build in wanted], cmdclass={"build_ext": BuildApart})
