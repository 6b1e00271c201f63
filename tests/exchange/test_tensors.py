"""Jagged tensors and PackedSequence."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from torch.nn.utils import rnn

from cuseq import LoD, Ragged
from tests.layout.strategies import as_lists

SHAPES = st.sampled_from([(), (3,), (2, 2)])


def batch_of(lengths, shape=(), dtype=np.float32):
    values = np.random.default_rng(0).permutation(sum(lengths) * int(np.prod(shape))).astype(dtype)
    return Ragged.from_lengths(values.reshape(sum(lengths), *shape), lengths)


@pytest.fixture
def device(device, request):
    return device if device.xp is np else request.getfixturevalue("torch_gpu")


@given(lengths=st.lists(st.integers(0, 4), max_size=5), shape=SHAPES)
def test_jagged_round_trip(device, lengths, shape):
    x = batch_of(lengths, shape)
    jagged = device.put(x).to_jagged()
    assert jagged.layout == torch.jagged
    assert [sequence.tolist() for sequence in (jagged.unbind() if lengths else [])] == as_lists(x)
    back = device.get(Ragged.from_jagged(jagged))
    assert back.lod == x.lod
    assert_array_equal(back.values, x.values, strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.float16, ml_dtypes.bfloat16])
def test_jagged_values_are_not_copied(dtype):
    x = batch_of([2, 0, 3], (4,), dtype)
    back = Ragged.from_jagged(x.to_jagged())
    assert back.dtype == dtype
    assert np.shares_memory(back.values, x.values)


def test_torch_computes_on_our_jagged_tensor():
    x = batch_of([2, 1, 3], (4,))
    assert torch.nested.to_padded_tensor(x.to_jagged(), -1.0).tolist() == x.to_padded(-1).tolist()
    doubled = x.to_jagged() * torch.tensor(2.0, requires_grad=True)
    with torch.no_grad():
        assert_array_equal(Ragged.from_jagged(doubled).values, 2 * x.values)


@pytest.mark.parametrize(
    ("offsets", "lengths", "expected"),
    [
        ([0, 3, 6, 9], [2, 0, 1], [[0, 1], [], [6]]),
        ([2, 4, 4, 7], None, [[2, 3], [], [4, 5, 6]]),
        ([5, 0, 9], [2, 2], [[5, 6], [0, 1]]),
        ([3, 6, 9], [0, 0], [[], []]),
    ],
)
def test_holes_are_left_out(device, offsets, lengths, expected):
    given_tensors = [torch.tensor(numbers, device=device.name) for numbers in (range(9), offsets, lengths) if numbers]
    jagged = torch.nested.nested_tensor_from_jagged(*given_tensors)
    assert as_lists(device.get(Ragged.from_jagged(jagged))) == expected


@given(lengths=st.lists(st.integers(1, 4), min_size=1, max_size=40), shape=SHAPES)
def test_packed_sequences_keep_the_order(device, lengths, shape):
    x = batch_of(lengths, shape)
    assert [sequence.tolist() for sequence in rnn.unpack_sequence(device.put(x).to_packed().cpu())] == as_lists(x)
    theirs = rnn.pack_sequence([torch.tensor(sequence) for sequence in x.to_list()], enforce_sorted=False)
    assert as_lists(device.get(Ragged.from_packed(theirs.to(device.name)))) == as_lists(x)


def test_ties_in_another_order_and_no_order_at_all():
    data, sizes = torch.tensor([3, 1, 4, 2]), torch.tensor([2, 2])
    assert as_lists(Ragged.from_packed(rnn.PackedSequence(data, sizes, torch.tensor([1, 0])))) == [[1, 2], [3, 4]]
    assert as_lists(Ragged.from_packed(rnn.PackedSequence(data, sizes))) == [[3, 4], [1, 2]]


@pytest.mark.parametrize("lengths", [[4], [1, 1, 1]])
def test_packing_copies_nothing_where_the_orders_agree(lengths):
    x = batch_of(lengths)
    assert np.shares_memory(Ragged.from_packed(x.to_packed()).values, x.values)


@torch.no_grad()
def test_a_torch_gru_answers_in_our_order():
    torch.manual_seed(0)
    x, gru = batch_of([1, 3, 2], (2,)), torch.nn.GRU(2, 3)
    states, last = gru(x.to_packed())
    for number, ours in enumerate(Ragged.from_packed(states).to_list()):
        alone = gru(torch.tensor(x[number]))[0]
        torch.testing.assert_close((torch.tensor(ours), last[0, number]), (alone, alone[-1]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: batch_of([3, 0, 2]).to_packed(), ValueError, "sequence 1 is empty"),
        (lambda: batch_of([]).to_packed(), ValueError, "at least one sequence"),
        (lambda: Ragged([1], LoD([0, 1], [0, 1])).to_packed(), ValueError, "has one level"),
        (lambda: Ragged([1], LoD([0, 1], [0, 1])).to_jagged(), ValueError, "has one level"),
        (lambda: Ragged.from_jagged(torch.zeros(2, 2)), TypeError, "not torch.strided"),
        (lambda: Ragged.from_jagged(batch_of([1, 2], (2, 2)).to_jagged().transpose(1, 2)), ValueError, "along axis 1"),
        (lambda: Ragged.from_packed(torch.zeros(2)), TypeError, "must be a PackedSequence"),
    ],
)
def test_what_torch_cannot_hold_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_layouts_that_torch_left_unchecked_raise():
    with pytest.raises(ValueError, match="sequence 1 is rows 1 to 5, but there are 3 rows"):
        Ragged.from_jagged(torch.nested.nested_tensor_from_jagged(torch.zeros(3), torch.tensor([0, 1, 5])))
    for parts, message in [
        ([[1, 2]], "must not increase"),
        ([[2, 2]], "has 3 rows"),
        ([[2, 1], [0, 0]], "permutation"),
    ]:
        with pytest.raises(ValueError, match=message):
            Ragged.from_packed(rnn.PackedSequence(torch.zeros(3), *map(torch.tensor, parts)))
