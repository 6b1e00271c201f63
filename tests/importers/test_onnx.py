"""`from_onnx`, against onnxruntime."""

import pickle
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import cuseq
from tests.importers.common import GRU, LENGTHS, LSTM, assert_close, drawn, leaves

X = drawn(6, 4, 3)


def one_node(kind=GRU, bias=True, peepholes=False, **attributes):
    count, width = 1 + (attributes.get("direction") == "bidirectional"), 5 * kind.gates
    stored = {"W": drawn(count, width, 3, seed=1), "R": drawn(count, width, 5, seed=2) / 2}
    stored |= {"B": drawn(count, 2 * width, seed=3), "P": drawn(count, 15, seed=6)}
    starts = [f"{state}0" for state in kind.states]
    names = ["X", "W", "R", "B" if bias else "", "lengths", *starts, *["P"] * peepholes]
    outputs = ["Y", *(f"Y_{state}" for state in kind.states)]
    node = helper.make_node(kind.name, names, outputs, "rnn", **{"hidden_size": 5} | attributes)
    types = {"X": TensorProto.FLOAT, "lengths": TensorProto.INT32} | dict.fromkeys(starts, TensorProto.FLOAT)
    graph = helper.make_graph(
        [node],
        "graph",
        [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in node.output],
        [numpy_helper.from_array(array, name) for name, array in stored.items() if name in names],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


def assert_same(imported, model, directions=1):
    kind = LSTM if isinstance(imported, cuseq.LSTM) else GRU
    start = kind.start(lambda number: drawn(directions, 4, 5, seed=4 + number))
    inputs = {f"{state}0": array for state, array in zip(kind.states, leaves(start), strict=True)}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    states, *last = session.run(None, {"X": X, "lengths": LENGTHS.astype(np.int32), **inputs})
    expected = [states.transpose(2, 0, 1, 3).reshape(4, 6, -1), last]
    assert_close(imported(X.swapaxes(0, 1), start, lengths=LENGTHS), expected)


GRU_VARIANTS = [
    {"activations": activations} | reset
    for activations in (None, ["Sigmoid", "Tanh"], ["Sigmoid", "Relu"])
    for reset in ({}, {"linear_before_reset": 1})
]
LSTM_VARIANTS = [
    {},
    {"peepholes": True},
    {"activations": ["Sigmoid", "Tanh", "tanh"], "input_forget": 0},
    {"activations": ["Sigmoid", "Relu", "Relu"]},
    {"activations": ["Sigmoid", "Relu", "Relu"], "peepholes": True},
]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "options"), [(GRU, each) for each in GRU_VARIANTS] + [(LSTM, each) for each in LSTM_VARIANTS]
)
@pytest.mark.parametrize("bias", [False, True])
def test_every_variant(direction, kind, options, bias):
    count, activations = 1 + (direction == "bidirectional"), options.get("activations")
    model = one_node(kind, bias, direction=direction, **options | {"activations": activations and activations * count})
    assert_same(kind.ours.from_onnx(model), model, count)


def test_peepholes_move_with_the_model(device):
    model = cuseq.LSTM.from_onnx(one_node(LSTM, peepholes=True, direction="bidirectional"))
    x = X.swapaxes(0, 1)
    moved = pickle.loads(pickle.dumps(model)).to_device(device.name)
    assert_close(device.get(moved(device.put(x), lengths=LENGTHS)), model(x, lengths=LENGTHS))


