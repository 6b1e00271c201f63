"""`cuseq.torch.quantize`."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_sequence

import cuseq.torch
from cuseq.torch import quantize
from tests.pytorch.common import needs_torchscript
from tests.pytorch.recurrent import flattened

pytestmark = pytest.mark.filterwarnings("error:cuseq.torch.quantize", "ignore:.*weight_norm:FutureWarning")


@pytest.fixture(params=["GRU", "LSTM"])
def original(request, cpu):
    torch.manual_seed(0)
    return getattr(nn, request.param)(40, 48, 2, bidirectional=True, dropout=0.5).eval()


def batch(*shape):
    return torch.randn(*(shape or (6, 3)), 40, generator=torch.Generator().manual_seed(1))


def hx_of(module, *sequences):
    h, c = torch.rand(2, len(module.all_weights), *sequences, 48)
    return (h, c) if module.mode == "LSTM" else h


def error_of(fast, original, *given, **options):
    with torch.no_grad():
        pairs = zip(flattened(fast(*given, **options)), flattened(original(*given, **options)), strict=True)
        errors = [(own - true).abs().max() for own, true in pairs if own.shape == true.shape or pytest.fail("shape")]
    return float(torch.stack(errors).max())


def assert_is_quantized(fast, original, *given, **options):
    """Close, but not as close as float32."""
    assert 2e-6 < error_of(fast, original, *(given or [batch()]), **options) < 1e-3


def test_every_form_of_input(original):
    fast = quantize(original)
    assert_is_quantized(fast, original)
    assert_is_quantized(fast, original, batch(), hx_of(original, 3))
    assert_is_quantized(fast, original, batch(5), hx_of(original))
    parts = [batch(2), batch(7), batch(4)]
    assert_is_quantized(fast, original, pack_sequence(parts, enforce_sorted=False), hx_of(original, 3))
    states, _ = fast(torch.nested.nested_tensor(parts, layout=torch.jagged))
    for own, part in zip(states.unbind(), parts, strict=True):
        assert torch.equal(own, fast(part)[0])


@pytest.mark.parametrize("options", [{"batch_first": True}, {"bias": False}, {"dtype": torch.float64}])
def test_the_modules_options(cpu, options):
    original = nn.LSTM(40, 48, **options)
    assert_is_quantized(quantize(original), original, batch().to(original.weight_hh_l0.dtype))


def test_resets(original):
    resets = torch.tensor([[0, 0, 1, 0, 0, 1], [1, 0, 0, 0, 0, 0], [0] * 6], dtype=torch.bool).T
    converted = cuseq.torch.convert(copy.deepcopy(original))
    assert_is_quantized(quantize(original), converted, batch(), hx_of(original, 3), resets=resets)


def test_a_wrong_input_gets_the_originals_error(original):
    with pytest.raises(RuntimeError, match="Expected 40, got 39"):
        quantize(original)(batch()[..., 1:])


def test_it_copies_a_whole_model_and_leaves_the_original(original):
    model = nn.ModuleDict({"rnn": original, "same": original, "head": nn.Linear(96, 2)}).train()
    fast = quantize(model)
    assert type(model.rnn) in (nn.GRU, nn.LSTM) and model.training
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert fast.rnn is fast.same and not fast.head.training
    assert not any(parameter.requires_grad for parameter in fast.parameters())
    assert list(fast.state_dict()) == list(model.state_dict())
    assert "quantised" in repr(fast)
    before, _ = fast.rnn(batch())
    nn.init.zeros_(original.weight_hh_l0)
    assert torch.equal(fast.rnn(batch())[0], before)


def test_it_refuses_to_train(original):
    fast = quantize(original)
    with pytest.raises(RuntimeError, match="has no gradients"):
        fast(batch().requires_grad_())
    with pytest.raises(RuntimeError, match="has no gradients"):
        fast.requires_grad_()(batch())
    assert_is_quantized(fast, original)
    with pytest.raises(RuntimeError, match="cannot train"):
        fast.train()(batch())


CHANGES = {
    "load_state_dict": lambda module, new: module.load_state_dict(module.state_dict() | {"weight_hh_l1": new}),
    "assigning load": lambda module, new: module.load_state_dict({"weight_hh_l1": new}, strict=False, assign=True),
    "state_dict": lambda module, new: module.state_dict()["weight_hh_l1"].copy_(new),
    "in place": lambda module, new: module.weight_hh_l1.copy_(new),
    "data in place": lambda module, new: module.weight_hh_l1.data.copy_(new),
    "new data": lambda module, new: setattr(module.weight_hh_l1, "data", new),
    "new parameter": lambda module, new: setattr(module, "weight_hh_l1", nn.Parameter(new, requires_grad=False)),
    "shared memory": lambda module, new: module.share_memory().weight_hh_l1.copy_(new),
    "pruning": lambda module, new: prune.custom_from_mask(module, "weight_hh_l1", new > 0),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@torch.no_grad()
def test_it_follows_every_change_of_a_weight(original, change):
    fast = quantize(original)
    for seed in range(3):
        fast(batch())
        for module in (fast, original):
            change(module, torch.randn(module.weight_hh_l1.shape, generator=torch.Generator().manual_seed(seed)) / 9)
        assert error_of(fast, original, batch()) < 1e-3


def test_it_follows_a_vector_that_is_changed_and_assigned_again(original):
    fast = quantize(original)
    vector = nn.utils.parameters_to_vector(fast.parameters())
    for _ in range(2):
        vector *= 0.9
        for module in (fast, original):
            nn.utils.vector_to_parameters(vector, module.parameters())
        assert_is_quantized(fast, original)


def test_it_follows_weights_that_another_process_may_write(original):
    fast = quantize(original).share_memory()
    fast(batch())
    for module in (fast, original):
        module.weight_hh_l0.detach().numpy()[:] *= 2  # which, like such a write, no version counts
    assert error_of(fast, original, batch()) < 1e-3


def test_a_model_that_keeps_states_from_training(original):
    model = nn.Sequential(original)
    output, model.hidden = original(batch())
    model.seen = {"outputs": [(output, output)]}
    model.register_buffer("mean", output.mean())
    fast = quantize(model)
    [(first, second)] = fast.seen["outputs"]
    assert first is second and torch.equal(first, output) and first.data_ptr() != output.data_ptr()
    assert not first.requires_grad and not fast.mean.requires_grad
    assert_is_quantized(fast[0], original, batch(), fast.hidden)


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize(
    "copied",
    [copy.deepcopy, saved_and_loaded, quantize, cuseq.torch.convert, lambda module: pickle.loads(pickle.dumps(module))],
)
def test_a_copy_is_quantised_too(original, copied):
    fast = quantize(original)
    expected, _ = fast(batch())
    assert torch.equal(copied(fast)(batch())[0], expected)


def test_what_it_saves_holds_the_weights_once_and_names_no_private_class(original):
    fast = quantize(original)
    fast(batch())
    assert len(pickle.dumps(fast)) < 1.01 * len(pickle.dumps(original))
    assert b"cuseq.torch._" not in pickle.dumps(fast) + pickle.dumps(fast.state_dict(keep_vars=True))
    original.load_state_dict(fast.state_dict())


def test_in_inference_mode(original):
    with torch.inference_mode():
        assert_is_quantized(quantize(original), original)


def test_after_a_change_of_dtype(original):
    fast = quantize(original)
    fast(batch())
    assert_is_quantized(fast.double(), original.double(), batch().double())


@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda module, name: prune.l1_unstructured(module, name, 0.5),
    ],
)
def test_computed_weights_are_folded(original, wrap):
    wrap(original, "weight_hh_l0")
    original.train()(batch())
    fast = quantize(original)
    assert "weight_hh_l0" in dict(fast.named_parameters())
    assert_is_quantized(fast, original.eval())


def test_what_has_no_kernels_stays_in_float32(cpu):
    original = nn.LSTM(40, 48, proj_size=8)
    with pytest.warns(UserWarning, match=r"(?s)cuseq.torch.quantize left.*RNN"):
        fast = quantize(nn.ModuleList([original, nn.RNN(3, 3)]))
    assert error_of(fast[0], original, batch()) < 1e-6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "captured",
    [
        lambda module: torch.compile(module, backend="aot_eager"),
        lambda module: torch.export.export(module, (batch(),)).module(),
        pytest.param(lambda module: torch.jit.trace(module, (batch(),)), marks=needs_torchscript),
        pytest.param(lambda module: torch.jit.script(nn.Sequential(module)), marks=needs_torchscript),
    ],
)
def test_it_can_be_compiled_and_exported(original, captured):
    fast = quantize(original)
    fast(batch())
    assert error_of(captured(fast), original, batch()) < 1e-3


def test_on_a_gpu_it_computes_in_float32(torch_gpu):
    original = nn.GRU(40, 48).to(torch_gpu.name if not torch_gpu.emulator else "cpu")
    x = batch().to(original.weight_hh_l0.device)
    converted = cuseq.torch.convert(copy.deepcopy(original))
    assert error_of(quantize(original), converted, x) == 0


def test_only_modules():
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, not dict"):
        quantize({})
