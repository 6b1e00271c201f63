"""`from_keras`, against Keras."""

import pytest
from keras import activations, layers, tree

import cuseq
from tests.importers.common import GRU, LENGTHS, LSTM, assert_close, drawn, leaves

X = drawn(4, 6, 3)
EVERYTHING = {"return_sequences": True, "return_state": True}


def built(layer):
    layer.build(X.shape)
    layer.set_weights([drawn(*weight.shape, seed=n) / 2 for n, weight in enumerate(layer.get_weights())])
    return layer


def assert_same(kind, layer, order=1):
    states, last = kind.ours.from_keras(layer)(X, lengths=LENGTHS)
    for n, length in enumerate(LENGTHS):
        expected = [tensor.detach().cpu().numpy()[0] for tensor in tree.flatten(layer(X[None, n, :length]))]
        by_cell = list(zip(*(state[:, n] for state in leaves(last)), strict=True))
        assert_close([states[n, :length][::order], by_cell], expected)


VARIANTS = [{}, {"use_bias": False}, {"dropout": 0.5}, {"activation": "relu"}]


@pytest.mark.parametrize(
    ("kind", "options"),
    [(GRU, each | {"reset_after": after}) for each in VARIANTS for after in (False, True)]
    + [(LSTM, each) for each in [*VARIANTS, {"unit_forget_bias": False}]],
)
@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_every_variant(kind, options, direction):
    layer = kind.layer(layers, 5, go_backwards=direction == "backward", **options, **EVERYTHING)
    order = -1 if layer.go_backwards else 1
    assert_same(kind, built(layers.Bidirectional(layer) if direction == "both" else layer), order)


def test_cells(kind):
    assert_same(kind, built(layers.RNN(kind.cell(layers, 5), **EVERYTHING)))
    assert_same(kind, built(layers.RNN([kind.cell(layers, 5), kind.cell(layers, 5, use_bias=False)], **EVERYTHING)))


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda layer, cell: layer(5, recurrent_activation="hard_sigmoid"), "recurrent_activation is 'hard_sigmoid'"),
        (lambda layer, cell: layer(5, activation="elu"), "activation is 'elu'"),
        (lambda layer, cell: layer(5, activation=lambda x: x), "activation is"),
        (lambda layer, cell: layer(5, stateful=True), "stateful"),
        (lambda layer, cell: layers.Bidirectional(layer(5), merge_mode="sum"), "merge_mode is 'sum'"),
        (
            lambda layer, cell: layers.Bidirectional(layer(5, go_backwards=True), backward_layer=layer(5)),
            "go_backwards",
        ),
        (lambda layer, cell: layers.RNN([cell(5), cell(4)]), "units is not the same"),
        (lambda layer, cell: layers.Bidirectional(layers.RNN([cell(5), cell(5)])), "StackedRNNCells"),
    ],
)
@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_what_we_do_not_compute_is_refused_by_name(kind, make, named):
    layer = built(make(getattr(layers, kind.name), getattr(layers, f"{kind.name}Cell")))
    with pytest.raises(ValueError, match=named):
        kind.ours.from_keras(layer)


def test_what_one_kind_does_not_compute():
    with pytest.raises(ValueError, match="reset_after is not the same"):
        cuseq.GRU.from_keras(built(layers.RNN([layers.GRUCell(5), layers.GRUCell(5, reset_after=False)])))


def test_a_layer_with_no_weights_yet(kind):
    with pytest.raises(ValueError, match="build it"):
        kind.ours.from_keras(kind.layer(layers, 5))


def test_the_other_kind_is_sent_to_its_own_importer(kind):
    other = kind.other
    mixed = layers.RNN([kind.cell(layers, 5), other.cell(layers, 5)])
    for layer in (layers.Bidirectional(other.layer(layers, 5)), mixed):
        with pytest.raises(TypeError, match=rf"not {other.name}.*, use cuseq\.{other.name}$"):
            kind.ours.from_keras(built(layer))


def test_an_activation_is_not_known_by_its_name_alone(kind):
    def tanh(x):
        return 2 * activations.tanh(x)

    layer = built(kind.layer(layers, 5, activation=tanh))
    with pytest.raises(ValueError, match="activation is <function"):
        kind.ours.from_keras(layer)


def test_a_class_is_not_known_by_its_name_alone(kind):
    subclass = type(kind.name, (getattr(layers, kind.name),), {"__module__": "my_keras_layers"})
    with pytest.raises(TypeError, match=f"not {kind.name} of my_keras_layers$"):
        kind.ours.from_keras(built(subclass(5)))


def test_what_the_import_would_leave_out_is_refused(kind, monkeypatch):
    layer = built(kind.layer(layers, 5, name="encoder"))
    with layer.register_forward_hook(lambda *_: None), pytest.raises(ValueError, match="'encoder', which has a hook"):
        kind.ours.from_keras(layer)
    config = layer.cell.get_config() | {"zoneout": 0.1}
    monkeypatch.setattr(type(layer.cell), "get_config", lambda _: config)
    with pytest.raises(ValueError, match="the setting zoneout"):
        kind.ours.from_keras(layer)