def test_a_path_with_its_weights_in_another_file(kind, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(one_node(kind), path, save_as_external_data=True, size_threshold=0)
    for given in (path, str(path)):
        assert_same(kind.ours.from_onnx(given), one_node(kind))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("folded", [False, True])
def test_what_pytorch_exports(kind, tmp_path, folded):
    torch.manual_seed(0)
    module, path = kind.layer(torch.nn, 3, 5, 2, bidirectional=True), tmp_path / "model.onnx"
    torch.onnx.export(module, (torch.from_numpy(X),), path, dynamo=False, do_constant_folding=folded)
    with pytest.raises(ValueError, match=r"node is None.*0: '.*1: '"):
        kind.ours.from_onnx(path)
    second = [node.name for node in onnx.load(path).graph.node if node.op_type == kind.name][1]
    states = X.swapaxes(0, 1)
    for node in (0, second):
        states, _ = kind.ours.from_onnx(path, node=node)(states, lengths=[6] * 4)
    assert_close(states.swapaxes(0, 1), module(torch.from_numpy(X))[0].detach().numpy())


REFUSED_IN_BOTH = [
    ({"clip": 3.0}, "clip"),
    ({"activations": ["Sigmoid"]}, "activations"),
    ({"activation_beta": [0.5]}, "activation_beta"),
    ({"direction": "sideways"}, "direction"),
    ({"hidden_size": 4}, "hidden_size"),
]
REFUSED_IN_A_GRU = [
    ({"activations": ["HardSigmoid", "Tanh"], "activation_alpha": [0.2]}, "activations is 'HardSigmoid'"),
    ({"activations": ["Sigmoid", "Softsign"]}, "Softsign"),
    (
        {"activations": ["Sigmoid", "Tanh", "Sigmoid", "Relu"], "direction": "bidirectional"},
        "activations is not the same",
    ),
]
REFUSED_IN_AN_LSTM = [
    ({"input_forget": 1}, "input_forget"),
    ({"linear_before_reset": 1}, "linear_before_reset"),
    ({"activations": ["HardSigmoid", "Tanh", "Tanh"]}, "gate function in activations is 'HardSigmoid'"),
    ({"activations": ["Sigmoid", "Relu", "Tanh"]}, "activations is not the same"),
    (
        {"activations": ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Tanh", "Relu"], "direction": "bidirectional"},
        "activations is not the same",
    ),
]


@pytest.mark.parametrize(
    ("kind", "attributes", "named"),
    [(GRU, *case) for case in REFUSED_IN_BOTH + REFUSED_IN_A_GRU]
    + [(LSTM, *case) for case in REFUSED_IN_BOTH + REFUSED_IN_AN_LSTM],
)
def test_what_we_do_not_compute_is_refused_by_name(kind, attributes, named):
    with pytest.raises(ValueError, match=named):
        kind.ours.from_onnx(one_node(kind, **attributes))


@pytest.mark.parametrize(("kind", "state"), [(GRU, "h"), (LSTM, "h"), (LSTM, "c")])
def test_a_stored_initial_state_is_refused_unless_zero(kind, state):
    model = one_node(kind)
    model.graph.initializer.append(numpy_helper.from_array(np.zeros((1, 4, 5), np.float32), f"{state}0"))
    assert "hidden=5" in repr(kind.ours.from_onnx(model))
    model.graph.initializer[-1].CopyFrom(numpy_helper.from_array(drawn(1, 1, 5), "learnt"))
    model.graph.node.insert(0, helper.make_node("Expand", ["learnt", "shape"], [f"{state}0"]))
    with pytest.raises(ValueError, match=f"initial_{state} "):
        kind.ours.from_onnx(model)


def test_bad_peepholes():
    model = one_node(LSTM, peepholes=True)
    model.graph.initializer[-1].CopyFrom(numpy_helper.from_array(drawn(1, 20), "P"))
    with pytest.raises(ValueError, match=r"P has shape \(1, 20\), .* need \(1, 15\)"):
        cuseq.LSTM.from_onnx(model)
    del model.graph.initializer[-1]
    with pytest.raises(ValueError, match=r"P .* is not stored"):
        cuseq.LSTM.from_onnx(model)
    model.graph.node[0].input.append("X")
    with pytest.raises(ValueError, match="the node has 9 inputs"):
        cuseq.LSTM.from_onnx(model)


def test_the_other_kind_is_sent_to_its_own_importer(kind):
    with pytest.raises(ValueError, match=rf"no {kind.name} node; .*, use cuseq\.{kind.other.name}$"):
        kind.ours.from_onnx(one_node(kind.other))


def test_other_bad_models(kind, tmp_path):
    model = one_node(kind)
    with pytest.raises(ValueError, match=r"node is 'encoder'.*'rnn'"):
        kind.ours.from_onnx(model, node="encoder")
    del model.graph.initializer[0]
    with pytest.raises(ValueError, match=r"W .* is not stored"):
        kind.ours.from_onnx(model)
    with pytest.raises(TypeError, match="not GraphProto"):
        kind.ours.from_onnx(model.graph)
    (tmp_path / "a.onnx").write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match="not an ONNX model"):
        kind.ours.from_onnx(tmp_path / "a.onnx")


class Started(torch.nn.Module):
    """`start` makes a GRU's `h0` or an LSTM's `c0`; the LSTM's `h0` is the caller's."""

    def __init__(self, kind, start):
        super().__init__()
        self.rnn, self.start = kind.layer(torch.nn, 3, 5, 2), start
        self.learnt, self.bridge = torch.nn.Parameter(torch.randn(2, 1, 5)), torch.nn.Linear(3, 5)

    def forward(self, x, h):
        start = self.start(self, x, h)
        return self.rnn(x, start if start is None or self.rnn.mode == "GRU" else (h, start))[0]


def exported(kind, folder, start):
    torch.manual_seed(0)
    module, path, h = Started(kind, start), folder / "model.onnx", drawn(2, 4, 5, seed=5)
    names = {"input_names": ["x", "h"], "dynamic_axes": {"x": {1: "batch"}, "h": {1: "batch"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.from_numpy(X), torch.from_numpy(h)), path, dynamo=False, **names)
    return path, h, module(torch.from_numpy(X), torch.from_numpy(h)).detach().numpy()


@pytest.mark.parametrize(
    "start",
    [
        lambda module, x, h: module.learnt.repeat(1, x.shape[1], 1),
        lambda module, x, h: module.learnt.expand(-1, x.shape[1], -1).contiguous(),
        lambda module, x, h: x.new_zeros(2, x.shape[1], 5) + module.learnt,
        lambda module, x, h: x.new_ones(2, x.shape[1], 5),
        lambda module, x, h: torch.randn_like(h),
        lambda module, x, h: h + module.learnt,
        lambda module, x, h: torch.cat([h[:1], module.learnt[1:].repeat(1, x.shape[1], 1)]),
        lambda module, x, h: module.bridge(x[:2]).tanh(),
    ],
    ids=["repeated", "expanded", "added to zeros", "ones", "random", "added to the caller's", "joined", "computed"],
)
def test_a_start_state_of_the_graphs_own_is_refused(kind, tmp_path, start):
    path, *_ = exported(kind, tmp_path, start)
    with pytest.raises(ValueError, match=rf"model\.onnx: the node's initial_{kind.states[-1]} .* not known to be zero"):
        kind.ours.from_onnx(path, node=1)


def no_start(module, x, h):
    return None


@pytest.mark.parametrize(
    ("start", "callers"),
    [
        (no_start, False),
        (lambda module, x, h: torch.zeros_like(h), False),
        (lambda module, x, h: torch.zeros(2, 1, 5).repeat(1, x.shape[1], 1), False),
        (lambda module, x, h: 0 * h + x.new_zeros(2, x.shape[1], 5), False),
        (lambda module, x, h: h, True),
        (lambda module, x, h: torch.stack(h.double().unbind()).float(), True),
    ],
    ids=["none", "zeros", "repeated zeros", "arithmetic on zeros", "the caller's", "rearranged"],
)
def test_a_start_state_that_is_zero_or_the_callers(kind, tmp_path, start, callers):
    path, h, expected = exported(kind, tmp_path, start)
    states = X.swapaxes(0, 1)
    for node in (0, 1):
        given = h[node, None] if callers else None
        if kind is LSTM and start is not no_start:
            given = (h[node, None], given)
        states, _ = kind.ours.from_onnx(path, node=node)(states, given, lengths=[6] * 4)
    assert_close([states.swapaxes(0, 1)], [expected])


def with_nodes(*nodes, without=None):
    model = one_node()
    model.graph.node.extend(nodes)
    for tensor in model.graph.initializer:
        if tensor.name == without:
            tensor.name = "source"
    return model


def loop_around(node):
    return helper.make_node("Loop", ["", ""], ["looped"], "steps", body=helper.make_graph([node], "body", [], []))


def test_another_nodes_state_is_refused_until_the_input_is_dropped():
    model = with_nodes(helper.make_node("GRU", ["X", "W", "R"], ["", "encoded"]))
    model.graph.node[0].input[5] = "encoded"
    with pytest.raises(ValueError, match=r"initial_h .* is not an input of the model.*drop that input"):
        cuseq.GRU.from_onnx(model, node="rnn")
    model.graph.node[0].input[5] = ""
    assert_same(cuseq.GRU.from_onnx(model, node="rnn"), one_node())


def test_a_node_is_not_chosen_over_one_in_a_loop_unasked():
    model = with_nodes(loop_around(helper.make_node("GRU", ["X", "W", "R"], ["y"])))
    with pytest.raises(ValueError, match=r"node is None.*the GRU inside Loop 'steps'"):
        cuseq.GRU.from_onnx(model)
    assert_same(cuseq.GRU.from_onnx(model, node=0), one_node())


@pytest.mark.parametrize(("steps", "lengths"), [(6, [6] * 4), (6, [5] * 4), (6, [6, 6, 1, 6]), ("steps", [6] * 4)])
def test_stored_lengths_are_refused_unless_every_sequence_is_full(steps, lengths):
    model = one_node()
    model.graph.initializer.append(numpy_helper.from_array(np.array(lengths, np.int32), "lengths"))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("X", TensorProto.FLOAT, [steps, 4, 3]))
    if lengths == [steps] * 4:
        assert_same(cuseq.GRU.from_onnx(model), one_node())
    else:
        with pytest.raises(ValueError, match=r"sequence_lens .* are stored"):
            cuseq.GRU.from_onnx(model)


def store_sparsely(model, name, array, flat=True):
    indices = np.flatnonzero(array) if flat else np.argwhere(array)
    parts = numpy_helper.from_array(array[array != 0], name), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, array.shape))


