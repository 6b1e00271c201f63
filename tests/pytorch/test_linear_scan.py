"""`cuseq.torch.linear_scan` against a loop that autograd differentiates."""

import io
import logging

import pytest
import torch
from torch.autograd import forward_ad

from cuseq.torch import _fallback, linear_scan
from tests.pytorch.common import assert_close, jagged, needs_torchscript, with_gradients

pytestmark = pytest.mark.filterwarnings(
    "ignore:There is a performance drop", "ignore:.*torch.jit.*deprecated", "ignore:torch.searchsorted"
)
LENGTHS = [0, 3, 1, 0, 4, 0]
both_ways = pytest.mark.parametrize("reverse", [False, True])
every_decay = pytest.mark.parametrize("decay", ["number", "features", "rows", "one a row"])


def operands(where="cpu", decay="rows", lengths=LENGTHS, width=2, dtype=torch.float64):
    """x, decay and initial."""
    rows, generator = sum(lengths), torch.Generator().manual_seed(0)
    shape = {"number": (), "features": (width,), "rows": (rows, width), "one a row": (rows, 1)}[decay]
    shapes = (rows, width), shape, (len(lengths), width)
    return [(2 * torch.rand(each, generator=generator) - 1).to(where, dtype).requires_grad_() for each in shapes]


def loop(x, decay, initial, lengths=LENGTHS, reverse=False):
    states = []
    for rows, decays, state in zip(x.split(lengths), decay.expand_as(x).split(lengths), initial, strict=True):
        found = {}
        for step in range(len(rows))[:: -1 if reverse else 1]:
            found[step] = state = decays[step] * state + rows[step]
        states += [found[step] for step in sorted(found)]
    return torch.stack(states)


def ours(x, decay, initial, lengths=LENGTHS, reverse=False):
    return linear_scan(x, decay, initial=initial, reverse=reverse, lengths=lengths)


def assert_like_the_loop(found, inputs, lengths=LENGTHS, reverse=False):
    assert_close(with_gradients([found], inputs), with_gradients([loop(*inputs, lengths, reverse)], inputs))


@both_ways
@every_decay
def test_states_and_gradients(where, decay, reverse):
    inputs = operands(where, decay)
    assert_like_the_loop(ours(*inputs, reverse=reverse), inputs, reverse=reverse)


@both_ways
@every_decay
def test_gradcheck_to_the_second_order(decay, reverse, caplog):
    def function(*inputs):
        return ours(*inputs, reverse=reverse)

    assert torch.autograd.gradcheck(function, operands(decay=decay), check_batched_grad=True, check_forward_ad=True)
    with caplog.at_level(logging.DEBUG, "cuseq"):
        assert torch.autograd.gradgradcheck(function, operands(decay=decay))
    assert "pytorch" not in {record.kernel for record in caplog.records}


def test_a_long_sequence_repeats_bit_for_bit(where):
    lengths = [1100, 40]
    inputs = operands(where, lengths=lengths)
    assert_like_the_loop(ours(*inputs, lengths), inputs, lengths)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (with_gradients([ours(*inputs, lengths)], inputs) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))


@both_ways
def test_a_python_number_no_initial_and_rows_of_one_number(where, reverse):
    x = operands(where)[0]
    found = linear_scan(x[:, 0], 0.3, reverse=reverse, lengths=torch.tensor(LENGTHS))
    expected = loop(x[:, 0], x.new_tensor(0.3), x.new_zeros(6), reverse=reverse)
    assert_close(with_gradients([found], [x]), with_gradients([expected], [x]))


def test_the_decays_gradient_with_no_initial(where):
    x, decay, initial = operands(where)
    found, expected = ours(x, decay, None), loop(x, decay, 0 * initial)
    assert_close(with_gradients([found], [decay]), with_gradients([expected], [decay]))


@pytest.mark.parametrize("shares_offsets", [False, True])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_jagged(where, shares_offsets, dtype):
    inputs = x, decay, initial = operands(where)
    nested = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, *LENGTHS]).cumsum(0).to(where, dtype))
    decays = torch.nested.nested_tensor_from_jagged(decay, nested.offsets() if shares_offsets else nested.offsets() + 0)
    found = linear_scan(nested, decays, initial=initial)
    assert found.shape == nested.shape
    assert_like_the_loop(found.values(), inputs)


