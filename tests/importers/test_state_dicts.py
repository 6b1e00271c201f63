"""`from_torch` and `from_paddle`, against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import cuseq
import cuseq.torch
from tests.importers.common import GRU, LENGTHS, assert_close, drawn, leaves

X = drawn(4, 6, 3)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@torch.no_grad()
def torch_answer(module, start=None):
    x = pack_padded_sequence(torch.from_numpy(X), torch.from_numpy(LENGTHS), True, enforce_sorted=False)
    states, last = module(x, start)
    return [tensor.numpy() for tensor in leaves([pad_packed_sequence(states, True)[0], last])]


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"num_layers": 11, "bidirectional": True}])
@pytest.mark.parametrize("source", [lambda module: module, nn.Module.state_dict])
def test_from_torch(kind, options, source):
    module = kind.layer(nn, 3, 5, **options)
    starts = drawn(2, len(module.all_weights), 4, 5, seed=1)
    expected = torch_answer(module, kind.start(lambda number: torch.from_numpy(starts[number])))
    model = kind.ours.from_torch(source(module))
    module.reset_parameters()  # the weights were copied
    assert_close(model(X, kind.start(lambda number: starts[number]), lengths=LENGTHS), expected)


def test_an_imported_model_moves_to_any_device(kind, device):
    module = kind.layer(cuseq.torch, 3, 5, bidirectional=True)
    model = kind.ours.from_torch(module).to_device(device.name)
    assert_close(device.get(model(device.put(X), lengths=LENGTHS)), torch_answer(module))


@pytest.mark.parametrize("prefix", ["encoder.rnn", "encoder.rnn."])
def test_prefix(kind, prefix):
    encoder = nn.ModuleDict({"rnn": kind.layer(nn, 3, 5), "rnn2": nn.LSTM(5, 3, proj_size=2), "out": nn.Linear(2, 2)})
    whole = nn.ModuleDict({"encoder": encoder})
    for source in (whole, whole.state_dict()):
        assert_close(kind.ours.from_torch(source, prefix=prefix)(X, lengths=LENGTHS), torch_answer(encoder.rnn))
        with pytest.raises(ValueError, match=r"prefix='encoder\.rnn\.', prefix='encoder\.rnn2\.'"):
            kind.ours.from_torch(source)


@pytest.mark.parametrize("bias", [False, True])
def test_a_cell(kind, bias):
    cell = kind.cell(nn, 3, 5, bias)
    _, last = kind.ours.from_torch(cell)(X[:, :1], lengths=[1] * 4)
    assert_close(last, [state.detach().numpy()[None] for state in leaves(cell(torch.from_numpy(X[:, 0])))])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_dtype_is_kept(kind, dtype):
    assert f" {dtype} on cpu" in repr(kind.ours.from_torch(kind.layer(nn, 3, 5, dtype=getattr(torch, dtype))))


@pytest.mark.parametrize("alter", [nn.utils.parametrizations.orthogonal, lambda *a: prune.l1_unstructured(*a, 0.5)])
def test_an_altered_module_gives_its_weights_in_effect(kind, alter):
    module = kind.layer(nn, 3, 5)
    alter(module, "weight_hh_l0")
    assert_close(kind.ours.from_torch(module)(X, lengths=LENGTHS), torch_answer(module))
    with pytest.raises(ValueError, match="pass the module itself"):
        kind.ours.from_torch(module.state_dict())


def test_the_other_kind_is_sent_to_its_own_importer(kind):
    other = kind.other
    message = rf"weight_hh(_l0)? has shape .* but an? {kind.name}'s is .*, use cuseq\.{other.name}$"
    for module in (other.layer(nn, 3, 12), other.cell(nn, 3, 12)):
        with pytest.raises(ValueError, match=message):
            kind.ours.from_torch(module)
        with pytest.raises(ValueError, match=message):
            kind.ours.from_paddle(module.state_dict())


@pytest.mark.parametrize("library", [nn, cuseq.torch], ids=["torch", "cuseq"])
@pytest.mark.parametrize("alter", [lambda *_: None, nn.utils.parametrizations.weight_norm, prune.identity])
def test_pytorchs_projection_is_refused(library, alter):
    module = library.LSTM(3, 5, proj_size=2)
    alter(module, "weight_hr_l0")
    whole = nn.ModuleDict({"rnn": module})
    for source in (whole, whole.state_dict()):
        with pytest.raises(ValueError, match=r"'rnn\..*weight_hr_l0.*', the projection of an LSTM with proj_size"):
            cuseq.LSTM.from_torch(source, prefix="rnn")


@pytest.mark.parametrize("cell", ["0.cell.", ""], ids=["LSTM", "LSTMCell"])
def test_paddles_projection_is_refused(cell):
    """The names and shapes are Paddle 3.3's, whose stacked names leave the projection out."""
    shapes = {"weight_ih": (20, 3), "weight_hh": (20, 2), "bias_ih": (20,), "bias_hh": (20,)}
    state = {f"{name}_l0": drawn(*shape) for name, shape in shapes.items() if cell}
    state |= {cell + name: drawn(*shape) for name, shape in (shapes | {"weight_ho": (5, 2)}).items()}
    with pytest.raises(ValueError, match="weight_ho', the projection of an LSTM with proj_size"):
        cuseq.LSTM.from_paddle(state)


