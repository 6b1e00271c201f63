"""The code that an error suggests for what a `Ragged` lacks does what the caller meant."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cuseq import LoD, Ragged
from cuseq._ragged.advice import HINTS

X = Ragged.from_list([[3.0, 0.0, -2.0, 5.0], [1.5, 4.0]])
NESTED = Ragged(X.values, LoD([0, 2], X.offsets))
NAMES = {"np": np, "n": 2, "q": 40, "fill": 0, "shape": (1, 1)}
ON_ONE_SEQUENCE = {
    "head": lambda s: s[:2],
    "median": np.median,
    "norm": np.linalg.norm,
    "pad": lambda s: np.pad(s, (0, 4 - len(s))),
    "percentile": lambda s: np.percentile(s, 40),
    "reshape": lambda s: s.reshape(-1, 1, 1),
    "stack": lambda s: np.stack([s, s], axis=-1),
    "tail": lambda s: s[-2:],
}


def advised(x, name):
    """The result of each piece of code in the hint."""
    with pytest.raises(AttributeError, match=f"no attribute '{name}'; write ") as refusal:
        getattr(x, name)
    clauses = str(refusal.value).partition("write ")[2].split(", or ")
    return [eval(re.sub(r" (for|to) .*", "", clause), {**NAMES, "x": x, "y": x}) for clause in clauses]


@pytest.mark.parametrize("name", ON_ONE_SEQUENCE)
@pytest.mark.parametrize("x", [X, NESTED], ids=["one level", "two levels"])
def test_a_hint_gives_the_result_for_each_sequence(x, name):
    found = advised(x, name)[0]
    if x is NESTED and isinstance(found, Ragged):
        found = found[0]
    for ours, sequence in zip(found, X, strict=True):
        assert_allclose(ours, ON_ONE_SEQUENCE[name](sequence))


def test_the_other_hints():
    lists = X.tolist()
    assert [each.tolist() for each in advised(X, "append")] == [lists * 2, [s * 2 for s in lists]]
    assert advised(X, "flatten")[0].tolist() == lists[0] + lists[1]
    with pytest.raises(AttributeError, match=r"; len\(x\) counts the sequences"):
        _ = X.shape


def test_no_hint_is_for_an_attribute_that_exists():
    assert not any(hasattr(X, name) for name in HINTS)


def test_a_function_gets_its_hint_or_a_pointer_to_the_manual():
    with pytest.raises(TypeError, match=r"^numpy.percentile does not take a Ragged; write np.quantile.*axis=2\)$"):
        np.percentile(NESTED, 40)
    with pytest.raises(TypeError, match=r"^numpy.ptp does not take a Ragged; .* x.to_list\(\), or see docs/ragged.md"):
        np.ptp(X)


def test_any_other_name_gets_pythons_own_error():
    class Broken(Ragged):
        @property
        def total(self):
            return self.values.totl()

    with pytest.raises(AttributeError, match=r"^'Ragged' object has no attribute 'lenghts'$"):
        _ = X.lenghts
    with pytest.raises(AttributeError, match="'totl'"):
        _ = Broken(X.values, X.lod).total


@pytest.mark.parametrize("function", [np.sum, np.nanmax, np.add.reduce])
def test_an_argument_that_is_not_taken_is_named(function):
    with pytest.raises(TypeError, match="does not take where="):
        function(X, axis=1, where=X > 0)


def test_a_mask_of_rows_leads_to_a_ragged_mask():
    mask = X.values > 2
    with pytest.raises(IndexError, match=r"for one boolean per row, index with Ragged\(mask, x.lod\)"):
        X[mask]
    assert X[Ragged(mask, X.lod)].tolist() == [[3, 5], [4]]


@pytest.mark.parametrize(
    "key", ["name", ["a", "b"], [[0], [1]], abs, np.ones((2, 4), bool), np.s_[:, : np.array([1, 2])], np.s_[:, None]]
)
def test_an_index_of_another_library_is_refused(key):
    with pytest.raises((IndexError, TypeError), match=r"must (be|come)"):
        X[key]


def test_flat_values_as_an_operand_lead_to_with_values():
    with pytest.raises(ValueError, match=r"one value per row, pass x\.with_values"):
        X + X.values


def test_a_ragged_in_the_wrong_place_is_called_a_ragged():
    with pytest.raises(TypeError, match="axis must be an integer, not a Ragged"):
        np.sort(X, axis=X)
    with pytest.raises(TypeError, match="truth of a Ragged"):
        np.nansum(X, keepdims=X)
    with pytest.raises(TypeError, match="where is a Ragged, so an operand must be one too"):
        np.add(X.values, 1, where=X > 0, out=None)


def test_a_ragged_may_be_passed_by_numpys_name_for_it():
    assert np.nan_to_num(x=X).tolist() == np.real(val=X).tolist() == X.tolist()