@both_ways
def test_a_nan_stays_in_its_own_sequence(where, reverse):
    clean, spoilt = operands(where), operands(where)
    with torch.no_grad():
        spoilt[0][3], spoilt[1][3], spoilt[2][[0, 2, 3, 5]] = torch.nan, torch.nan, torch.nan
    found, expected = (with_gradients([ours(*inputs, reverse=reverse)], inputs) for inputs in (spoilt, clean))
    rows, sequences = [0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 4, 5]
    for ours_, theirs, kept in zip(found, expected, [rows, rows, rows, sequences], strict=True):
        assert torch.equal(ours_[kept], theirs[kept])


@every_decay
@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_no_rows(where, decay, lengths):
    inputs = operands(where, decay, lengths)
    found, *gradients = with_gradients([ours(*inputs, lengths)], inputs)
    assert_close([found, *gradients], [torch.zeros_like(each) for each in (inputs[0], *inputs)])
    assert torch.func.vmap(lambda x: ours(x, *inputs[1:], lengths))(inputs[0][None]).shape == (1, 0, 2)


def test_the_states_may_be_changed_in_place_if_the_decay_is_fixed():
    x = torch.ones(3, requires_grad=True)
    linear_scan(x, 2, lengths=[3]).mul_(2).sum().backward()
    assert x.grad.tolist() == [14, 6, 2]


def test_a_carried_state_may_be_overwritten_before_the_backward_pass_if_the_decay_is_fixed():
    x, carried = torch.ones(3, requires_grad=True), torch.ones(1)
    states = linear_scan(x, 2, initial=carried, lengths=[3])
    carried.copy_(states[-1:].detach())
    states.sum().backward()
    assert (carried.tolist(), x.grad.tolist()) == ([15], [7, 3, 1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_keeps_the_decay_and_the_state_in_float32(where, dtype):
    x, weight = torch.ones(600, 2, device=where), torch.eye(2, device=where, requires_grad=True)
    decay = torch.full((2,), 0.999, device=where, requires_grad=True)
    with torch.autocast(where.type, dtype):
        found = linear_scan(x @ weight, decay, lengths=[600])
    assert found.dtype == dtype
    expected = loop(x @ weight, decay, x.new_zeros(1, 2), [600])
    found, expected = ([h.float(), *torch.autograd.grad(h[-1].sum(), [weight, decay])] for h in (found, expected))
    assert_close(found, expected, rtol=1e-2)


def test_gradients_that_pass_through_one_too_large_for_float16(where):
    x = torch.zeros(100, 1, dtype=torch.float16, device=where)
    decay, initial = (torch.ones(shape, device=where, requires_grad=True) for shape in [(1,), (1, 1)])
    states = linear_scan(x, decay, initial=initial, lengths=[100])
    d_decay, d_initial = torch.autograd.grad(states, [decay, initial], torch.full_like(x, 1000))
    assert (d_decay.item(), d_initial.item()) == (1000 * 5050, 1000 * 100)


@pytest.mark.slow
@every_decay
def test_opcheck(where, decay):
    x, decays, initial = operands(where, decay)
    offsets = torch.tensor([0, *LENGTHS]).cumsum(0)
    torch.library.opcheck(torch.ops.cuseq.linear_scan.default, (x, decays, initial, offsets, False))
    torch.library.opcheck(torch.ops.cuseq.linear_scan.default, (x, decays.detach(), None, offsets, True))


def flat_both_ways(x, decay, initial, lengths):
    return ours(ours(x, decay, initial, lengths), 0.5, None, lengths, reverse=True)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_one_graph_serves_all_lengths(where, backend):
    torch.compiler.reset()
    compiled = torch.compile(flat_both_ways, backend=backend, fullgraph=True, dynamic=True)
    for number, lengths in enumerate([LENGTHS, [5, 9, 1], [1, 0, 40, 2]]):
        inputs = operands(where, lengths=lengths)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = compiled(*inputs, torch.tensor(lengths))
        assert_close(with_gradients([found], inputs), with_gradients([flat_both_ways(*inputs, lengths)], inputs))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_every_python_number(backend):
    torch.compiler.reset()
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=True)
    (x, _, initial), lengths = operands(), torch.tensor(LENGTHS)
    for number, decay in enumerate([0.3, 0.7, 0.1]):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_close(compiled(x, decay, initial, lengths), loop(x, x.new_tensor(decay), initial))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiling_jagged_tensors(where, backend):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, h: linear_scan(x, x.sigmoid(), initial=h), backend=backend, fullgraph=True)
    x, _, initial = operands(where)
    found, expected = compiled(jagged(x.split(LENGTHS)), initial).values(), loop(x, x.sigmoid(), initial)
    assert_close(with_gradients([found], [x, initial]), with_gradients([expected], [x, initial]))