@pytest.mark.parametrize("is_an_input_too", [False, True])
def test_a_sparse_initial_state_is_seen(kind, is_an_input_too):
    model = one_node(kind)
    store_sparsely(model, "h0", drawn(1, 4, 5).clip(0))
    if not is_an_input_too:
        del model.graph.input[2]
    with pytest.raises(ValueError, match=r"initial_h .* not known to be zero"):
        kind.ours.from_onnx(model)


def test_a_state_that_the_model_does_not_define_is_refused(kind):
    model = one_node(kind)
    del model.graph.input[2]
    with pytest.raises(ValueError, match=r"initial_h .* is not an input of the model"):
        kind.ours.from_onnx(model)


@pytest.mark.parametrize("flat", [False, True])
def test_sparse_weights(kind, flat):
    model = one_node(kind)
    store_sparsely(model, "R", numpy_helper.to_array(model.graph.initializer.pop(1)).clip(0), flat)
    assert_same(kind.ours.from_onnx(model), model)


def test_a_quantised_lstm_is_refused_as_such(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    model = one_node(LSTM)
    quantize_dynamic(model, tmp_path / "small.onnx", extra_options={"DefaultTensorType": TensorProto.FLOAT})
    with pytest.raises(ValueError, match=r"the quantised LSTM 'rnn.*before its quantisation"):
        cuseq.LSTM.from_onnx(tmp_path / "small.onnx")


class Streaming(torch.nn.Module):
    """As in GTCRN, each layer takes its state from a cache, and stores the new one there before the next layer runs."""

    def __init__(self, second_reads):
        super().__init__()
        self.first, self.second, self.second_reads = torch.nn.GRU(3, 5), torch.nn.GRU(5, 5), second_reads

    def forward(self, x, cache, slot):
        cache = cache.clone()
        x, cache[0] = self.first(x, cache[0])
        x, cache[1] = self.second(x, self.second_reads(cache, slot))
        return x, cache


def streaming(folder, second_reads, dynamic=False):
    torch.manual_seed(0)
    module, cache = Streaming(second_reads), drawn(2, 1, 4, 5, seed=5)
    arguments = torch.from_numpy(X), torch.from_numpy(cache), torch.tensor([1])
    axes = {"x": {1: "batch"}, "cache": {2: "batch"}} if dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module, arguments, folder / "a.onnx", dynamo=False, input_names=["x", "cache"], dynamic_axes=axes
        )
    assert "ScatterND" in {node.op_type for node in onnx.load(folder / "a.onnx").graph.node}
    return folder / "a.onnx", cache, module(*arguments)[0].detach().numpy()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_state_from_a_cache_that_other_layers_write_to(tmp_path, dynamic):
    path, cache, expected = streaming(tmp_path, lambda cache, slot: cache[1], dynamic)
    states = X.swapaxes(0, 1)
    for node in (0, 1):
        states, _ = cuseq.GRU.from_onnx(path, node=node)(states, cache[node])
    assert_close([states.swapaxes(0, 1)], [expected])


