"""Another thread may rewrite an index between its check and its use. Here that happens at the worst moment."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import cuseq
from cuseq._ops.table import Operation
from cuseq.torch._ctc import arguments

WILD = 2**40


@pytest.fixture
def spoil(monkeypatch):
    """Makes every operation but a check begin by overwriting these arrays."""

    def arrange(*arrays, value=WILD):
        run = Operation.run

        def spoiled(operation, *given, **options):
            for array in arrays if operation.name != "check_index" else ():
                array[...] = value
            return run(operation, *given, **options)

        monkeypatch.setattr(Operation, "run", spoiled)

    return arrange


def test_a_gather_is_right_or_raises(device, spoil):
    array, index = device.put(np.arange(3.0)), np.array([2, 0, 1])
    spoil(index)
    if device.name == "cpu":
        with pytest.raises(IndexError):
            cuseq.gather_rows(array, index)
    else:
        assert device.get(cuseq.gather_rows(array, index)).tolist() == [2, 0, 1]


@pytest.mark.parametrize("value", [WILD, 0])
def test_a_scatter_writes_every_row(device, spoil, value):
    array, index = device.put(np.arange(3.0)), np.array([2, 0, 1])
    spoil(index, value=value)
    assert device.get(cuseq.scatter_rows(array, index)).tolist() == [1, 2, 0]


JOBS = {
    "sum": lambda x, lengths, _: cuseq.segment_reduce(x, lengths, "sum"),
    "scan": lambda x, lengths, _: cuseq.linear_scan(x, 0.5, lengths=lengths),
    "gru": lambda x, lengths, _: cuseq.gru(x, *np.full((2, 9, 3), 0.1), lengths=lengths)[0],
    "ctc": lambda x, lengths, labels: cuseq.ctc_gradients(x, cuseq.Ragged(labels, [0, 1, 3]), lengths=lengths)[1],
    "align": lambda x, lengths, labels: cuseq.ctc_align(x, [labels[:1], labels[1:]], lengths=lengths)[1],
    "groups": lambda x, _, labels: cuseq.Batch.group_by({"key": labels, "x": x[:3]}, "key")["x"].values,
    "loss": lambda x, lengths, labels: cuseq.torch.ctc_loss(
        *map(torch.from_numpy, (x.reshape(3, 2, 3).repeat(2, 0), labels, lengths)), (1, 2)
    ),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_lengths_labels_and_keys_are_copied(cpu, spoil, job):
    x, lengths, labels = np.random.default_rng(0).normal(size=(6, 3)), np.array([2, 4]), np.array([2, 1, 2])
    expected = job(x, lengths, labels)
    spoil(lengths, labels)
    assert_array_equal(job(x, lengths, labels), expected)


def test_a_lod_shares_no_memory_with_its_arguments():
    offsets, lengths = np.array([0, 2, 6]), np.array([2, 4])
    made = cuseq.LoD(offsets), cuseq.LoD(torch.from_numpy(offsets)), cuseq.LoD.from_lengths(lengths)
    offsets[:], lengths[:] = WILD, WILD
    assert all((lod.offsets.tolist(), lod.lengths.tolist()) == ([0, 2, 6], [2, 4]) for lod in made)


def test_the_lengths_that_a_loss_checks_are_those_that_it_uses(monkeypatch):
    lengths, copy = torch.tensor([WILD]), arguments.checked_lengths

    def copy_then_mend(name, given):
        copied = copy(name, given)
        lengths[0] = 2
        return copied

    monkeypatch.setattr(arguments, "checked_lengths", copy_then_mend)
    with pytest.raises(RuntimeError, match="input_lengths must be at most 2"):
        cuseq.torch.ctc_loss(torch.zeros(2, 1, 3), torch.tensor([[1]]), lengths, [1])
