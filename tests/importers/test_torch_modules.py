"""`from_torch` on modules that hooks, parametrisations or subclasses have changed, against the module itself."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import cuseq
import cuseq.torch
from tests.importers.common import assert_close, drawn, leaves
from tests.pytorch.common import needs_torchscript

X = torch.from_numpy(drawn(6, 4, 3))
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")


def prune_twice(module, name):
    prune.l1_unstructured(module, name, 0.3)
    prune.ln_structured(module, name, 0.2, n=2, dim=0)


ALTERATIONS = {
    "pruned": lambda module, name: prune.l1_unstructured(module, name, 0.5),
    "pruned twice": prune_twice,
    "old weight norm": nn.utils.weight_norm,
    "old spectral norm": nn.utils.spectral_norm,
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "weight dropout": lambda module, name: parametrize.register_parametrization(module, name, nn.Dropout()),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@torch.no_grad()
def assert_same(model, module):
    states, _ = model(X.numpy().swapaxes(0, 1), lengths=[6] * 4)
    if hasattr(module, "weight_ih"):
        start = (torch.zeros(4, 5),) * 2 if isinstance(model, cuseq.LSTM) else torch.zeros(4, 5)
        assert_close(states[:, 0], leaves(module.eval()(X[0], start))[0].numpy())
    else:
        assert_close(states.swapaxes(0, 1), module.eval()(X)[0].numpy())


@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
@pytest.mark.parametrize(("library", "ending"), [(nn, ""), (nn, "Cell"), (cuseq.torch, "")], ids=["nn", "cell", "ours"])
def test_a_checkpoint_loaded_into_an_altered_module(kind, library, ending, alter):
    module, trained = (getattr(library, kind.name + ending)(3, 5) for _ in range(2))
    name = "weight_hh" if ending else "weight_hh_l0"
    for each in (module, trained):
        alter(each, name)
    module.load_state_dict(trained.state_dict())
    before, attributes, random_state = copy.deepcopy(module.state_dict()), dict(vars(module)), torch.get_rng_state()
    model = kind.ours.from_torch(nn.ModuleDict({"rnn": module}), prefix="rnn")
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert all(vars(module)[key] is value for key, value in attributes.items() if not key.startswith("_flat"))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert_same(model, module)


def derived(kind, changes, library=nn):
    """A module of a subclass that has the methods of `changes`."""
    return type(changes.__name__, (changes, getattr(library, kind.name)), {})(3, 5)


class Initialised:
    def reset_parameters(self):
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.3)

    def _load_from_state_dict(self, *arguments):
        return super()._load_from_state_dict(*arguments)

    def describe(self):
        return "recurrent"


class Flattening:
    def forward(self, x, h=None):
        self.flatten_parameters()
        return super().forward(x, h)


class WithAStartState:
    def permute_hidden(self, hx, permutation):
        return tuple(state + 1 for state in hx) if isinstance(hx, tuple) else hx + 1


class Calling:
    def __call__(self, x):
        return super().__call__(x.flip(0))


class NormalisedCell(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.weight_ih, self.weight_hh = (nn.Parameter(torch.randn(5 * kind.gates, size)) for size in (3, 5))
        self.step = getattr(torch, f"{kind.name.lower()}_cell")

    def forward(self, x, h):
        return nn.functional.layer_norm(leaves(self.step(x, h, self.weight_ih, self.weight_hh))[0], [5])


def hooked(kind, hook, before=False):
    module = kind.layer(nn, 3, 5, 2, bidirectional=True, dropout=0.5)
    (module.register_forward_pre_hook if before else module.register_forward_hook)(hook)
    return module


def patched(kind):
    module = kind.layer(nn, 3, 5)
    module.forward = lambda x: type(module).forward(module, -x)
    return module


def test_what_leaves_the_call_alone_is_imported(kind):
    module = derived(kind, Initialised)
    assert_same(kind.ours.from_torch(module), module)
    assert_same(kind.ours.from_torch(torch.compile(module)), module)
    assert_same(kind.ours.from_torch(nn.ModuleList([module, module]), prefix="1"), module)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda kind: derived(kind, Flattening), "its own forward"),
        (lambda kind: derived(kind, WithAStartState), "its own permute_hidden"),
        (lambda kind: derived(kind, Calling, cuseq.torch), "its own __call__"),
        (NormalisedCell, "the class NormalisedCell"),
        (patched, "its own forward"),
        pytest.param(
            lambda kind: torch.jit.trace(kind.layer(nn, 3, 5), X),
            "the class TopLevelTracedModule",
            marks=needs_torchscript,
        ),
        (lambda kind: hooked(kind, lambda module, given: given[0] + 1, before=True), "the hook <lambda>"),
        (lambda kind: hooked(kind, lambda module, given, out: (out[0].relu(), out[1])), "the hook <lambda>"),
    ],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_code_that_may_change_the_result_is_refused(kind, make, named):
    with pytest.raises(ValueError, match=f"with {named}, it may not compute a plain {kind.name}; .* state dict"):
        kind.ours.from_torch(make(kind))


def test_an_import_runs_none_of_the_users_code(kind):
    calls = []
    module = hooked(kind, lambda *given: calls.append(given))
    with pytest.raises(ValueError, match="the hook <lambda>"):
        kind.ours.from_torch(module)
    model = kind.ours.from_torch(module.state_dict())
    assert not calls
    assert_same(model, module)


def test_a_hook_on_all_modules_is_seen(kind):
    def shift(module, given, out):
        return (out[0] + 1, out[1]) if isinstance(module, Initialised) else out

    with nn.modules.module.register_module_forward_hook(shift), pytest.raises(ValueError, match="the hook shift"):
        kind.ours.from_torch(derived(kind, Initialised))


def reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("make", ["layer", "cell"])
@needs_torchscript
def test_pytorchs_own_module_in_torchscript(kind, make):
    module = getattr(kind, make)(nn, 3, 5)
    scripted = torch.jit.script(module)
    for source in (scripted, reloaded(scripted)):
        assert_same(kind.ours.from_torch(source), module)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@needs_torchscript
def test_a_trace_that_has_recorded_a_hook_is_refused(kind):
    module = hooked(kind, lambda module, given: given[0] + 1, before=True).eval()
    with pytest.raises(ValueError, match="the class RecursiveScriptModule"):
        kind.ours.from_torch(reloaded(torch.jit.trace(module, X)))


class WeightDrop(nn.Module):
    """Sets a weight before each call, from one that it or the module holds, as AWD-LSTM and its descendants do."""

    def __init__(self, module, holds_it, wrap):
        super().__init__()
        self.module, self.holds_it, self.wrap = module, holds_it, wrap
        self.holder().weight_hh_l0_raw = module._parameters.pop("weight_hh_l0")

    def holder(self):
        return self if self.holds_it else self.module

    def forward(self, x):
        self.module._parameters.pop("weight_hh_l0", None)
        self.module.weight_hh_l0 = self.wrap(nn.functional.dropout(self.holder().weight_hh_l0_raw, 0.5, self.training))
        return self.module(x)


@pytest.mark.parametrize("wrap", [torch.clone, nn.Parameter])
@pytest.mark.parametrize("holds_it", [False, True])
def test_weight_dropout_after_a_training_step_is_refused(kind, holds_it, wrap):
    dropped = WeightDrop(kind.layer(nn, 3, 5), holds_it, wrap)
    dropped(X)
    for source in (dropped, dropped.state_dict()):
        with pytest.raises(ValueError, match=r"weight_hh_l0_raw.* under their plain names"):
            kind.ours.from_torch(source, prefix="module")
    weights = {name: weight for name, weight in dropped.module.state_dict().items() if not name.endswith("_raw")}
    assert_same(kind.ours.from_torch(weights | {"weight_hh_l0": dropped.holder().weight_hh_l0_raw}), dropped)


def test_a_weight_that_is_set_from_outside_is_refused(kind):
    module = kind.layer(nn, 3, 5)
    module.weight_hh_l0 = 2 * module._parameters.pop("weight_hh_l0")
    with pytest.raises(ValueError, match="a weight_hh_l0 that is not a parameter"):
        kind.ours.from_torch(module)


def test_a_weight_that_only_flat_weights_holds_is_refused(kind):
    module = getattr(nn, kind.name)(3, 4)
    module._flat_weights[1] = -module.weight_hh_l0
    with pytest.raises(ValueError, match="_flat_weights that are not its named weights"):
        kind.ours.from_torch(module)
