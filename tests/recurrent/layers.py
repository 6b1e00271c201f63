"""One layer through `_ops`, which alone takes gradients in both directions at once, against the reference."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose

import cuseq
from cuseq._ops import rnn
from tests.recurrent import reference

BFLOAT16 = ml_dtypes.bfloat16
# For states, which lie within ±1; other results get as much for each unit of their largest entry.
TOLERANCE = {np.float64: 1e-12, np.float32: 1e-5, np.float16: 8e-3, BFLOAT16: 6e-2}
FEW = [3, 0, 5, 1]
MANY = [int(n) for n in np.random.default_rng(0).integers(0, 4, 75)]


class Variant(NamedTuple):
    """A cell, and how its public functions are called."""

    cell: rnn.Cell

    @property
    def options(self):
        activation = {"activation": "relu" if self.cell.relu else "tanh"}
        return activation if self.cell.has_memory else activation | {"reset_after": self.cell.reset_after}

    @property
    def starts(self):
        return ("h0", "c0") if self.cell.has_memory else ("h0",)

    def case(self, *sizes, **more):
        if self.cell.has_memory:
            return reference.random_lstm_case(*sizes, **more, peepholes=self.cell.peepholes)
        return reference.random_case(*sizes, **more)

    def forward(self, **arguments):
        """As `reference.forward` returns it."""
        states, last = getattr(cuseq, self.cell.name)(**arguments, **self.options)
        return [states, *last] if self.cell.has_memory else [states, last]

    def gradients(self, d_states=None, *d_last, **arguments):
        d_last = (d_last if self.cell.has_memory else d_last[0]) if d_last else None
        function = getattr(cuseq, f"{self.cell.name}_gradients")
        return function(**arguments, d_states=d_states, d_last=d_last, **self.options)


VARIANTS = {
    "gru": Variant(rnn.GruCell()),
    "reset before": Variant(rnn.GruCell(reset_after=False)),
    "relu": Variant(rnn.GruCell(relu=True)),
    "relu, reset before": Variant(rnn.GruCell(reset_after=False, relu=True)),
    "lstm": Variant(rnn.LstmCell()),
    "peepholes": Variant(rnn.LstmCell(peepholes=True)),
    "relu lstm": Variant(rnn.LstmCell(relu=True)),
    "relu, peepholes": Variant(rnn.LstmCell(peepholes=True, relu=True)),
}
USUAL = ["gru", "reset before", "lstm", "peepholes"]


def check_layer(
    device, lengths, hidden, dtype=np.float32, directions=2, *, cell="gru", reverse=False, backward=True, inputs=5
):
    variant = VARIANTS[cell]
    cases = [variant.case(lengths, hidden, dtype, inputs, seed=d) for d in range(directions)]
    x, rng = cases[0]["x"], np.random.default_rng(9)
    d_states = rng.normal(size=(len(x), directions, hidden)).astype(dtype)
    d_last = [rng.normal(size=(directions, len(lengths), hidden)).astype(dtype) for _ in variant.starts]
    initial = [np.stack([case[name] for case in cases]) for name in variant.starts]
    weights = [rnn.Weights(*(device.put(case.get(name)) for name in rnn.Weights._fields)) for case in cases]
    layer = rnn.Layer(variant.cell, weights, reverse)
    arguments = device.put(x), cuseq.LoD.from_lengths(lengths), layer, _carried(device, initial)

    kept, last = rnn.forward(*arguments, backward)
    width = hidden * rnn.saved_vectors(device.xp is not np, variant.cell, x.itemsize) if backward else 0
    assert kept[1].shape == (len(x), directions * width) if width else kept[1] is None
    if backward:
        d_rows = device.put(d_states.reshape(len(x), -1))
        d_x, d_weights, d_initial = rnn.backward(*arguments, kept, d_rows, _carried(device, d_last), rnn.Needs())
        d_weights = device.get(d_weights._asdict())
        found = {name: np.split(joined, directions) for name, joined in d_weights.items() if joined is not None}
        found |= dict(zip(variant.starts, device.get(d_initial), strict=False))
    states, last, true_d_x = device.get(kept[0]).reshape(d_states.shape), device.get(last), 0
    for d, case in enumerate(cases):
        case, options = case | {"x": x}, variant.options | {"reverse": layer.reverses(d)}
        true_states, *true_last = reference.forward(case, lengths, **options)
        assert_close(states[:, d], true_states, dtype)
        for own, true in zip(last, true_last, strict=False):
            assert_close(own[d], true, dtype)
        if backward:
            true = reference.gradients(case, lengths, [d_states[:, d], *(part[d] for part in d_last)], **options)
            true_d_x += true.pop("x")
            assert found.keys() == true.keys()
            for name, gradient in found.items():
                assert_close(gradient[d], true[name], dtype, name)
    if backward:
        assert_close(device.get(d_x), true_d_x, dtype)


def assert_close(found, true, dtype, name=""):
    assert found.dtype == dtype
    assert_allclose(found.astype(float), true, rtol=0, atol=TOLERANCE[dtype] * max(abs(true).max(), 1), err_msg=name)


def _carried(device, arrays):
    return device.put((*arrays, None)[:2])
