"""`torchcrf.CRF`'s stand-in."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cuseq._layout.integers import on_host
from cuseq.torch._crf_operations import crf, realigned, viterbi
from cuseq.torch._forms import Jagged, Masked, Padded, check_tensor

_REDUCTIONS = ("none", "sum", "mean", "token_mean")


class CRF(nn.Module):
    """`torchcrf.CRF`, with its arguments, parameters, initial values and results. State dicts load both ways.

    Emissions may also be jagged, (sequences, ragged, num_tags). A mask may have holes: the rows that it keeps are
    neighbours, and nothing under it is read. Scores are float32 at least. On a GPU, a mask or jagged offsets cost one
    wait, and checking tags another. There are no second derivatives, `torch.func` transforms or TorchScript.

    Args:
        num_tags: How many tags there are.
        batch_first: Whether padded tensors are (sequences, steps), not (steps, sequences).
        constraints: `(transitions, start, end)`, as from `cuseq.allowed_transitions`: fixed scores that are added to
            the learnt ones, where `-inf` forbids; or booleans, where False does. They bind training and decoding,
            and are no part of the state dict.
    """

    def __init__(self, num_tags: int, batch_first: bool = False, *, constraints: Sequence[Any] | None = None) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        super().__init__()
        self.num_tags, self.batch_first = num_tags, batch_first
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        # No buffer: `to_empty` would wipe one, and averaging weights would turn its -inf into NaN.
        self._constraints = None if constraints is None else _stacked(constraints, num_tags)
        self._place_constraints()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within ±0.1."""
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -0.1, 0.1)

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        self._place_constraints()
        return self

    def _place_constraints(self) -> None:
        """Keep a copy beside the parameters, so that a call need not upload one."""
        if self._constraints is not None:
            self._placed = self._constraints.to(self.transitions.device)
            torch._dynamo.mark_static(self._placed)  # as the parameters' shapes are

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """The log-likelihood of `tags`: of each sequence ("none"), or their "sum", "mean" or "token_mean".

        An empty sequence has 0. One whose tags are forbidden has `-inf`, and adds nothing to the gradients.
        """
        if reduction not in _REDUCTIONS:
            raise ValueError(f"invalid reduction: {reduction}")
        form = self._form(emissions, mask)
        check_tensor("tags", tags)
        flat_tags = _flat_tags(tags, emissions, form)
        rows, *chain = self._operands(form.flatten(emissions))
        scores, _ = crf(rows, form.offsets, flat_tags, *chain)
        if reduction == "none":
            return scores.clone()  # the backward pass reads `scores`, and callers weight theirs in place
        if reduction == "token_mean":
            return scores.sum() / flat_tags.shape[0]
        return scores.sum() if reduction == "sum" else scores.mean()

    def decode(self, emissions: Tensor, mask: Tensor | None = None, *, as_tensor: bool = False) -> Any:
        """The best tags of each sequence, as lists, which cost a wait on a GPU. With no allowed path they are -1.

        `as_tensor` gives an int64 tensor in the form that `forward` takes tags in, with -1 where the mask is off.
        """
        form = self._form(emissions, mask)
        with torch.no_grad():
            rows, *chain = self._operands(form.flatten(emissions))
            paths = viterbi(rows, form.offsets, *chain)
        return form.wrap(paths.long()) if as_tensor else _as_lists(paths, form.offsets)

    def _form(self, emissions: Tensor, mask: Tensor | None) -> Jagged | Masked | Padded:
        check_tensor("emissions", emissions)
        if emissions.dim() != 3:
            raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
        if emissions.size(2) != self.num_tags:
            raise ValueError(f"expected last dimension of emissions is {self.num_tags}, got {emissions.size(2)}")
        if emissions.is_nested:
            if mask is not None:
                raise ValueError("emissions are jagged, so they have their own lengths; leave out mask")
            return Jagged("emissions", emissions)
        if mask is None:
            return Padded.of(emissions, self.batch_first)
        check_tensor("mask", mask)
        _check_grid("mask", mask, emissions)
        return Masked(emissions, mask, self.batch_first)

    def _operands(self, rows: Tensor) -> list[Tensor]:
        """Flat float emissions; then the transitions, the start and the end, in the dtype of the scores."""
        parts: list[Tensor] = [self.transitions, self.start_transitions, self.end_transitions]
        dtype = torch.float64 if torch.float64 in (rows.dtype, parts[0].dtype) else torch.float32
        parts = [part if part.dtype == dtype else part.to(dtype) for part in parts]
        if self._constraints is not None:
            # A replica's parameters, or assigned ones, may have moved without `_apply`.
            fixed = (self._placed if self._placed.device == parts[0].device else self._constraints).to(parts[0])
            parts = [parts[0] + fixed[:-2], parts[1] + fixed[-2], parts[2] + fixed[-1]]
        return [rows if rows.is_floating_point() or rows.is_complex() else rows.to(dtype), *parts]


CRF.__module__ = "cuseq.torch"


def _stacked(constraints: Sequence[Any], num_tags: int) -> Tensor:
    """The constraints' transitions, start row and end row, as one tensor of scores."""
    parts = [on_host("constraints", part) for part in constraints]
    shapes, expected = [part.shape for part in parts], [(num_tags, num_tags), (num_tags,), (num_tags,)]
    if shapes != expected:
        raise ValueError(f"constraints must be (transitions, start, end), of shapes {expected}, but have {shapes}")
    if any(part.dtype.kind not in "bf" for part in parts):
        raise TypeError("constraints must be floats, which are added to the scores, or booleans, which allow")
    scores = [np.where(part, 0, -np.inf).astype(np.float32) if part.dtype == bool else part for part in parts]
    return torch.from_numpy(np.vstack(scores))


def _flat_tags(tags: Tensor, emissions: Tensor, form: Jagged | Masked | Padded) -> Tensor:
    if tags.is_floating_point() or tags.dtype == torch.bool:
        raise TypeError(f"tags must hold integers, not {tags.dtype}")
    if tags.device != emissions.device:
        raise ValueError(f"emissions are on {emissions.device}, but tags are on {tags.device}; move one of them first")
    if not emissions.is_nested:
        _check_grid("tags", tags, emissions)
        return form.flatten(tags).long()
    if not tags.is_nested or tags.dim() != 2:
        raise ValueError("emissions are jagged, so tags must be too, with shape (sequences, ragged)")
    if tags.layout == torch.jagged and tags.shape[:2] == emissions.shape[:2]:
        return form.flatten(tags).long()
    own = Jagged("tags", tags)
    return realigned(own.flatten(tags).long(), own.offsets, form.offsets)


def _check_grid(name: str, tensor: Tensor, emissions: Tensor) -> None:
    if tensor.is_nested or tensor.shape != emissions.shape[:2]:
        raise ValueError(
            f"the first two dimensions of emissions and {name} must match, "
            f"got {tuple(emissions.shape[:2])} and {tuple(tensor.shape)}"
        )


def _as_lists(paths: Tensor, offsets: Tensor) -> list[list[int]]:
    tags = paths.tolist()
    return [tags[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
