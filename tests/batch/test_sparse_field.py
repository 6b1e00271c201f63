"""A sparse field is a `Ragged` that refuses every method which needs dense values."""

import inspect
import pickle

import pytest
import scipy.sparse

from cuseq import Batch, Ragged

SERVED = {
    *("__init__", "__len__", "__iter__", "__bool__", "__repr__", "__reduce__", "__getattr__", "__getitem__"),
    *("__matmul__", "cu_seqlens", "max_seqlen", "position_ids", "segment_ids", "to_list", "to_device", "with_values"),
    "__copy__",
}
METHODS = [
    name for name, _ in inspect.getmembers(Ragged, inspect.isfunction) if name[0] != "_" or name.startswith("__")
]


@pytest.fixture
def field():
    return Batch({"x": scipy.sparse.eye(3, format="csr")}, [0, 1, 3])["x"]


@pytest.mark.parametrize("name", [name for name in METHODS if name not in SERVED])
def test_every_other_method_says_to_make_it_dense(field, name):
    """So a new method of `Ragged` must take its values from `_dense`, or be listed above."""
    _, *parameters = inspect.signature(getattr(Ragged, name)).parameters.values()
    required = [1 for each in parameters if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD]
    if name == "__cupy_override_elementwise_kernel__":  # CuPy passes the array again, as an operand
        required.append(field)
    with pytest.raises(TypeError, match=r"field is sparse; use x.with_values\(x.values.toarray\(\)\)"):
        getattr(field, name)(*required)


def test_its_pickle_names_no_private_module(field):
    stored = pickle.dumps(field)
    opened = pickle.loads(stored)
    assert b"cuseq._" not in stored
    assert isinstance(opened, Ragged) and opened.lod == field.lod and (opened.values != field.values).nnz == 0
