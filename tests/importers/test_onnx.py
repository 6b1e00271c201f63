"""`GRU.from_onnx`, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import cuseq
from tests.importers.common import LENGTHS, assert_close, drawn

X = drawn(6, 4, 3)


def one_node(bias=True, **attributes):
    count = 1 + (attributes.get("direction") == "bidirectional")
    stored = {"W": drawn(count, 15, 3, seed=1), "R": drawn(count, 15, 5, seed=2) / 2, "B": drawn(count, 30, seed=3)}
    names = ["X", "W", "R", "B" if bias else "", "lengths", "h0"]
    node = helper.make_node("GRU", names, ["Y", "Y_h"], "gru", **{"hidden_size": 5} | attributes)
    types = {"X": TensorProto.FLOAT, "lengths": TensorProto.INT32, "h0": TensorProto.FLOAT}
    graph = helper.make_graph(
        [node],
        "graph",
        [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in node.output],
        [numpy_helper.from_array(array, name) for name, array in stored.items() if name in names],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


def assert_same(imported, model, directions=1):
    h0 = drawn(directions, 4, 5, seed=4)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    states, last = session.run(None, {"X": X, "lengths": LENGTHS.astype(np.int32), "h0": h0})
    assert_close(
        imported(X.swapaxes(0, 1), h0, lengths=LENGTHS), [states.transpose(2, 0, 1, 3).reshape(4, 6, -1), last]
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("reset", [{}, {"linear_before_reset": 1}])
@pytest.mark.parametrize("candidate", [None, "Tanh", "Relu"])
@pytest.mark.parametrize("bias", [False, True])
def test_every_variant(direction, reset, candidate, bias):
    count = 1 + (direction == "bidirectional")
    model = one_node(bias, direction=direction, activations=candidate and ["Sigmoid", candidate] * count, **reset)
    assert_same(cuseq.GRU.from_onnx(model), model, count)


def test_a_path_with_its_weights_in_another_file(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(one_node(), path, save_as_external_data=True, size_threshold=0)
    for given in (path, str(path)):
        assert_same(cuseq.GRU.from_onnx(given), one_node())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("folded", [False, True])
def test_what_pytorch_exports(tmp_path, folded):
    torch.manual_seed(0)
    module, path = torch.nn.GRU(3, 5, 2, bidirectional=True), tmp_path / "model.onnx"
    torch.onnx.export(module, (torch.from_numpy(X),), path, dynamo=False, do_constant_folding=folded)
    with pytest.raises(ValueError, match=r"node is None.*0: '.*1: '"):
        cuseq.GRU.from_onnx(path)
    second = [node.name for node in onnx.load(path).graph.node if node.op_type == "GRU"][1]
    states = X.swapaxes(0, 1)
    for node in (0, second):
        states, _ = cuseq.GRU.from_onnx(path, node=node)(states, lengths=[6] * 4)
    assert_close([states.swapaxes(0, 1)], [module(torch.from_numpy(X))[0].detach().numpy()])


@pytest.mark.parametrize(
    ("attributes", "named"),
    [
        ({"clip": 3.0}, "clip"),
        ({"activations": ["HardSigmoid", "Tanh"], "activation_alpha": [0.2]}, "activations is 'HardSigmoid'"),
        ({"activations": ["Sigmoid", "Softsign"]}, "Softsign"),
        ({"activations": ["Sigmoid"]}, "activations"),
        ({"activations": ["Sigmoid", "Tanh", "Sigmoid", "Relu"], "direction": "bidirectional"}, "activations differs"),
        ({"activation_beta": [0.5]}, "activation_beta"),
        ({"direction": "sideways"}, "direction"),
        ({"hidden_size": 4}, "hidden_size"),
    ],
)
def test_what_we_do_not_compute_is_refused_by_name(attributes, named):
    with pytest.raises(ValueError, match=named):
        cuseq.GRU.from_onnx(one_node(**attributes))


def test_a_stored_initial_state_is_refused_unless_zero():
    model = one_node()
    model.graph.initializer.append(numpy_helper.from_array(np.zeros((1, 4, 5), np.float32), "h0"))
    assert "hidden=5" in repr(cuseq.GRU.from_onnx(model))
    model.graph.initializer[-1].CopyFrom(numpy_helper.from_array(drawn(1, 1, 5), "learnt"))
    model.graph.node.insert(0, helper.make_node("Expand", ["learnt", "shape"], ["h0"]))
    with pytest.raises(ValueError, match="initial_h"):
        cuseq.GRU.from_onnx(model)


def test_other_bad_models(tmp_path):
    model = one_node()
    with pytest.raises(ValueError, match=r"node is 'lstm'.*'gru'"):
        cuseq.GRU.from_onnx(model, node="lstm")
    del model.graph.initializer[0]
    with pytest.raises(ValueError, match=r"W .* is not stored"):
        cuseq.GRU.from_onnx(model)
    model.graph.node[0].op_type = "LSTM"
    with pytest.raises(ValueError, match="no GRU node"):
        cuseq.GRU.from_onnx(model)
    with pytest.raises(TypeError, match="not GraphProto"):
        cuseq.GRU.from_onnx(model.graph)
    (tmp_path / "a.onnx").write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match="not an ONNX model"):
        cuseq.GRU.from_onnx(tmp_path / "a.onnx")