@pytest.mark.parametrize(
    "second_reads",
    [lambda cache, slot: cache[0], lambda cache, slot: cache.index_select(0, 1 - slot)[0]],
    ids=["the same place", "a place that the data chooses"],
)
def test_a_state_that_another_layer_may_have_written_to_the_cache_is_refused(tmp_path, second_reads):
    with pytest.raises(ValueError, match=r"initial_h .* is not an input of the model"):
        cuseq.GRU.from_onnx(streaming(tmp_path, second_reads)[0], node=1)


def test_nodes_may_come_in_any_order():
    twice = [helper.make_node("Neg", ["negated"], ["W"]), helper.make_node("Neg", ["source"], ["negated"])]
    assert_same(cuseq.GRU.from_onnx(with_nodes(*twice, without="W")), one_node())


def changed(change):
    model = one_node()
    change(model.graph)
    return model


MALFORMED = {
    "attribute direction has type INT, but must have STRING": one_node(direction=1),
    "attribute activations has type STRING,": one_node(activations="Tanh"),
    "attribute activations has type INTS": one_node(activations=[1, 2]),
    "attribute hidden_size has type STRING": one_node(hidden_size="5"),
    "attribute linear_before_reset has type STRING": one_node(linear_before_reset="0"),
    "direction is '\ufffd'": one_node(direction=b"\xff"),
    "hidden_size is given twice": changed(lambda graph: graph.node[0].attribute.extend(graph.node[0].attribute[:1])),
    "the node has 7 inputs": changed(lambda graph: graph.node[0].input.append("X")),
    "'R' cannot be read": changed(lambda graph: setattr(graph.initializer[1], "raw_data", b"1")),
    r"R has shape \(\)": with_nodes(helper.make_node("Constant", [], ["R"], value_float=1.0), without="R"),
    "a cycle through 'h0'": with_nodes(helper.make_node("Expand", ["h0", "lengths"], ["h0"])),
    "a cycle through": with_nodes(helper.make_node("Identity", ["Y"], ["W"]), without="W"),
    "defines 'W' twice": with_nodes(helper.make_node("Neg", ["R"], ["W"])),
    "'W' cannot be read": with_nodes(helper.make_node("Nonsense", ["source"], ["W"]), without="W"),
    "W .* is not stored": with_nodes(helper.make_node("RandomNormalLike", ["source"], ["W"]), without="W"),
    "cannot import the GRU inside Loop 'steps'": changed(
        lambda graph: graph.node.append(loop_around(graph.node.pop()))
    ),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_model_names_its_file_and_the_cause(tmp_path, message):
    onnx.save(MALFORMED[message], tmp_path / "bad.onnx")
    with pytest.raises(ValueError, match=rf"bad\.onnx: .*{message}"):
        cuseq.GRU.from_onnx(tmp_path / "bad.onnx")


def test_a_model_whose_file_of_weights_is_lost(tmp_path):
    onnx.save(one_node(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    (tmp_path / "weights").unlink()
    with pytest.raises(ValueError, match=r"model\.onnx: .*not a whole one.*weights"):
        cuseq.GRU.from_onnx(tmp_path / "model.onnx")
