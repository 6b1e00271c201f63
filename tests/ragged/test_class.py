"""What `help`, an editor, a type checker and a subclass see of `Ragged`."""

import copy
import pickle
import pydoc

import numpy as np
import pytest

from cuseq import Ragged
from tests.conftest import ROOT
from tests.ragged.lists import listed, numbered

PROGRAM = """
from typing import Any

import numpy as np
from typing_extensions import assert_type

from cuseq import Ragged


class Tokens(Ragged): ...


x = Ragged.from_list([[1.0, 2.0], [3.0]])
assert_type(x + 1, Ragged)
assert_type(2 * x, Ragged)
assert_type(-abs(x) ** 2, Ragged)
assert_type(x @ np.ones(2), Ragged)
assert_type((x > 0) & ~(x == 2), Ragged)
assert_type(divmod(x, 2), tuple[Ragged, Ragged])
x /= 2
assert_type(x, Ragged)

assert_type(x[1:], Ragged)
assert_type(x[:, -3:], Ragged)
assert_type(x[..., None], Ragged)
assert_type(x[[1, 0]], Ragged)
assert_type(x[x.lengths > 1], Ragged)
assert_type(x[np.argsort(x.lengths)], Ragged)
assert_type(x[x > 0], Ragged)
assert_type(x[x.argsort(axis=1)[:, :2]], Ragged)
assert_type(x[0], Any)
assert_type(x[x.lengths.argmax()], Any)
assert_type(x[:, 0], Any)

assert_type(x.cumsum(axis=1).astype(int).clip(0, 1), Ragged)
assert_type(x.size, int)
assert_type(x.tolist(), list[Any])
assert_type((Tokens.from_padded(np.ones((2, 2)), [1, 2]) + 1)[:1], Tokens)

# Under --strict, an ignore that hides no error is an error.
x.shape  # type: ignore[attr-defined]
x.to_padded(side="top")  # type: ignore[arg-type]
x["name"]  # type: ignore[call-overload]
"""


class Probabilities(Ragged):
    def __init__(self, values, lod):
        super().__init__(values, lod)
        assert self.dtype == np.float32


def test_help_lists_every_method_under_the_one_class():
    page = pydoc.plaintext.document(Ragged)
    assert "inherited from" not in page
    assert [name for name in dir(Ragged) if not name.startswith("_") and f"|  {name}" not in page] == []


@pytest.mark.slow
def test_mypy_knows_what_operators_and_slices_return(monkeypatch, tmp_path):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    report, errors, status = mypy.run(["--follow-imports=silent", str(program)])
    assert status == 0, report + errors


def test_results_keep_a_subclass():
    x = Probabilities.from_list([[0.5, 0.25], [1]], dtype=np.float32)
    results = [
        x * 2,
        1 - x,
        x[:1],
        x[:, ::-1],
        x.cumsum(axis=1),
        np.sort(x),
        copy.copy(x),
        pickle.loads(pickle.dumps(x)),
    ]
    assert {type(result) for result in results} == {Probabilities}


def test_results_with_the_same_offsets_come_from_a_subclasss_with_values():
    class Measured(Ragged):
        def with_values(self, values):
            result = super().with_values(values)
            result.unit = self.unit
            return result

    x = Measured.from_list([[[2.0], [1.0]], [[3.0]]], levels=1)
    x.unit = "m"
    results = x * 2, -x, x.clip(0, 1), x @ [1.0], np.sort(x, axis=1), np.zeros_like(x), x.sum(axis=2), x.cumsum(axis=1)
    assert [result.unit for result in results] == ["m"] * 8


def test_a_subclass_is_not_asked_to_hold_our_own_steps():
    x = Probabilities.from_list([[0.5, 0.25], [1]], dtype=np.float32)
    x[:, :1] = 0
    assert listed(np.concatenate([x, np.ones((2, 1), bool)], axis=1)) == [[0, 0.25, 1], [0, 1]]


def test_an_operand_that_opts_out_of_ufuncs_answers_for_itself():
    class Unit:
        __array_ufunc__ = None

        def __rmul__(self, other):
            return "metres"

    assert numbered([2, 1]) * Unit() == "metres"


def test_it_is_not_hashable():
    with pytest.raises(TypeError, match="unhashable"):
        hash(numbered([1]))
