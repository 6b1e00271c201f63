"""A pickle may hold a public function, as in a `functools.partial` or a data set's transform.

Each line of functions.txt has a package, the module that format 1 or 2 stored for a function, and its name.
"""

import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import surface

STORED = [line.split() for line in Path(__file__).with_name("functions.txt").read_text(encoding="utf-8").splitlines()]


def stored(module, name):
    return f"c{module}\n{name}\n.".encode()


@pytest.mark.parametrize(("package", "module", "name"), STORED)
def test_a_stored_function_is_todays(package, module, name):
    assert pickle.loads(stored(module, name)) is getattr(importlib.import_module(package), name)


def test_it_opens_before_cuseq_is_imported():
    code = f"import pickle; print(pickle.loads({stored('cuseq.paddle._gru', 'dynamic_gru')}).__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "dynamic_gru\n"


@pytest.mark.parametrize("package", surface.MODULES)
def test_a_new_pickle_names_only_the_package(package):
    module = importlib.import_module(package)
    public = filter(callable, map(vars(module).get, module.__all__))
    assert {each.__module__ for each in public} == {package}
