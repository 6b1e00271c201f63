"""Reading the arguments of PyTorch's and torchaudio's CTC functions. Errors have the types that those raise."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cuseq._api.ctc import checked_targets
from cuseq._layout.integers import Integers, checked_lengths, first
from cuseq._layout.lod import LoD, check_rows
from cuseq._ops.ctc import Targets
from cuseq._ragged import Ragged
from cuseq.torch._dtypes import holds_integers
from cuseq.torch._forms import Jagged, check_tensor


class Operands(NamedTuple):
    """What the CTC operations take. `operands_of` checks the shapes, and `lod_and_targets` the values."""

    log_probs: Tensor  # (sequences, steps, labels), or flat (rows, labels)
    targets: Tensor  # (sequences, labels), or concatenated
    input_lengths: Tensor
    target_lengths: Tensor


def operands_of(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any
) -> tuple[Operands, Jagged | None]:
    """The operands of a batch-first or jagged batch, and the form of a jagged one."""
    if not log_probs.is_floating_point():
        raise NotImplementedError(f"log_probs must hold floats, not {log_probs.dtype}")
    form = None
    if log_probs.is_nested:
        form = _jagged("log_probs", log_probs, "input_lengths", input_lengths)
        log_probs = form.flatten(log_probs)
        input_lengths = form.offsets.diff()
    if targets.is_nested:
        own = _jagged("targets", targets, "target_lengths", target_lengths)
        targets = own.flatten(targets)
        target_lengths = own.offsets.diff()
        if targets.dim() != 1:
            raise RuntimeError("jagged targets must have shape (sequences, ragged)")
    if targets.dim() not in (1, 2):
        raise RuntimeError(f"targets must be padded or concatenated, but have {targets.dim()} dimensions")
    lengths = _lengths("input_lengths", input_lengths), _lengths("target_lengths", target_lengths)
    return Operands(log_probs, targets.detach(), *lengths), form


def check_tensors(log_probs: Tensor, targets: Tensor, padded_axes: str) -> None:
    """`padded_axes` names the first two axes of a padded batch."""
    check_tensor("log_probs", log_probs)
    check_tensor("targets", targets)
    if log_probs.dim() != 3 and (log_probs.dim() != 2 or log_probs.is_nested):
        raise RuntimeError(
            f"log_probs must be ({padded_axes}, labels), (steps, labels) or jagged (sequences, ragged, labels), "
            f"but has shape {tuple(log_probs.shape)}"
        )


def lod_and_targets(operands: Operands, blank: int) -> tuple[LoD, Targets]:
    """The rows of each sequence, and its target. Integers on a GPU cost one synchronisation in total."""
    shape = operands.log_probs.shape
    given, input_lengths, target_lengths = _on_host(operands.targets, operands.input_lengths, operands.target_lengths)
    try:
        lod = _rows(input_lengths, shape)
        return lod, checked_targets(_targets(given, target_lengths, len(lod)), blank, len(lod), shape[-1])
    except (IndexError, ValueError) as error:
        raise RuntimeError(str(error)) from None


def check_fit(lod: LoD, targets: Targets) -> None:
    """Each label takes a row, and equal neighbours need a blank between them."""
    labels, offsets = targets.labels, targets.lod.offsets
    is_repeat = np.zeros(len(labels) + 1, bool)
    is_repeat[1:-1] = labels[1:] == labels[:-1]
    is_repeat[offsets] = False
    needed = targets.lod.lengths + np.diff(is_repeat.cumsum()[offsets])
    if (is_short := lod.lengths < needed).any():
        at = first(is_short)
        # Callers of torchaudio look for the first words.
        raise RuntimeError(
            f"targets length is too long for CTC: target {at} needs {needed[at]} steps, with a blank between "
            f"repeated labels, but its sequence has {lod.lengths[at]}"
        )


def _jagged(name: str, tensor: Tensor, lengths_name: str, lengths: Any) -> Jagged:
    if lengths is not None:
        raise ValueError(f"{name} is jagged, so it has its own lengths; leave out {lengths_name}")
    return Jagged(name, tensor)


def _lengths(name: str, given: Any) -> Tensor:
    if isinstance(given, tuple | list):
        given = torch.tensor(given, dtype=None if given else torch.int64, device="cpu")
    if not isinstance(given, Tensor):
        raise TypeError(f"{name} must be a tensor, or a tuple or list of integers, not {type(given).__name__}")
    if not holds_integers(given):
        raise RuntimeError(f"{name} must hold integers, not {given.dtype}")
    return given.flatten()


def _on_host(*tensors: Tensor) -> list[Integers]:
    # PyTorch takes targets of any dtype, and some callers' are floats.
    tensors = tuple(tensor.long() for tensor in tensors)
    on_gpu = [tensor for tensor in tensors if tensor.is_cuda]
    if len(on_gpu) > 1:
        joined = torch.cat([tensor.flatten().to(on_gpu[0].device) for tensor in on_gpu]).cpu()
        parts = iter(joined.split_with_sizes([tensor.numel() for tensor in on_gpu]))
        tensors = tuple(next(parts).view(tensor.shape) if tensor.is_cuda else tensor for tensor in tensors)
    return [tensor.numpy(force=True) for tensor in tensors]


def _rows(lengths: Integers, shape: torch.Size) -> LoD:
    lod = LoD.from_lengths(checked_lengths("input_lengths", lengths))
    if len(shape) == 2:
        check_rows("log_probs", shape[0], lod)
    else:
        _check_count("input_lengths", lengths, shape[0])
        _check_within("input_lengths", lod.lengths, shape[1], "the steps of log_probs")
    return lod


def _targets(given: Integers, lengths: Integers, sequences: int) -> Ragged:
    _check_count("target_lengths", lengths, sequences)
    lod = LoD.from_lengths(checked_lengths("target_lengths", lengths))
    if given.ndim == 1:
        if len(given) != lod.offsets[-1]:
            raise ValueError(f"targets holds {len(given)} labels, but target_lengths add up to {lod.offsets[-1]}")
        return Ragged(given, lod)
    _check_count("targets", given, sequences)
    _check_within("target_lengths", lod.lengths, given.shape[1], "the width of targets")
    return Ragged(given[np.arange(given.shape[1]) < lod.lengths[:, None]], lod)


def _check_count(name: str, entries: Integers, sequences: int) -> None:
    if len(entries) != sequences:
        raise ValueError(f"{name} must have an entry for each of the {sequences} sequences, but has {len(entries)}")


def _check_within(name: str, lengths: Integers, limit: int, meaning: str) -> None:
    if (is_over := lengths > limit).any():
        at = first(is_over)
        raise ValueError(f"{name} must be at most {limit}, {meaning}, but sequence {at} has length {lengths[at]}")
