"""Paddle's two GRUs, in its gate orders and weight layouts."""

from typing import Any

import numpy as np

from cuseq._api.forms import ragged_values
from cuseq._api.gru import gru
from cuseq._api.rows import to_time_major
from cuseq._device import Array, as_array, common_device, device_of
from cuseq._device.dtypes import is_float
from cuseq._ragged import Ragged


def search_grnn(x: Ragged, wi: Array, wh: Array, *, return_layout: bool = False) -> Any:
    """Paddle's `search_grnn`: the states of a GRU with no biases, as a `Ragged` with the offsets of `x`.

    `wi` is (3, H, I) and `wh` is (3, H, H), with the gates in the order n r z. With `return_layout` it returns
    `(states, idx_sorted_by_width, layout_input)`: also the sequences' numbers, longest first, as int32, and the
    rows of `x` in time-major order. Nothing waits for the GPU.
    """
    wi, wh = as_array("wi", wi), as_array("wh", wh)
    if wh.ndim != 3 or not wh.size or wh.shape != (3, wh.shape[1], wh.shape[1]):
        raise ValueError(f"wh must have shape (3, H, H), not {wh.shape}")
    values = ragged_values("x", x, wi.shape[-1] if wi.ndim else 0)
    _matching("wh", wh, wi=(wi, (3, wh.shape[1], values.shape[1])), x=(values, values.shape))
    x = x.with_values(values)
    with device_of(wh) as device:
        w_ih, w_hh = (device.xp.concatenate([w[1], w[2], w[0]]) for w in (wi, wh))
        states, _ = gru(x, w_ih, w_hh)
        if not return_layout:
            return states
        return states, device.upload(x.lod.plan().order.astype(np.int32)), to_time_major(x)


def dynamic_gru(
    input: Ragged,
    weight: Array,
    bias: Array = None,
    *,
    h_0: Array = None,
    is_reverse: bool = False,
    origin_mode: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
) -> Ragged:
    """Fluid's `dynamic_gru`: the states, (rows, H), of a GRU that resets before its recurrent product.

    Nothing waits for the GPU. Each call copies `input` to reorder its gates; `dynamic_gru_weights` avoids that.

    Args:
        input: (rows, 3H), already projected, with the gates in the order z r n.
        weight: (H, 3H), as fluid stores it: an (H, 2H) block for z and r, then an (H, H) block.
        bias: (1, 3H).
        h_0: (sequences, H); zero by default.
        origin_mode: Whether z weighs the old state, and not the candidate.
        gate_activation: Only "sigmoid".
        candidate_activation: "tanh" or "relu".
    """
    if gate_activation != "sigmoid":
        raise ValueError(f'gate_activation must be "sigmoid", not {gate_activation!r}')
    if candidate_activation not in ("tanh", "relu"):
        raise ValueError(f'candidate_activation must be "tanh" or "relu", not {candidate_activation!r}')
    weight, hidden = _fluid_weight(weight)
    values = ragged_values("input", input, 3 * hidden)
    values, bias, h_0 = _matching(
        "weight",
        weight,
        input=(values, (len(values), 3 * hidden)),
        bias=(bias, (1, 3 * hidden)),
        h_0=(h_0, (len(input.lengths), hidden)),
    )
    projected = input.with_values(_our_gates(values, origin_mode))
    w_hh, b_hh = _recurrent(weight, bias, origin_mode)
    options: dict[str, Any] = {"reverse": is_reverse, "reset_after": False, "activation": candidate_activation}
    return gru(projected, None, w_hh, None, b_hh, h0=h_0, **options)[0]


def dynamic_gru_weights(
    fc_weight: Array, fc_bias: Array, weight: Array, bias: Array = None, *, origin_mode: bool = False
) -> tuple[Array, Array, Array, Array]:
    """`dynamic_gru(x @ fc_weight + fc_bias, weight, bias)` as the `(w_ih, w_hh, b_ih, b_hh)` that `cuseq.GRU` takes.

    Give that model `reset_after=False`. It converts nothing at a call, and runs both directions in one launch.
    `fc_weight` is (I, 3H) and `fc_bias` is (3H,); either bias may be None.
    """
    weight, hidden = _fluid_weight(weight)
    fc_weight = as_array("fc_weight", fc_weight)
    if fc_weight.ndim != 2:
        raise ValueError(f"fc_weight must have shape (I, {3 * hidden}), not {fc_weight.shape}")
    fc_weight, fc_bias, bias = _matching(
        "weight",
        weight,
        fc_weight=(fc_weight, (len(fc_weight), 3 * hidden)),
        fc_bias=(fc_bias, (3 * hidden,)),
        bias=(bias, (1, 3 * hidden)),
    )
    w_hh, b_hh = _recurrent(weight, bias, origin_mode)
    b_ih = None if fc_bias is None else _our_gates(fc_bias, origin_mode)
    return _our_gates(fc_weight, origin_mode).T, w_hh, b_ih, b_hh


def _recurrent(weight: Array, bias: Array, origin_mode: bool) -> tuple[Array, Array]:
    hidden = len(weight)
    with device_of(weight) as device:
        thirds = weight.reshape(3, hidden, hidden)
        columns = device.xp.concatenate([thirds[:2].reshape(hidden, 2 * hidden), thirds[2]], axis=1)
    return _our_gates(columns, origin_mode).T, None if bias is None else _our_gates(bias[0], origin_mode)


def _our_gates(array: Array, origin_mode: bool) -> Array:
    """The last axis from z r n to r z n. Negating z's input turns σ into 1 - σ, so that z weighs the old state."""
    hidden = array.shape[-1] // 3
    z, r, n = (array[..., gate * hidden : (gate + 1) * hidden] for gate in range(3))
    with device_of(array) as device:
        return device.xp.concatenate([r, z if origin_mode else -z, n], axis=-1)


def _fluid_weight(weight: Array) -> tuple[Array, int]:
    weight = as_array("weight", weight)
    if weight.ndim != 2 or not weight.size or weight.shape[1] != 3 * len(weight):
        raise ValueError(f"weight must have shape (H, 3H), not {weight.shape}")
    return weight, len(weight)


def _matching(weight_name: str, weight: Array, **given: tuple[Any, tuple[int, ...]]) -> list[Array]:
    """Each value as None, or as an array of its shape with the weight's dtype and device. Errors use Paddle's names."""
    if not is_float(weight.dtype):
        raise TypeError(f"{weight_name} must be float16, bfloat16, float32 or float64, not {weight.dtype}")
    arrays = {name: None if value is None else as_array(name, value) for name, (value, _) in given.items()}
    common_device(**{weight_name: weight}, **arrays)
    for name, array in arrays.items():
        if array is not None and array.shape != given[name][1]:
            raise ValueError(f"{name} must have shape {given[name][1]}, not {array.shape}")
        if array is not None and array.dtype != weight.dtype:
            raise TypeError(f"{name} is {array.dtype}, but {weight_name} is {weight.dtype}; they must have one dtype")
    return list(arrays.values())
