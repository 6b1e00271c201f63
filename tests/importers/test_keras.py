"""`GRU.from_keras`, against Keras."""

import pytest
from keras import layers, tree

import cuseq
from tests.importers.common import LENGTHS, assert_close, drawn

X = drawn(4, 6, 3)
EVERYTHING = {"return_sequences": True, "return_state": True}


def built(layer):
    layer.build(X.shape)
    layer.set_weights([drawn(*weight.shape, seed=n) / 2 for n, weight in enumerate(layer.get_weights())])
    return layer


def assert_same(layer, order=1):
    states, last = cuseq.GRU.from_keras(layer)(X, lengths=LENGTHS)
    for n, length in enumerate(LENGTHS):
        expected = [tensor.detach().cpu().numpy()[0] for tensor in tree.flatten(layer(X[None, n, :length]))]
        assert_close([states[n, :length][::order], *last[:, n]], expected)


@pytest.mark.parametrize("reset_after", [False, True])
@pytest.mark.parametrize("options", [{}, {"use_bias": False}, {"activation": "relu"}, {"dropout": 0.5}])
@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_every_variant(reset_after, options, direction):
    layer = layers.GRU(5, reset_after=reset_after, go_backwards=direction == "backward", **options, **EVERYTHING)
    assert_same(built(layers.Bidirectional(layer) if direction == "both" else layer), -1 if layer.go_backwards else 1)


def test_cells():
    assert_same(built(layers.RNN(layers.GRUCell(5), **EVERYTHING)))
    assert_same(built(layers.RNN([layers.GRUCell(5), layers.GRUCell(5, use_bias=False)], **EVERYTHING)))


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: layers.GRU(5, recurrent_activation="hard_sigmoid"), "recurrent_activation is 'hard_sigmoid'"),
        (lambda: layers.GRU(5, activation="elu"), "activation is 'elu'"),
        (lambda: layers.GRU(5, activation=lambda x: x), "activation is"),
        (lambda: layers.GRU(5, stateful=True), "stateful"),
        (lambda: layers.Bidirectional(layers.GRU(5), merge_mode="sum"), "merge_mode is 'sum'"),
        (lambda: layers.Bidirectional(layers.GRU(5, go_backwards=True)), "go_backwards"),
        (lambda: layers.RNN([layers.GRUCell(5), layers.GRUCell(5, reset_after=False)]), "reset_after differs"),
        (lambda: layers.RNN([layers.GRUCell(5), layers.GRUCell(4)]), "units differs"),
        (lambda: layers.Bidirectional(layers.RNN([layers.GRUCell(5), layers.GRUCell(5)])), "StackedRNNCells"),
    ],
)
@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_what_we_do_not_compute_is_refused_by_name(make, named):
    with pytest.raises(ValueError, match=named):
        cuseq.GRU.from_keras(built(make()))


def test_other_bad_layers():
    with pytest.raises(ValueError, match="build it"):
        cuseq.GRU.from_keras(layers.GRU(5))
    with pytest.raises(TypeError, match="not LSTM"):
        cuseq.GRU.from_keras(built(layers.Bidirectional(layers.LSTM(5))))
