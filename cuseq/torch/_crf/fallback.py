"""The CRF's fallback: lays out a call's arguments for `plain`, and checks those whose values can be read."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cuseq.torch._crf import plain
from cuseq.torch._crf.masks import breaches, kept_rows
from cuseq.torch._internals import outside_func_transforms, unwrapped
from cuseq.torch._tracing import is_listable, is_readable, listed


class Grid:
    """A call's emissions, mask and chain, as `plain` takes them."""

    def __init__(
        self,
        emissions: Tensor,
        mask: Tensor | None,
        chain: Sequence[Tensor],
        batch_first: bool,
        is_strict: bool = False,
    ) -> None:
        transitions, start, end = chain
        self._chain = torch.cat([start.unsqueeze(0), end.unsqueeze(0), transitions])
        self._batch_first = batch_first
        if emissions.is_complex():
            raise TypeError(f"emissions must hold integers or floats, not {emissions.dtype}")
        self._emissions = self._transposed(emissions).to(transitions.dtype)
        if mask is None:
            self.kept = torch.ones_like(self._emissions[:, :, 0], dtype=torch.bool)
            return
        mask = self._transposed(mask)
        self.kept = mask.to(emissions.device, torch.bool)
        if is_readable(mask):
            with outside_func_transforms():
                kept_rows(unwrapped(mask).detach().cpu().T, bool(is_strict))
        elif is_strict or mask.dtype.is_signed:
            # A mask that cannot be refused must not give a likely answer.
            is_wrong = breaches(mask.to(emissions.device), is_strict)
            self.kept = self.kept | is_wrong
            self._emissions = torch.where(is_wrong.unsqueeze(2), torch.nan, self._emissions)

    def log_likelihood(self, tags: Tensor) -> Tensor:
        tags = self._transposed(tags).long()
        _check_tags(tags, self.kept, self._chain.shape[1])
        return plain.log_likelihood(self._emissions, self.kept, tags, self._chain)

    def marginals(self) -> Tensor:
        """Laid out as the emissions are."""
        return self._transposed(plain.marginals(self._emissions, self.kept, self._chain)).contiguous()

    def paths(self) -> Tensor:
        """The best tags, laid out as the emissions are."""
        return self._transposed(plain.viterbi(self._emissions, self.kept, self._chain)).contiguous()

    def path_lists(self) -> Any:
        """A list for each sequence; or, if lists cannot be returned, the rows of a tensor, padded with -1."""
        paths = plain.viterbi(self._emissions, self.kept, self._chain)
        rows = _kept_first(paths, self.kept).t().contiguous()
        if not is_listable(rows):
            return rows
        lengths = listed(self.kept.sum(0))
        return [row[:length] for row, length in zip(listed(rows), lengths, strict=True)]

    def _transposed(self, padded: Tensor) -> Tensor:
        """From the caller's layout to steps first, or back."""
        return padded.transpose(0, 1) if self._batch_first else padded


def flat_log_likelihood(emissions: Tensor, offsets: Tensor, tags: Tensor, *chain: Tensor) -> Tensor:
    """Each sequence's log-likelihood, from the arguments of the `crf` operation."""
    rows, kept = _padding(offsets, emissions.device)
    return Grid(emissions[rows], kept, chain, batch_first=True).log_likelihood(tags[rows])


def flat_marginals(emissions: Tensor, offsets: Tensor, *chain: Tensor) -> Tensor:
    """Each row's marginals, from the arguments of the `crf_marginals` operation."""
    rows, kept = _padding(offsets, emissions.device)
    return Grid(emissions[rows], kept, chain, batch_first=True).marginals()[kept]


def flat_paths(emissions: Tensor, offsets: Tensor, *chain: Tensor) -> Tensor:
    """Each row's best tag, from the arguments of the `viterbi` operation."""
    rows, kept = _padding(offsets, emissions.device)
    return Grid(emissions[rows], kept, chain, batch_first=True).paths()[kept]


def _padding(offsets: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """(sequences, steps): the flat row at each position, with row 0 as padding; and the mask."""
    lengths = offsets.diff()
    steps = torch.arange(max(lengths.tolist(), default=0), device=offsets.device)
    kept = steps < lengths.unsqueeze(1)
    return ((offsets[:-1].unsqueeze(1) + steps) * kept).to(device), kept.to(device)


def _kept_first(paths: Tensor, kept: Tensor) -> Tensor:
    """Each sequence's kept steps moved to its start. The others, all -1, fill in from its end."""
    kept_so_far, dropped_so_far = kept.long().cumsum(0), (~kept).long().cumsum(0)
    positions = torch.where(kept, kept_so_far, kept.long().sum(0) + dropped_so_far) - 1
    return paths.scatter(0, positions, paths)


def _check_tags(tags: Tensor, kept: Tensor, bound: int) -> None:
    if not (is_readable(tags) and is_readable(kept)):
        return
    out_of_range = (kept & ((tags < 0) | (tags >= bound))).T.nonzero()
    if len(out_of_range):
        sequence, step = map(int, out_of_range[0])
        where = f"step {int(kept[:step, sequence].sum())} of sequence {sequence}"
        raise IndexError(f"tags must be at least 0 and below {bound}, but {where} is {int(tags[step, sequence])}")
