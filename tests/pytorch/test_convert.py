"""`cuseq.torch.convert`."""

import copy
import logging
import pickle
import subprocess
import sys
import warnings

import pytest
import torch
import torchcrf
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from cuseq.torch import CRF, GRU, LSTM, convert
from tests.pytorch.common import assert_close, needs_torchscript, packed, sequences, with_gradients
from tests.pytorch.recurrent import called

pytestmark = pytest.mark.filterwarnings("error:cuseq.torch.convert", "ignore:.*weight_norm:FutureWarning")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.GRU(3, 4, bias=False), nn.LSTM(4, 3, 2, dropout=0.5, bidirectional=True)])
        self.head = nn.ModuleDict({"output": nn.Linear(6, 5), "crf": torchcrf.CRF(5, batch_first=True)})

    def forward(self, x, tags):
        for layer in self.layers:
            x, _ = layer(x)
        states, lengths = nn.utils.rnn.pad_packed_sequence(x, batch_first=True)
        mask = torch.arange(states.shape[1]) < lengths[:, None]
        return -self.head.crf(self.head.output(states), tags, mask)


def step(model, optimiser, seed):
    torch.manual_seed(seed)
    optimiser.zero_grad()
    model(packed(sequences([2, 5, 1], 3)), torch.randint(5, (3, 5))).backward()
    optimiser.step()


def kinds(tagger):
    return [*map(type, tagger.layers), type(tagger.head.crf)]


def test_converts_in_place_and_keeps_the_very_parameters():
    model = Tagger()
    before, printed, random_state = list(model.named_parameters()), repr(model), torch.get_rng_state()
    assert convert(model) is model
    assert kinds(model) == [GRU, LSTM, CRF]
    assert [(name, id(each)) for name, each in model.named_parameters()] == [(name, id(each)) for name, each in before]
    assert repr(model) == printed
    assert torch.equal(torch.get_rng_state(), random_state)


def test_an_optimiser_goes_on_from_the_middle_of_training():
    original = Tagger().double()
    original.layers[1].weight_hh_l0.requires_grad_(False)
    converted = copy.deepcopy(original)
    for model in (original, converted):
        optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
        step(model, optimiser, seed=0)
        if model is converted:
            convert(model)
        step(model, optimiser, seed=1)
        step(model, optimiser, seed=2)
    assert_close(converted.state_dict(), original.state_dict())
    assert converted.layers[1].weight_hh_l0.grad is None


def test_checkpoints_load_both_ways_and_the_model_pickles():
    converted, original = convert(Tagger()), Tagger()
    converted.load_state_dict(original.state_dict())
    restored, fresh = pickle.loads(pickle.dumps(converted)), Tagger()
    fresh.load_state_dict(restored.state_dict())
    assert kinds(restored) == [GRU, LSTM, CRF]
    assert_close(fresh.state_dict(), original.state_dict(), atol=0)


@pytest.mark.parametrize(
    ("kind", "ours", "options"),
    [
        (nn.GRU, GRU, {"batch_first": True, "bidirectional": True}),
        (nn.LSTM, LSTM, {"num_layers": 2, "bias": False}),
        (nn.LSTM, LSTM, {"num_layers": 2, "proj_size": 2, "batch_first": True}),
    ],
)
def test_the_root_is_converted_in_place(where, kind, ours, options):
    module, x = kind(3, 4, **options).to(where, torch.float64), torch.randn(2, 5, 3).to(where, torch.float64)
    expected = module(x)
    assert convert(module) is module and type(module) is ours
    assert_close(module(x), expected)


def test_each_module_keeps_its_mode():
    model = Tagger().eval()
    model.layers[1].train()
    before = [module.training for module in model.modules()]
    assert [module.training for module in convert(model).modules()] == before


