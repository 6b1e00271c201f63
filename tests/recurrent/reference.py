"""A GRU and an LSTM as plain float64 loops in PyTorch, one step at a time, which autograd differentiates.

A case is the arguments of `gru` or `lstm`, by name. What a sequence carries is (h,) or (h, c).
"""

import numpy as np
import torch

WEIGHTS = "w_ih", "w_hh", "b_ih", "b_hh"


def random_case(lengths, hidden, dtype=np.float32, inputs=5, seed=0, gates=3):
    """A GRU's. The recurrent weights are three times PyTorch's, so that states matter."""
    rng = np.random.default_rng(seed)
    case = {
        "x": rng.normal(size=(sum(lengths), inputs)),
        "w_ih": rng.uniform(-1, 1, (gates * hidden, inputs)) / inputs**0.5,
        "w_hh": rng.uniform(-3, 3, (gates * hidden, hidden)) / hidden**0.5,
        "b_ih": rng.uniform(-1, 1, gates * hidden),
        "b_hh": rng.uniform(-1, 1, gates * hidden),
        "h0": rng.uniform(-1, 1, (len(lengths), hidden)),
    }
    return {name: array.astype(dtype) for name, array in case.items()}


def random_lstm_case(lengths, hidden, dtype=np.float32, inputs=5, seed=0, peepholes=True):
    rng = np.random.default_rng([seed, 1])
    return random_case(lengths, hidden, dtype, inputs, seed, gates=4) | {
        "c0": rng.uniform(-2, 2, (len(lengths), hidden)).astype(dtype),
        "peepholes": rng.uniform(-1, 1, (3, hidden)).astype(dtype) if peepholes else None,
    }


def _gru_step(given, projected, h, reset_after=True, activation="tanh"):
    x_r, x_z, x_n = projected.chunk(3, dim=1)
    u_r, u_z, u_n = given["w_hh"].chunk(3)
    b_r, b_z, b_n = given["b_hh"].chunk(3) if "b_hh" in given else (0, 0, 0)
    r, z = torch.sigmoid(x_r + h @ u_r.T + b_r), torch.sigmoid(x_z + h @ u_z.T + b_z)
    n = getattr(torch, activation)(x_n + (r * (h @ u_n.T + b_n) if reset_after else (r * h) @ u_n.T + b_n))
    return (z * h + (1 - z) * n,)


def _lstm_step(given, projected, h, c, activation="tanh"):
    activate = getattr(torch, activation)
    i, f, g, o = (projected + h @ given["w_hh"].T + given.get("b_hh", 0)).chunk(4, dim=1)
    p_i, p_f, p_o = given.get("peepholes", (0, 0, 0))
    c = torch.sigmoid(f + p_f * c) * c + torch.sigmoid(i + p_i * c) * activate(g)
    return torch.sigmoid(o + p_o * c) * activate(c), c


def _run(case, lengths, reverse=False, **options):
    given = {k: torch.tensor(v.astype(np.float64), requires_grad=True) for k, v in case.items() if v is not None}
    step, starts = (_lstm_step, ("h0", "c0")) if "c0" in case else (_gru_step, ("h0",))
    zeros = torch.zeros(len(lengths), case["w_hh"].shape[1], dtype=torch.float64)
    projected = (given["x"] @ given["w_ih"].T if "w_ih" in given else given["x"]) + given.get("b_ih", 0)
    sequences = projected.split(list(lengths))
    states, last = [None] * len(lengths), [None] * len(lengths)
    # Sequences of one length go together, since autograd makes a whole gradient of `w_hh` for every product.
    for length in set(lengths):
        numbers = [number for number, own in enumerate(lengths) if own == length]
        rows = torch.stack([sequences[number] for number in numbers]).unbind(1)
        carried, by_step = [given.get(name, zeros)[numbers] for name in starts], [None] * length
        for time in reversed(range(length)) if reverse else range(length):
            carried = step(given, rows[time], *carried, **options)
            by_step[time] = carried[0]
        for member, number in enumerate(numbers):
            states[number] = [h[member] for h in by_step]
            last[number] = [part[member] for part in carried]
    flat = torch.stack([h for own in states for h in own])
    return given, [flat, *map(torch.stack, zip(*last, strict=True))]


def forward(case, lengths, **options):
    """The states, the last `h` and, for an LSTM, the last `c`."""
    return [result.detach().numpy() for result in _run(case, lengths, **options)[1]]


def gradients(case, lengths, d_results, **options):
    """By name, given those of what `forward` returns."""
    given, results = _run(case, lengths, **options)
    torch.autograd.backward(results, [torch.tensor(d.astype(np.float64)) for d in d_results])
    return {name: leaf.grad.numpy() for name, leaf in given.items()}
