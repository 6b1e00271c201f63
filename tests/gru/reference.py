"""A GRU as plain float64 loops in PyTorch, one row at a time, which autograd differentiates."""

import numpy as np
import torch

NAMES = "x", "w_ih", "w_hh", "b_ih", "b_hh", "h0"


def random_case(lengths, hidden, dtype=np.float32, inputs=5, seed=0):
    """The arguments of `gru`, by name. The recurrent weights are three times PyTorch's, so that states matter."""
    rng = np.random.default_rng(seed)
    case = {
        "x": rng.normal(size=(sum(lengths), inputs)),
        "w_ih": rng.uniform(-1, 1, (3 * hidden, inputs)) / inputs**0.5,
        "w_hh": rng.uniform(-3, 3, (3 * hidden, hidden)) / hidden**0.5,
        "b_ih": rng.uniform(-1, 1, 3 * hidden),
        "b_hh": rng.uniform(-1, 1, 3 * hidden),
        "h0": rng.uniform(-1, 1, (len(lengths), hidden)),
    }
    return {name: array.astype(dtype) for name, array in case.items()}


def _run(case, lengths, reverse=False, reset_after=True, activation="tanh"):
    leaves = {k: torch.tensor(v.astype(np.float64), requires_grad=True) for k, v in case.items() if v is not None}
    x, w_ih, w_hh, b_ih, b_hh, h0 = (leaves.get(name) for name in NAMES)
    hidden = w_hh.shape[1]
    projected = (x if w_ih is None else x @ w_ih.T) + (0 if b_ih is None else b_ih)
    u_r, u_z, u_n = w_hh.chunk(3)
    b_r, b_z, b_n = (0, 0, 0) if b_hh is None else b_hh.chunk(3)
    states, last = [], []
    for number, sequence in enumerate(projected.split(list(lengths))):
        h, own = torch.zeros(hidden, dtype=torch.float64) if h0 is None else h0[number], []
        for x_r, x_z, x_n in (row.chunk(3) for row in (sequence.flip(0) if reverse else sequence)):
            r, z = torch.sigmoid(x_r + u_r @ h + b_r), torch.sigmoid(x_z + u_z @ h + b_z)
            n = getattr(torch, activation)(x_n + (r * (u_n @ h + b_n) if reset_after else u_n @ (r * h) + b_n))
            h = z * h + (1 - z) * n
            own.append(h)
        states += own[::-1] if reverse else own
        last.append(h)
    return leaves, torch.stack(states), torch.stack(last)


def gru(case, lengths, **options):
    _, states, last = _run(case, lengths, **options)
    return states.detach().numpy(), last.detach().numpy()


def gradients(case, lengths, d_states, d_last, **options):
    leaves, states, last = _run(case, lengths, **options)
    torch.autograd.backward([states, last], [torch.tensor(d.astype(np.float64)) for d in (d_states, d_last)])
    return {name: leaf.grad.numpy() for name, leaf in leaves.items()}
