"""Stacked recurrent layers on our kernels, which take the rows of one sequence after another."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout
from torch.nn.utils.rnn import PackedSequence

from cuseq._api.rnn_arguments import check_row_count
from cuseq._layout.lod import LoD, dense_lod
from cuseq.torch._forms import Jagged, Packed
from cuseq.torch._operations import needs_gradients
from cuseq.torch._rnn.cells import Cell, Results
from cuseq.torch._rnn.episodes import Episodes
from cuseq.torch._rnn.operations import run_layer
from cuseq.torch._rnn.quantized import quantized_layers


class _Dense:
    """A padded batch with every row in use. A layer takes any leading axes, so most need no operation at all."""

    def __init__(self, outer: int, inner: int, batch_first: bool, is_direct: bool) -> None:
        sequences, steps = (outer, inner) if batch_first else (inner, outer)
        self._batch_first = batch_first
        self.is_in_order = batch_first or steps <= 1 or sequences <= 1
        if is_direct:
            check_row_count("input", sequences * steps)  # before they are copied
            self.offsets: Tensor | LoD = dense_lod(sequences, steps)
        else:
            self.offsets = torch.arange(sequences + 1, device="cpu") * steps

    def flatten(self, padded: Tensor) -> Tensor:
        return (padded if self.is_in_order else padded.transpose(0, 1)).contiguous()

    def wrap(self, rows: Tensor) -> Tensor:
        return rows if self.is_in_order else rows.transpose(0, 1).contiguous()

    def dropped(self, rows: Tensor, probability: float) -> Tensor:
        if self.is_in_order and not self._batch_first:
            return dropout(rows, probability)
        return dropout(rows.transpose(0, 1).contiguous(), probability).transpose(0, 1).contiguous()


_Form = _Dense | Jagged | Packed


def on_kernels(
    module: Any,
    cell: Cell,
    weights: list[Tensor],
    x: Tensor,
    packed: PackedSequence | None,
    initial: Sequence[Tensor],
    resets: Tensor | None,
    is_direct: bool,
) -> Results:
    """`x` is a padded batch, a jagged one, or the data of `packed`, whose states are in its order, longest first."""
    form: _Form
    if packed:
        if is_direct:
            check_row_count("input", x.shape[0])
        form, shows_rows = Packed(packed), False
    elif x.is_nested:
        form, shows_rows = Jagged("input", x), True
    else:
        outer, inner, _ = x.shape
        form = _Dense(outer, inner, module.batch_first, is_direct)
        shows_rows = form.is_in_order
    offsets = form.offsets
    if resets is not None:
        episodes = Episodes(module, resets if module.batch_first else resets.T, x.device)
        offsets, initial = episodes.offsets, episodes.initial(initial)

    # The original's output may be changed in place before the backward pass, but cuDNN's may not.
    is_shown = shows_rows and x.is_cpu
    rows = form.flatten(x)
    if rows is x and module.batch_first and x.is_cpu and needs_gradients(x, *initial, *weights):
        rows = x.clone()  # the original saves a time-major copy, so its input may be changed too
    if module._is_quantized and is_direct and (quantized := quantized_layers(module, cell, weights)):
        rows, *lasts = quantized.run(rows, offsets, initial)
    elif module.num_layers == 1:
        rows, *lasts = run_layer(cell, rows, offsets, initial, weights, module.bias, is_direct, is_shown)
    else:
        rows, lasts = _layers(module, cell, weights, rows, form, offsets, initial, is_direct, is_shown)
    return form.wrap(rows), lasts if resets is None else episodes.last(lasts)


def _layers(
    module: Any,
    cell: Cell,
    weights: list[Tensor],
    rows: Tensor,
    form: _Form,
    offsets: Tensor | LoD,
    initial: Sequence[Tensor],
    is_direct: bool,
    is_shown: bool,
) -> tuple[Tensor, list[Tensor]]:
    layers = module.num_layers
    parts = len(weights) // layers
    initial_by_layer = [state.chunk(layers) for state in initial]
    lasts_by_layer = []
    for layer in range(layers):
        if layer and module.training and module.dropout:
            rows = _dropped(rows, form, module.dropout)
        own_initial = [chunks[layer] for chunks in initial_by_layer]
        own_weights = weights[layer * parts : (layer + 1) * parts]
        is_top = layer == layers - 1
        rows, *lasts = run_layer(
            cell, rows, offsets, own_initial, own_weights, module.bias, is_direct, is_shown and is_top
        )
        lasts_by_layer.append(lasts)
    return rows, [torch.cat(each) for each in zip(*lasts_by_layer, strict=True)]


def _dropped(rows: Tensor, form: _Form, probability: float) -> Tensor:
    # On the CPU the original draws in time-major order; doing likewise, one seed drops the same units.
    if not rows.is_cpu or isinstance(form, Jagged):
        return dropout(rows, probability)
    if isinstance(form, _Dense):
        return form.dropped(rows, probability)
    return form.flatten(dropout(form.wrap(rows), probability))
