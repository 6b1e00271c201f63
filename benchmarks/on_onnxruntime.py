"""One layer of a PyTorch module in onnxruntime, as a bare node: an exported model has more around it."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Contender, on_host
from benchmarks.padding import Layout

# Each of ONNX's gates by its place among PyTorch's, and the attributes that make a node PyTorch's cell.
_ONNX = {"GRU": ((1, 0, 2), {"linear_before_reset": 1}), "LSTM": ((0, 3, 1, 2), {})}


def on_onnxruntime(module: torch.nn.RNNBase, layout: Layout, padded: torch.Tensor, in_int8: bool = False) -> Contender:
    import onnxruntime

    model = _in_int8(_model(module)) if in_int8 else _model(module)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    feed = {"x": padded.numpy(), "lengths": layout.lengths.int().numpy()}
    return Contender(
        lambda: session.run(None, feed),
        lambda result: layout.unpad(torch.from_numpy(result[0]).transpose(1, 2).flatten(2)),
    )


def _model(module: torch.nn.RNNBase) -> Any:
    from onnx import TensorProto, helper, numpy_helper

    order, attributes = _ONNX[module.mode]

    def stacked(part: int) -> np.ndarray:
        directions = (np.split(on_host(direction[part]), len(order)) for direction in module.all_weights)
        return np.stack([np.concatenate([gates[place] for place in order]) for gates in directions])

    weights = {"W": stacked(0), "R": stacked(1), "B": np.hstack([stacked(2), stacked(3)])}
    direction = "bidirectional" if module.bidirectional else "forward"
    options = {"hidden_size": module.hidden_size, "direction": direction, **attributes}
    graph = helper.make_graph(
        [helper.make_node(module.mode, ["x", *weights, "lengths"], ["states", "last"], **options)],
        "layer",
        [
            helper.make_tensor_value_info(*given, None)
            for given in (("x", TensorProto.FLOAT), ("lengths", TensorProto.INT32))
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("states", "last")],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


def _in_int8(model: Any) -> Any:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantize_dynamic(model, path)
        quantized = onnx.load(path)
    if "DynamicQuantizeLSTM" not in {node.op_type for node in quantized.graph.node}:
        raise NotImplementedError("onnxruntime has no such layer in int8")
    return quantized
