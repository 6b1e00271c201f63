"""Every function on sequences takes a `Ragged`, or an array with `lengths=`, and answers in the caller's form."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq import LoD, Ragged
from tests.trust.operations import WEIGHTS, batch

LENGTHS = [3, 0, 4, 1]
STEPS = 5  # of the padded form
TARGETS = [[1], [], [2, 3], []]

# Each takes the sequences, the weights, and `lengths=` or nothing.
CALLS = {
    "softmax": lambda x, w, **given: cuseq.softmax(x, axis=1, **given),
    "softmax of features": lambda x, w, **given: cuseq.softmax(x, **given),
    "log_softmax": lambda x, w, **given: cuseq.log_softmax(x, 1, **given),
    "logsumexp": lambda x, w, **given: cuseq.logsumexp(x, 1, keepdims=True, **given),
    "logsumexp of features": lambda x, w, **given: cuseq.logsumexp(x, 2, **given),
    "logsumexp of all": lambda x, w, **given: cuseq.logsumexp(x, keepdims=True, **given),
    "rolling": lambda x, w, **given: cuseq.rolling(x, 2, "sum", **given),
    "linear_scan": lambda x, w, **given: cuseq.linear_scan(x, 0.5, **given),
    "to_time_major": lambda x, w, **given: cuseq.to_time_major(x, reverse=True, **given),
    "fill_packs": lambda x, w, **given: cuseq.fill_packs(x, cuseq.pack(LENGTHS, 5), 5, **given).values,
    "gru": lambda x, w, **given: cuseq.gru(x, w["w_ih"], w["w_hh"], **given)[0],
    "crf_marginals": lambda x, w, **given: cuseq.crf_marginals(x, w["moves"], **given),
    "ctc_gradients": lambda x, w, **given: cuseq.ctc_gradients(x, TARGETS, **given).log_probs,
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def test_only_the_functions_that_take_no_sequences_have_no_lengths():
    functions = filter(inspect.isfunction, (getattr(cuseq, name) for name in cuseq.__all__))
    without = {each.__name__ for each in functions if "lengths" not in inspect.signature(each).parameters}
    on_rows = {"gather_rows", "scatter_rows", "to_device"}
    assert without == on_rows | {"allowed_transitions", "get_num_threads", "set_num_threads", "show_config"}


@every_call
@pytest.mark.parametrize("is_padded", [True, False], ids=["padded", "flat"])
def test_an_array_with_lengths_gets_the_answer_of_a_ragged_in_its_own_form(device, call, is_padded):
    x, weights = batch(LENGTHS), device.put(WEIGHTS)
    expected = device.get(call(device.put(x), weights))
    if isinstance(expected, Ragged):
        expected = expected.to_padded(width=STEPS) if is_padded else expected.values
    array = device.put(x.to_padded(np.nan, width=STEPS) if is_padded else x.values)
    for lengths in (LENGTHS, LoD.from_lengths([1, 3], LENGTHS)):
        assert_allclose(device.get(call(array, weights, lengths=lengths)), expected, atol=1e-6, strict=True)


@every_call
def test_the_lengths_are_given_once_and_must_fit(call):
    x = batch(LENGTHS)
    with pytest.raises(TypeError, match="has its own lengths"):
        call(x, WEIGHTS, lengths=LENGTHS)
    with pytest.raises(TypeError, match="needs lengths="):
        call(x.values, WEIGHTS)
    with pytest.raises(ValueError, match="has 8 rows, but the lengths add up to 9"):
        call(x.values, WEIGHTS, lengths=[3, 1, 4, 1])


def test_segment_reduce_takes_every_order_of_arguments(device):
    values, lengths = device.put(np.arange(12.0).reshape(3, 2, 2)), [2, 0, 1]
    x = Ragged.from_lengths(values, lengths)
    results = [
        cuseq.segment_reduce(x, "sum"),
        cuseq.segment_reduce(x, operation="sum"),
        cuseq.segment_reduce(x, None, "sum"),
        cuseq.segment_reduce(values, "sum", lengths=lengths),
        cuseq.segment_reduce(values, lengths, "sum"),
        cuseq.segment_reduce(values, lengths, operation="sum"),
        cuseq.segment_reduce(values=values, lengths=lengths, operation="sum"),
    ]
    for result in results:
        assert device.get(result).tolist() == [[[4, 6], [8, 10]], [[0, 0], [0, 0]], [[8, 9], [10, 11]]]


def test_segment_reduce_keeps_the_outer_levels_of_a_ragged():
    assert cuseq.segment_reduce(Ragged.from_list([[[1, 5], [2]], [[4, 3]]]), "argmax").tolist() == [[1, 0], [0]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cuseq.segment_reduce(x, LENGTHS, "sum"), TypeError, "values is a Ragged, which has its own lengths"),
        (lambda x: cuseq.segment_reduce(x.values, "sum"), TypeError, "values is not a Ragged, so it needs lengths="),
        (lambda x: cuseq.segment_reduce(x.values, LENGTHS, "sum", lengths=LENGTHS), TypeError, "once each"),
        (lambda x: cuseq.segment_reduce(x.values, LENGTHS, "sum", operation="sum"), TypeError, "once each"),
        (lambda x: cuseq.segment_reduce(x.values, x.lengths), ValueError, "operation must be one of"),
        (lambda x: cuseq.segment_reduce(x), ValueError, "operation must be one of .*, not None"),
        (lambda x: cuseq.from_time_major(x.values), TypeError, "either lod or lengths"),
        (lambda x: cuseq.from_time_major(x.values, x.lod, lengths=LENGTHS), TypeError, "either lod or lengths"),
        (lambda x: cuseq.softmax(x.values, axis=0, lengths=LENGTHS), ValueError, "axis=1 runs along each sequence"),
    ],
)
def test_a_bad_call_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(batch(LENGTHS))


def test_a_flat_array_comes_back_flat_from_time_major_order(device):
    values = batch(LENGTHS).values
    moved = cuseq.to_time_major(device.put(values), reverse=True, lengths=LENGTHS)
    assert_array_equal(device.get(cuseq.from_time_major(moved, reverse=True, lengths=LENGTHS)), values, strict=True)