def test_a_gru_has_no_projection_to_refuse():
    with pytest.raises(ValueError, match="'weight_ho', which is not a weight of a plain GRU"):
        cuseq.GRU.from_torch(cell_state(GRU, "", weight_ho=torch.ones(2, 5)))


def test_other_bad_sources(kind):
    advice = "this looks like a plain RNN, which is not supported"
    with pytest.raises(ValueError, match=rf"weight_hh_l0 has shape \(6, 6\), .* for {kind.gates} gates; {advice}$"):
        kind.ours.from_torch(nn.RNN(3, 6))
    with pytest.raises(ValueError, match=f"no {kind.name}"):
        kind.ours.from_torch(nn.Linear(3, 3))
    with pytest.raises(TypeError, match="not str"):
        kind.ours.from_torch("model.pt")
    with pytest.raises(TypeError, match="state_dict"):
        kind.ours.from_paddle("model.pdparams")
    for missing in ("weight_ih_l1_reverse", "bias_hh_l0"):
        state = kind.layer(nn, 3, 5, 2, bidirectional=True).state_dict()
        del state[missing]
        with pytest.raises(ValueError, match=f"lacks {missing}"):
            kind.ours.from_torch(state)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("names", ["stacked", "by cell", "both"])
def test_from_paddle(kind, bidirectional, names):
    module, state = kind.layer(nn, 3, 5, 2, bidirectional=bidirectional), {"StructuredToParameterName@@": {}}
    for name, tensor in module.state_dict().items():
        part, layer = name.split("_l")
        cell = "cell_bw" if "reverse" in layer else "cell_fw" if bidirectional else "cell"
        keys = {"stacked": f"rnn.{name}", "by cell": f"rnn.{layer[0]}.{cell}.{part}"}
        state |= {key: np.array(tensor.numpy()) for style, key in keys.items() if names in (style, "both")}
    assert_close(kind.ours.from_paddle(state, prefix="rnn")(X, lengths=LENGTHS), torch_answer(module))


def test_paddles_cells_come_before_its_stacked_names(kind):
    """With `bias_ih_attr=False`, Paddle 3.3 gives the name `bias_hh_l0` to the input's bias of zeros."""
    module = kind.layer(nn, 3, 5)
    nn.init.zeros_(module.bias_ih_l0)
    cells = {f"0.cell.{name.removesuffix('_l0')}": tensor.numpy() for name, tensor in module.state_dict().items()}
    stacked = dict(zip(["weight_ih_l0", "weight_hh_l0", "bias_hh_l0"], cells.values(), strict=False))
    assert_close(kind.ours.from_paddle(stacked | cells)(X, lengths=LENGTHS), torch_answer(module))


def cell_state(kind, path, **changes):
    state = dict(kind.cell(nn, 3, 5).state_dict()) | changes
    return {path + name: tensor for name, tensor in state.items() if tensor is not None}


def test_an_altered_weight_inside_a_cell_is_refused(kind):
    with pytest.raises(ValueError, match=rf"'0\.cell\.bias_hh_orig', which is not a weight of a plain {kind.name}"):
        kind.ours.from_paddle(cell_state(kind, "0.cell.", bias_hh=None, bias_hh_orig=torch.ones(15)))


def test_two_weights_for_one_slot_are_refused(kind):
    with pytest.raises(ValueError, match=r"'weight_ih' and 'weight_ih_l0' are both under"):
        kind.ours.from_torch(cell_state(kind, "") | kind.layer(nn, 3, 5).state_dict())


def test_a_learnt_initial_state_is_refused(kind):
    state = cell_state(kind, "rnn.", h0=torch.ones(5))
    with pytest.raises(ValueError, match=rf"'rnn\.h0', which is not a weight of a plain {kind.name}.*to each call"):
        kind.ours.from_torch(state, prefix="rnn")
    with pytest.raises(ValueError, match=r"'rnn\.h0', which is not"):
        kind.ours.from_paddle(cell_state(kind, "rnn.0.cell.") | {"rnn.h0": torch.ones(5)}, prefix="rnn")


def test_the_direction_of_paddles_lone_cell_is_not_guessed(kind):
    state = cell_state(kind, "cell.") | {"head.weight": torch.ones(5), "StructuredToParameterName@@": {}}
    with pytest.raises(ValueError, match=r"which way 'cell' runs; pass prefix='cell\.'"):
        kind.ours.from_paddle(state)
    assert "hidden=5" in repr(kind.ours.from_paddle(state, prefix="cell."))


def test_how_a_pytorch_model_joins_its_cells_is_not_guessed(kind):
    model = nn.ModuleDict({"cell_fw": kind.cell(nn, 3, 5), "cell_bw": kind.cell(nn, 3, 5)})
    for source in (model, model.state_dict()):
        with pytest.raises(ValueError, match=r"are under prefix='cell_bw\.', prefix='cell_fw\.'"):
            kind.ours.from_torch(source)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", ["layer", "cell"])
def test_a_quantised_module_is_refused_as_such(kind, make):
    model = torch.ao.quantization.quantize_dynamic(nn.ModuleDict({"rnn": getattr(kind, make)(nn, 3, 5)}))
    for source in (model, model.state_dict()):
        with pytest.raises(ValueError, match=f"a quantised {kind.name}"):
            kind.ours.from_torch(source, prefix="rnn")