def test_shared_modules_and_tied_parameters_stay_so():
    shared, tied = nn.LSTM(3, 3), nn.LSTM(3, 3)
    tied.weight_ih_l0 = tied.weight_hh_l0 = shared.weight_hh_l0
    first, second, (third, other) = convert(nn.ModuleList([shared, shared, nn.ModuleList([shared, tied])]))
    assert first is second is third
    assert type(first) is type(other) is LSTM
    assert other.weight_ih_l0 is other.weight_hh_l0 is first.weight_hh_l0


def test_keeps_what_was_added_to_a_module():
    original = nn.LSTM(3, 4)
    original.note, original.gain, original.inner = "mine", nn.Parameter(torch.ones(1)), nn.GRU(2, 2)
    original.register_buffer("kept", torch.ones(1))
    original.register_buffer("passing", torch.ones(1), persistent=False)
    names = list(original.state_dict())
    converted = convert(original)
    assert list(converted.state_dict()) == names
    assert converted.note == "mine" and converted.passing is original.passing and converted.gain is original.gain
    assert type(converted.inner) is GRU


def test_hooks_on_parameters_and_on_parents_go_on_running():
    model, calls = Tagger().double(), []
    model.register_forward_hook(lambda *_: calls.append("parent"))
    model.head.crf.transitions.register_hook(lambda _: calls.append("parameter"))
    step(convert(model), torch.optim.SGD(model.parameters()), seed=0)
    assert kinds(model) == [GRU, LSTM, CRF]
    assert calls == ["parent", "parameter"]


def test_a_model_on_the_meta_device_is_loaded_later():
    with torch.device("meta"):
        model = convert(Tagger())
    original = Tagger().double().eval()
    model.eval().load_state_dict(original.state_dict(), assign=True)
    given = packed(sequences([2, 5], 3)), torch.randint(5, (2, 5))
    assert_close(model(*given), original(*given))


def test_other_modules_and_a_second_call_change_nothing():
    model = convert(nn.ModuleList([Tagger(), nn.Linear(2, 2), OurSubclass(2, 2), None]))
    before = list(map(type, model.modules()))
    assert list(map(type, convert(model).modules())) == before


class Subclass(nn.LSTM):
    pass


class OurSubclass(LSTM):
    pass


def drop_weight(lstm):
    """As AWD-LSTM does."""

    def draw(lstm, _):
        lstm.weight_hh_l0 = nn.functional.dropout(lstm.raw)

    lstm.raw = lstm._parameters.pop("weight_hh_l0")
    lstm.register_forward_pre_hook(draw)


def doubled_input(_, given):
    return 2 * given[0], *given[1:]


