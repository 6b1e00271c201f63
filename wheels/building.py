"""Makes each wheel from one that has no kernels, and modules that Zig's Clang cross-compiles."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import setup
from wheels import DIST, ROOT, WORK
from wheels.targets import WINDOWS, Target
from wheels.tools import run_tool


def build(targets: list[Target]) -> None:
    """Leave in `dist` the source distribution, and the wheels of these targets and no others."""
    shutil.rmtree(DIST, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        without_kernels = _without_kernels(Path(folder))
        _compile(targets)
        for target in targets:
            _pack(target, without_kernels)


def _without_kernels(folder: Path) -> Path:
    """`build` makes the wheel from the source distribution, so nothing stale of the working tree gets into it."""
    run_tool("build", "--quiet", "--outdir", DIST, ROOT, env=os.environ | {"CUSEQ_BUILDS": "none"})
    (wheel,) = DIST.glob("*.whl")
    return Path(shutil.move(wheel, folder))


def _compile(targets: list[Target]) -> None:
    toolchains = {target: _toolchain(target) for target in targets}

    def compile_module(target: Target, build: str) -> None:
        folder = WORK / "modules" / target.tag
        toolchains[target].build(build, folder / f"{build}.o", folder / target.module_of(build))
        print(f"compiled {build} for {target.tag}", flush=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for job in [pool.submit(compile_module, target, build) for target in targets for build in target.builds]:
            job.result()


def _toolchain(target: Target) -> setup.Toolchain:
    python = target.platform.from_conda(f"python={target.python}", alone=True)
    major, minor = map(int, target.python.split("."))
    flags = ["-Werror", *[f"-DPy_LIMITED_API=0x{major:02x}{minor:02x}0000"] * target.is_stable]
    if target.platform is WINDOWS:
        headers = python / "include"
        libraries = [str(python / "libs" / f"python{major}{'' if target.is_stable else minor}.lib")]
    else:
        headers, libraries = python / "include" / f"python{target.python}", []
    compiler = [*setup.ZIG, "-target", target.platform.zig_target]
    return setup.Toolchain(compiler, target.platform.system, [*flags, f"-isystem{headers}"], libraries)


def _pack(target: Target, without_kernels: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_tool("wheel", "unpack", "--dest", folder, without_kernels)
        (tree,) = Path(folder).iterdir()
        for module in map(target.module_of, target.builds):
            shutil.copy(WORK / "modules" / target.tag / module, tree / module)
        (description,) = tree.glob("*.dist-info/WHEEL")
        text = description.read_text().replace("Root-Is-Purelib: true", "Root-Is-Purelib: false")
        description.write_text(text.replace("Tag: py3-none-any", f"Tag: {target.tag}"))
        run_tool("wheel", "pack", "--dest-dir", DIST, tree)
