"""Imports point down the layers, except that of a class's own view, and only `_device` touches CuPy."""

import ast
import configparser
import re

import pytest

from tests.conftest import ROOT

PACKAGE = ROOT / "cuseq"
ADAPTERS = ["paddle", "bert", "hmm", "torch", "distributed"]
LAYERS = [
    ["demo", "selftest"],
    ADAPTERS,
    ["__init__"],
    ["_api"],
    ["_importers", "_decoding"],
    ["_views"],
    ["_batch"],
    ["_ragged"],
    ["_ops"],
    ["_layout"],
    ["_interop"],
    ["_device"],
    ["_migrations", "_progress", "_version"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = sorted(PACKAGE.rglob("*.py"))


def imports(scope):
    """The parts of each imported name, and the function or class that imports it, if any."""
    importer = getattr(scope, "name", None)
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Import):
            yield from ((alias.name.split("."), importer) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (([*node.module.split("."), alias.name], importer) for alias in node.names)
        else:
            yield from imports(node)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_down(path):
    own = path.relative_to(PACKAGE).with_suffix("").parts[0]
    for (package, *inside), importer in imports(ast.parse(path.read_text(encoding="utf-8"))):
        assert package not in ("cupy", "cupyx", "cupy_backends") or own == "_device"
        if package == "cuseq":
            layer = inside[0] if inside and inside[0] in DEPTH else "__init__"
            is_own_view = layer == "_views" and importer in ("__repr__", "_repr_html_")
            assert layer == own or DEPTH[layer] > DEPTH[own] or is_own_view, inside
            assert own != "demo" or layer == own or not any(part.startswith("_") for part in inside), inside


def test_setup_lists_every_package():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in MODULES}
    assert set(settings["options"]["packages"].split()) == found | {"cuseq.kernels_cu"}


def test_intrinsics_live_in_one_header():
    def files_with(pattern):
        return {path.name for path in (ROOT / "kernels_cpp").iterdir() if re.search(pattern, path.read_text())}

    assert files_with(r"\b(_mm\d*_\w+|v\w+q_f\d\d)\b") == {"vector.h"}
    # The other two ask for the processor's features, and give the unwinder a directive.
    assert files_with(r"\basm\b") == {"vector.h", "processor.h", "system.h"}


def test_inline_ptx_lives_in_one_header():
    holders = [
        path.name for path in (ROOT / "kernels_cu").iterdir() if "asm" in path.read_text().replace("(", " ").split()
    ]
    assert holders == ["primitives.cuh"]


def test_a_loop_under_if_constexpr_has_braces():
    """In a lambda, NVRTC 13 discards the statement after such a loop too."""
    bare = re.compile(r"if constexpr \([^;{]*\)\s*(#pragma.*\s*)?(for|while|do)\b")
    assert [path.name for path in (ROOT / "kernels_cu").iterdir() if bare.search(path.read_text())] == []
