"""The public names change only on purpose: with their line of public_names.txt, and an entry in the changelog."""

import importlib
import pathlib
import pkgutil

from tests.project import surface


def test_the_public_surface_is_the_pinned_one():
    pinned = pathlib.Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8").splitlines()
    assert [entry.name + entry.signature for entry in surface.entries()] == pinned


def test_pickles_name_the_public_module_of_the_pytorch_layers():
    module = importlib.import_module("cuseq.torch")
    assert {getattr(module, name).__module__ for name in module.__all__} == {"cuseq.torch"}


def test_every_other_module_is_private():
    for name in surface.MODULES:
        modules = {module.name for module in pkgutil.iter_modules(importlib.import_module(name).__path__)}
        public = {f"{name}.{module}" for module in modules if not module.startswith("_")}
        assert public <= {*surface.MODULES, "cuseq.demo", "cuseq.kernels_cu", "cuseq.selftest"}