CHANGES = {
    "forward hook": lambda lstm: lstm.register_forward_hook(lambda _, given, found: (2 * found[0], found[1])),
    "forward pre-hook": lambda lstm: lstm.register_forward_pre_hook(doubled_input),
    "backward hook": lambda lstm: lstm.register_full_backward_hook(lambda _, found, given: (2 * found[0], None)),
    "parametrised": lambda lstm: parametrize.register_parametrization(lstm, "bias_hh_l0", nn.Tanh()),
    "weight norm": lambda lstm: parametrizations.weight_norm(lstm, "weight_hh_l0"),
    "spectral norm": lambda lstm: parametrizations.spectral_norm(lstm, "weight_hh_l0"),
    "old weight norm": lambda lstm: nn.utils.weight_norm(lstm, "weight_hh_l0"),
    "pruned": lambda lstm: prune.l1_unstructured(lstm, "weight_hh_l0", 0.5),
    "dropped weight": drop_weight,
    "compiled": lambda lstm: lstm.compile(backend="eager"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_module_is_converted_and_trains_alike(change, caplog):
    found = []
    for prepare in (convert, lambda lstm: lstm):
        torch.manual_seed(0)
        lstm, x = nn.LSTM(3, 4).double(), torch.randn(5, 2, 3).double().requires_grad_()
        change(lstm)
        optimiser = torch.optim.SGD(prepare(lstm).parameters(), lr=0.1)
        with caplog.at_level(logging.DEBUG, "cuseq"):
            for _ in range(2):
                lstm(x, None)[0].sin().sum().backward()
                optimiser.step()
        found.append([x.grad, lstm.state_dict()])
    assert_close(*found)
    assert len([record for record in caplog.records if getattr(record, "kernel", "pytorch") != "pytorch"]) == 4


def test_a_parametrised_module_is_converted_without_its_copies_and_stays_so():
    lstm, x = parametrizations.weight_norm(nn.LSTM(3, 4).double(), "weight_hh_l0"), torch.randn(5, 2, 3).double()
    lstm._flat_weights = [weight.detach() for weight in lstm._flat_weights]  # or PyTorch cannot copy it
    original = copy.deepcopy(lstm)
    assert isinstance(convert(lstm), LSTM) and not isinstance(original, LSTM)
    assert_close(*(with_gradients(called(each, x), each.parameters()) for each in (convert(lstm), original)))
    assert type(parametrize.remove_parametrizations(lstm, "weight_hh_l0")) is LSTM
    assert_close(lstm(x), original(x))


def test_whatever_held_a_module_keeps_working():
    model, emissions, tags = Tagger(), torch.randn(2, 4, 5), torch.randint(5, (2, 4))
    model.others = [model.head.crf, model.layers[0]]
    decode, forward, gru = model.head.crf.decode, model.head.crf.forward, model.layers[0].forward
    expected = decode(emissions), forward(emissions, tags), gru(emissions[..., :3])
    assert list(map(type, convert(model).others)) == [CRF, GRU]
    assert_close((decode(emissions), forward(emissions, tags), gru(emissions[..., :3])), expected, atol=0)


def test_a_crf_keeps_its_hooks_and_parametrisations():
    given, found = (torch.randn(4, 2, 3).double(), torch.randint(3, (4, 2))), []
    for prepare in (lambda crf: crf, convert):
        torch.manual_seed(0)
        crf = parametrize.register_parametrization(torchcrf.CRF(3).double(), "transitions", nn.Tanh())
        crf.register_forward_pre_hook(doubled_input)
        found.append(with_gradients([prepare(crf)(*given)], crf.parameters()))
    assert isinstance(crf, CRF)
    assert_close(*found)


def test_a_crf_is_found_by_the_originals_type():
    model = convert(Tagger())
    assert [module for module in model.modules() if isinstance(module, torchcrf.CRF)] == [model.head.crf]
    assert type(model.head.crf) is CRF and isinstance(CRF(3), torchcrf.CRF)


def test_the_originals_private_methods_refuse_constraints():
    crf = CRF(1, constraints=[torch.zeros(1, 1), torch.zeros(1), torch.zeros(1)])
    with pytest.raises(NotImplementedError, match="would ignore the constraints"):
        crf._compute_normalizer(torch.zeros(2, 2, 1), torch.ones(2, 2, dtype=torch.bool))


def with_attribute(module, name, value):
    setattr(module, name, value)
    return module


def quantised(module):
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(module))[0]


LEFT = {
    "RNN": (lambda: nn.RNN(2, 2), r"\(RNN\): there are kernels only for"),
    "RNNCell": (lambda: nn.RNNCell(2, 2), r"\(RNNCell\): a cell"),
    "GRUCell": (lambda: nn.GRUCell(2, 2), r"\(GRUCell\): a cell"),
    "LSTMCell": (lambda: nn.LSTMCell(2, 2), r"\(LSTMCell\): a cell"),
    "subclass": (lambda: Subclass(2, 2), r"\(Subclass\): it is of a subclass; derive that from cuseq.torch.LSTM"),
    "traced": pytest.param(
        lambda: torch.jit.trace(nn.GRU(2, 2), torch.ones(1, 1, 2)),
        r"\(GRU\): it is TorchScript",
        marks=needs_torchscript,
    ),
    "scripted": pytest.param(
        lambda: torch.jit.script(nn.LSTMCell(2, 2)), r"\(LSTMCell\): it is TorchScript", marks=needs_torchscript
    ),
    "quantised": (lambda: quantised(nn.LSTM(2, 2)), r"\(LSTM\): it is quantised"),
    "quantised cell": (lambda: quantised(nn.GRUCell(2, 2)), r"\(GRUCell\): it is quantised"),
    "to be quantised": (lambda: with_attribute(nn.GRU(2, 2), "qconfig", object()), r"\(GRU\): .*quantisation"),
    "patched": (lambda: with_attribute(nn.GRU(2, 2), "forward", print), r"\(GRU\): its own forward"),
    "hiding": (lambda: with_attribute(torchcrf.CRF(2), "spans", nn.Identity()), r"\(CRF\): its own spans"),
}


@pytest.mark.parametrize(("make", "line"), LEFT.values(), ids=LEFT)
def test_every_other_recurrent_module_is_left_alone_and_named(make, line):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = with_attribute(Tagger(), "other", make())
    kind = type(model.other)
    with pytest.warns(UserWarning, match=rf"alone:\n  other {line}[^\n]*$"):
        convert(model)
    assert type(model.other) is kind and kinds(model) == [GRU, LSTM, CRF]


def test_one_warning_points_at_the_caller_and_names_every_module():
    with torch.device("meta"):
        model = nn.Sequential(nn.RNN(2, 2), torchcrf.CRF(70000))
    with pytest.warns(UserWarning) as caught:
        convert(model)
    (warning,) = caught
    assert warning.filename == __file__
    assert str(warning.message).splitlines()[1:] == [
        "  0 (RNN): there are kernels only for nn.GRU and nn.LSTM",
        "  1 (CRF): num_tags is 70000, but the limit is 65536",
    ]


def test_a_warning_that_is_an_error_leaves_the_model_whole():
    model = with_attribute(Tagger(), "other", nn.RNN(2, 2))
    with pytest.raises(UserWarning):
        convert(model)
    assert kinds(model) == [nn.GRU, nn.LSTM, torchcrf.CRF]


@pytest.mark.slow
def test_from_pretrained_initialises_a_new_lstm_head(tmp_path):
    import transformers

    def loaded(kind):
        class WithHead(transformers.BertPreTrainedModel):
            def __init__(self, config):
                super().__init__(config)
                self.bert, self.head = transformers.BertModel(config), kind(8, 4)
                self.post_init()

        torch.manual_seed(0)
        return WithHead.from_pretrained(tmp_path).head

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    transformers.BertModel(transformers.BertConfig(vocab_size=8, **sizes)).save_pretrained(tmp_path)
    ours, theirs, x = loaded(LSTM), loaded(nn.LSTM), torch.randn(5, 2, 8)
    assert_close(ours.state_dict(), theirs.state_dict(), atol=0)
    assert_close(ours(x), theirs(x), atol=1e-6)


@pytest.mark.slow
def test_encodec_gives_its_own_output():
    import transformers

    sizes = {"num_filters": 4, "hidden_size": 8, "codebook_size": 16, "upsampling_ratios": [4, 2]}
    model = transformers.EncodecModel(transformers.EncodecConfig(**sizes, target_bandwidths=[24.0])).double().eval()
    audio = torch.randn(2, 1, 200).double()
    expected = model.decoder(model.encoder(audio))
    assert [type(each) for each in convert(model).modules() if isinstance(each, nn.LSTM)] == [LSTM, LSTM]
    assert_close(model.decoder(model.encoder(audio)), expected)


def test_only_a_module_is_taken():
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, not OrderedDict"):
        convert(Tagger().state_dict())


@pytest.mark.slow
def test_needs_no_pytorch_crf():
    program = """
import sys
sys.modules["torchcrf"] = None
import torch, cuseq.torch
assert type(cuseq.torch.convert(torch.nn.LSTM(2, 2))) is cuseq.torch.LSTM
assert cuseq.torch.CRF(2).decode(torch.tensor([[[0.0, 9]]])) == [[1]]
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
