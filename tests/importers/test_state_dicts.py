"""`GRU.from_torch` and `GRU.from_paddle`, against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import cuseq
import cuseq.torch
from tests.importers.common import LENGTHS, assert_close, drawn

X = drawn(4, 6, 3)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@torch.no_grad()
def torch_answer(module, h0=None):
    x = pack_padded_sequence(torch.from_numpy(X), torch.from_numpy(LENGTHS), True, enforce_sorted=False)
    states, last = module(x, None if h0 is None else torch.from_numpy(h0))
    return pad_packed_sequence(states, True)[0].numpy(), last.numpy()


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"num_layers": 11, "bidirectional": True}])
@pytest.mark.parametrize("source", [lambda module: module, nn.Module.state_dict])
def test_from_torch(options, source):
    module = nn.GRU(3, 5, **options)
    h0 = drawn(len(module.all_weights), 4, 5, seed=1)
    model, expected = cuseq.GRU.from_torch(source(module)), torch_answer(module, h0)
    module.reset_parameters()  # the weights were copied
    assert_close(model(X, h0, lengths=LENGTHS), expected)


def test_an_imported_model_moves_to_any_device(device):
    module = cuseq.torch.GRU(3, 5, bidirectional=True)
    model = cuseq.GRU.from_torch(module).to_device(device.name)
    assert_close(device.get(model(device.put(X), lengths=LENGTHS)), torch_answer(module))


@pytest.mark.parametrize("prefix", ["encoder.rnn", "encoder.rnn."])
def test_prefix(prefix):
    encoder = nn.ModuleDict({"rnn": nn.GRU(3, 5), "rnn2": nn.GRU(5, 2), "output": nn.Linear(2, 2)})
    whole = nn.ModuleDict({"encoder": encoder})
    for source in (whole, whole.state_dict()):
        assert_close(cuseq.GRU.from_torch(source, prefix=prefix)(X, lengths=LENGTHS), torch_answer(encoder.rnn))
        with pytest.raises(ValueError, match=r"prefix='encoder\.rnn\.', prefix='encoder\.rnn2\.'"):
            cuseq.GRU.from_torch(source)


@pytest.mark.parametrize("bias", [False, True])
def test_a_cell(bias):
    cell = nn.GRUCell(3, 5, bias)
    _, last = cuseq.GRU.from_torch(cell)(X[:, :1], lengths=[1] * 4)
    assert_close(last, [cell(torch.from_numpy(X[:, 0])).detach().numpy()])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_dtype_is_kept(dtype):
    assert f" {dtype} on cpu" in repr(cuseq.GRU.from_torch(nn.GRU(3, 5, dtype=getattr(torch, dtype))))


@pytest.mark.parametrize("alter", [nn.utils.parametrizations.orthogonal, lambda *a: prune.l1_unstructured(*a, 0.5)])
def test_an_altered_module_gives_its_weights_in_effect(alter):
    module = nn.GRU(3, 5)
    alter(module, "weight_hh_l0")
    assert_close(cuseq.GRU.from_torch(module)(X, lengths=LENGTHS), torch_answer(module))
    with pytest.raises(ValueError, match="pass the module itself"):
        cuseq.GRU.from_torch(module.state_dict())


def test_what_is_no_gru_is_refused():
    for module in (nn.LSTM(3, 6), nn.RNN(3, 6)):
        with pytest.raises(ValueError, match=r"weight_hh_l0 has shape .* but a GRU's is"):
            cuseq.GRU.from_torch(module)
    with pytest.raises(ValueError, match="no GRU"):
        cuseq.GRU.from_torch(nn.Linear(3, 3))
    with pytest.raises(TypeError, match="not str"):
        cuseq.GRU.from_torch("model.pt")
    with pytest.raises(TypeError, match="state_dict"):
        cuseq.GRU.from_paddle("model.pdparams")
    for missing in ("weight_ih_l1_reverse", "bias_hh_l0"):
        state = nn.GRU(3, 5, 2, bidirectional=True).state_dict()
        del state[missing]
        with pytest.raises(ValueError, match=f"lacks {missing}"):
            cuseq.GRU.from_torch(state)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("names", ["stacked", "by cell", "both"])
def test_from_paddle(bidirectional, names):
    module, state = nn.GRU(3, 5, 2, bidirectional=bidirectional), {"StructuredToParameterName@@": {}}
    for name, tensor in module.state_dict().items():
        part, place = name.split("_l")
        cell = "cell_bw" if "reverse" in place else "cell_fw" if bidirectional else "cell"
        keys = {"stacked": f"gru.{name}", "by cell": f"gru.{place[0]}.{cell}.{part}"}
        state |= {key: np.array(tensor.numpy()) for kind, key in keys.items() if names in (kind, "both")}
    assert_close(cuseq.GRU.from_paddle(state, prefix="gru")(X, lengths=LENGTHS), torch_answer(module))