@both_ways
def test_torch_func_and_forward_mode(reverse, caplog):
    inputs = tuple(operands())

    def function(*given):
        return ours(*given, reverse=reverse)

    expected = torch.autograd.functional.jacobian(function, inputs)
    with caplog.at_level(logging.DEBUG, "cuseq"):
        for jacobian in (torch.func.jacrev, torch.func.jacfwd):
            assert_close(jacobian(function, (0, 1, 2))(*inputs), expected)
    assert "linear_scan runs on pytorch; not cuseq: a torch.func transform is active" in caplog.messages
    with forward_ad.dual_level():
        found = function(*inputs[:2], forward_ad.make_dual(inputs[2], torch.ones_like(inputs[2])))
        assert_close(forward_ad.unpack_dual(found).tangent, expected[2].sum((2, 3)))


def test_each_sample_may_have_its_own_lengths():
    inputs, lengths = operands(), [LENGTHS, [8, 0, 0, 0, 0, 0]]
    found = torch.func.vmap(lambda own: ours(*inputs, own))(torch.tensor(lengths))
    assert_close(found, torch.stack([loop(*inputs, own) for own in lengths]))


def test_a_gpu_without_cupy(torch_gpu, monkeypatch):
    monkeypatch.setattr(_fallback, "_lack_of_support", lambda index: "needs CuPy")
    inputs = operands("cpu" if torch_gpu.emulator else "cuda")
    assert_like_the_loop(ours(*inputs), inputs)


class Layer(torch.nn.Module):
    def forward(self, x, decay, initial, lengths):
        return flat_both_ways(x, decay, initial, lengths)


def detached(lengths):
    return *(each.detach() for each in operands(lengths=lengths)), torch.tensor(lengths)


@needs_torchscript
def test_a_traced_program_takes_other_lengths():
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(Layer(), detached(LENGTHS)), saved)
    program = torch.jit.load(io.BytesIO(saved.getvalue()))
    assert "cuseq::" not in str(program.inlined_graph)
    assert_close(program(*detached([7, 0, 5])), Layer()(*detached([7, 0, 5])))


def test_fx_records_each_call_whole():
    recorded, inputs, lengths = torch.fx.symbolic_trace(Layer()), operands(), torch.tensor(LENGTHS)
    assert_close(*(with_gradients([call(*inputs, lengths)], inputs) for call in (recorded, Layer())))


@pytest.mark.slow
def test_an_exported_program_takes_other_lengths():
    sizes = [{0: torch.export.Dim.DYNAMIC}] * 4
    program = torch.export.export(Layer(), detached(LENGTHS), dynamic_shapes=sizes)
    assert "ops.cuseq" not in program.graph_module.code
    assert_close(program.module()(*detached([7, 0, 5])), Layer()(*detached([7, 0, 5])))


X = torch.ones(3, 2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": X.long()}, TypeError, "x must hold floats"),
        ({"x": X.to(torch.float8_e5m2)}, TypeError, "x must hold floats of 16 to 64 bits"),
        ({"lengths": None}, TypeError, "needs lengths"),
        ({"lengths": [2, 2]}, ValueError, "3 rows"),
        ({"decay": [0.5, 0.5]}, TypeError, "decay must be a torch.Tensor or a real number, not list"),
        ({"decay": X[:, 0]}, ValueError, "one number for each row"),
        ({"decay": X * 1j}, TypeError, "decay must hold real numbers"),
        ({"decay": X.to("meta")}, ValueError, "x is on cpu, but decay is on meta"),
        ({"decay": jagged(X.split([1, 2]))}, ValueError, "one form"),
        ({"initial": X}, ValueError, r"initial must have shape \(2, 2\)"),
        ({"x": jagged(X.split([1, 2])), "decay": jagged(X.split([2, 1])), "lengths": None}, ValueError, "different"),
        ({"x": jagged(X.split([1, 2])), "decay": jagged(X[:, 0].split([1, 2])), "lengths": None}, ValueError, "axes"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        linear_scan(**{"x": X, "decay": 0.5, "lengths": [1, 2]} | arguments)
