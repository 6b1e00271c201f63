"""No kernel and no launch shape escapes `python -m tests.assembly`. Nothing is compiled here."""

import re

import pytest

from cuseq._device.kernels import FOLDER
from tests.assembly import calls
from tests.assembly.compilers import NEWEST_12, NEWEST_13, OLDEST_12, Target
from tests.assembly.spread import geometry_of, spread, variant_of

pytestmark = pytest.mark.slow

HOPPER = Target(NEWEST_13, 90)
_GLOBAL = re.compile(r"__global__ void\s+(?:[A-Z_]+\s+)?(?:__launch_bounds__\(.*\)\s+)?(\w+)\(")
_ELEMENTWISE = re.compile(r"^(?:template <.*> )?__device__ (?:inline )?void (\w+)\(Index ", re.MULTILINE)


def entry_points(text):
    """The kernels; or, in a file that has none, the bodies of ElementwiseKernels, as the host code names them."""
    kernels = _GLOBAL.findall(text)
    assert len(kernels) == text.count("__global__")
    return kernels or [f"{body}_each" for body in _ELEMENTWISE.findall(text)]


def test_every_file_and_entry_point_is_launched(survey):
    shapes = survey.shapes(HOPPER, calls.ALL)
    cells = {dict(shape.macros).get("CELL", "").strip('"') for shape in shapes}
    files = {path.stem: path.read_text() for path in FOLDER.glob("*.cu") if path.name not in cells}
    assert {shape.file for shape in shapes} == set(files)
    written = {(file, function) for file, text in files.items() for function in entry_points(text)}
    assert written - {(shape.file, function) for shape in shapes for function in shape.threads} == set()


def test_other_sizes_choose_no_other_geometry(survey, monkeypatch):
    listed = set(map(geometry_of, survey.every_shape(HOPPER)))
    monkeypatch.setattr(calls, "TAGS", range(1, 300, 3))
    monkeypatch.setattr(calls, "WIDTHS", (3, 6, 12, 24, 48, 64, 256))
    monkeypatch.setattr(calls, "HIDDEN", range(31, 2400, 64))
    assert set(map(geometry_of, survey.shapes(HOPPER, calls.ALL))) <= listed


def test_the_spread_keeps_its_three_promises(survey):
    targets = Target(OLDEST_12, 75), Target(OLDEST_12, 90), Target(NEWEST_12, 90)
    whole = {target: survey.shapes(target, [calls.recurrent_layers]) for target in targets}
    shares = spread(whole)

    def covered(shapes_by_target):
        pairs = [(shape, target) for target, shapes in shapes_by_target.items() for shape in shapes]
        geometries = {(geometry_of(shape), target) for shape, target in pairs}
        variants = {(variant_of(shape), target.compiler) for shape, target in pairs}
        return geometries, variants, {shape for shape, _ in pairs}

    assert covered(shares) == covered(whole)
    assert all(set(shares[target]) < set(whole[target]) for target in targets)
