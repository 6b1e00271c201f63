"""The CRF in PyTorch's own operations. In its sums and its search, no shape or branch depends on the data.

`emissions` is (steps, sequences, tags), and `kept` and `tags` are (steps, sequences). `chain` is (tags + 2, tags): the
start row, the end row, then the transitions. A row's position counts the kept rows before it; a masked row's is -1.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cuseq._ops.crf.chain import MODEST, ORDINARY
from cuseq.torch._crf.arguments import breaches, kept_rows
from cuseq.torch._internals import outside_func_transforms, unwrapped
from cuseq.torch._tracing import is_listable, is_readable, listed, sweep


class Grid:
    """A call's emissions, mask and chain, laid out with the steps first. It checks the values that it can read."""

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
        return _log_likelihood(self._emissions, self.kept, tags, self._chain)

    def marginals(self) -> Tensor:
        """Laid out as the emissions are."""
        return self._transposed(_marginals(self._emissions, self.kept, self._chain)).contiguous()

    def paths(self) -> Tensor:
        """The best tags, laid out as the emissions are."""
        return self._transposed(_viterbi(self._emissions, self.kept, self._chain)).contiguous()

    def path_lists(self) -> Any:
        """A list for each sequence; or, if lists cannot be returned, the rows of a tensor, padded with -1."""
        paths = _viterbi(self._emissions, self.kept, self._chain)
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


def _log_likelihood(emissions: Tensor, kept: Tensor, tags: Tensor, chain: Tensor) -> Tensor:
    """Each sequence's log-likelihood. It is NaN where a kept tag is out of range."""
    is_known = (tags >= 0) & (tags < chain.shape[1])
    is_defined = _is_defined(emissions, kept, chain) & ~(kept & ~is_known).any(0)
    rows, positions = _rows_and_positions(emissions, kept)
    chain = _without_levels(chain)
    tags = _with_spare_step(torch.where(is_known, tags, 0))

    sums, arrived = sweep(_add_paths, torch.zeros_like(rows[0]), rows, positions, chain)
    shifts = _peak(arrived + rows)
    last, sources = sweep(_follow_tags, torch.zeros_like(tags[0]), tags, positions, chain.detach())
    transitions = chain[sources, tags]
    emitted = rows.gather(2, tags.unsqueeze(2)).squeeze(2)
    # Subtracting row by row keeps a small difference from drowning in two large totals.
    gold = torch.where(positions >= 0, (emitted - shifts) + transitions, 0)
    ending = chain[1].index_select(0, last)
    scores = gold.sum(0) + ending - _log_sum(sums + chain[1])

    is_forbidden = (gold == -torch.inf).any(0) | (ending == -torch.inf)
    scores = torch.where(is_forbidden, -torch.inf, scores)
    scores = torch.where(is_defined, scores, scores + torch.nan)
    return torch.where(kept.any(0), scores, 0)


def _marginals(emissions: Tensor, kept: Tensor, chain: Tensor) -> Tensor:
    """The probability of each tag at each kept row; 0 elsewhere, and where there is no allowed path."""
    rows, chain = torch.where(kept.unsqueeze(2), emissions, 0), _without_levels(chain)
    reversed_chain = torch.cat([chain[1:2], chain[:1], chain[2:].t()])
    arrived = _arrived(rows, kept, chain)
    # A tag that no path enters is forbidden, lest it lead on the way back.
    rows = (rows - _peak(arrived + rows).unsqueeze(2)).masked_fill(arrived == -torch.inf, -torch.inf)
    through = arrived + rows + _arrived(rows.flip(0), kept.flip(0), reversed_chain).flip(0)
    has_no_path = through.detach().amax(2, keepdim=True) == -torch.inf
    found = through.masked_fill(has_no_path, 0).softmax(2).masked_fill(has_no_path, 0)
    found = torch.where(_is_defined(emissions, kept, chain).unsqueeze(1), found, torch.nan)
    return torch.where(kept.unsqueeze(2), found, 0)


def _viterbi(emissions: Tensor, kept: Tensor, chain: Tensor) -> Tensor:
    """The int64 tag of each kept row on its sequence's best path; -1 elsewhere, and where there is no such path."""
    emissions, chain = emissions.detach(), _without_levels(chain.detach())
    rows, positions = _rows_and_positions(emissions, kept)
    zeros = torch.zeros_like(rows[0])
    first = torch.cat([zeros, zeros[:, :1] + ORDINARY], 1)
    shared = torch.cat([chain, torch.full_like(chain[:1], MODEST)])  # a scripted step cannot read a global
    carried, came_from = sweep(_extend_best_paths, first, rows, positions, shared)
    score, last = (carried[:, :-1] + chain[1]).max(1)
    _, backwards = sweep(_step_back, last, came_from.flip(0), positions.flip(0), chain)
    has_path = _is_defined(emissions, kept, chain) & (score.abs() < torch.inf)
    return torch.where(kept & has_path, backwards.flip(0)[:-1], -1)


def _arrived(emissions: Tensor, kept: Tensor, chain: Tensor) -> Tensor:
    """The log-sums of the paths into each tag of each row, without its emissions, less a shift for each row."""
    rows, positions = _rows_and_positions(emissions, kept)
    return sweep(_add_paths, torch.zeros_like(rows[0]), rows, positions, chain)[1][:-1]


def _rows_and_positions(emissions: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The emissions with zeros under the mask, and their positions."""
    counts = _with_spare_step(kept.long())
    rows = _with_spare_step(torch.where(kept.unsqueeze(2), emissions, 0))
    return rows, counts.cumsum(0) * counts - 1


def _with_spare_step(padded: Tensor) -> Tensor:
    """One more step, of zeros, so that no loop is empty."""
    return torch.cat([padded, padded.new_zeros((1, *padded.shape[1:]))])


def _is_defined(emissions: Tensor, kept: Tensor, chain: Tensor) -> Tensor:
    """Whether each sequence is free of NaN and +inf, in its own rows and in the chain."""
    is_undefined = kept & ~(emissions < torch.inf).all(2)
    return ~is_undefined.any(0) & (chain < torch.inf).all()


def _without_levels(chain: Tensor) -> Tensor:
    """The start, the end and the transitions, each less its level: see `_ops/crf/chain.py`."""
    return torch.cat([part - _level(part.detach()) for part in (chain[:1], chain[1:2], chain[2:])])


def _level(part: Tensor) -> Tensor:
    scores = part.reshape(1, -1)
    lowest = scores.masked_fill(scores == -torch.inf, torch.inf).amin(1, keepdim=True)
    nearest = _finite_or_zero(torch.minimum(lowest.clamp(min=0), scores.amax(1, keepdim=True)))
    return nearest.masked_fill(nearest.abs() <= MODEST, 0)


def _add_paths(sums: Tensor, rows: Tensor, positions: Tensor, chain: Tensor) -> tuple[Tensor, Tensor]:
    """The log-sums of the paths into each tag, less their largest; and as they arrived, without the row's emissions."""
    position = positions.unsqueeze(1)
    arrived = torch.where(position == 0, chain[0], _log_sum(sums.unsqueeze(2) + chain[2:]))
    shift = _peak(arrived + rows).unsqueeze(1)
    # PyTorch's scan fails if only some of its outputs have gradients, so the shift itself cannot be one.
    return torch.where(position >= 0, arrived + (rows - shift), sums), arrived


def _follow_tags(before: Tensor, tags: Tensor, positions: Tensor, chain: Tensor) -> tuple[Tensor, Tensor]:
    """The latest kept tag, and the row of the chain that scores the transition to this one."""
    source = torch.where(positions == 0, torch.zeros_like(before), before + 2)
    return torch.where(positions >= 0, tags, before), source


def _extend_best_paths(carried: Tensor, rows: Tensor, positions: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
    """The best score into each tag, and the tag before it. Adding in the kernels' order makes the same ties.

    The last column of `carried` is each sequence's limit, and the last row of `shared` is its limit once rebased.
    """
    position, limit = positions.unsqueeze(1), carried[:, -1:]
    moved, came_from = (carried[:, :-1].unsqueeze(2) + shared[2:-1]).max(1)
    arrived = torch.where(position == 0, shared[0], moved)
    peak = _peak(arrived + rows).unsqueeze(1)
    is_due = peak.abs() > limit
    best = arrived + (rows - peak.masked_fill(~is_due, 0))
    reached = torch.cat([best, torch.where(is_due, shared[-1:, :1], limit)], 1)
    return torch.where(position >= 0, reached, carried), came_from


def _step_back(tags: Tensor, came_from: Tensor, positions: Tensor, chain: Tensor) -> tuple[Tensor, Tensor]:
    """The tag of the kept row before this one, and this one's."""
    before = came_from.gather(1, tags.unsqueeze(1)).squeeze(1)
    return torch.where(positions >= 0, before, tags), tags.clone()


def _log_sum(terms: Tensor) -> Tensor:
    """`logsumexp` over dimension 1. PyTorch's has NaN derivatives where every term is -inf."""
    is_empty = terms.detach().amax(1, keepdim=True) == -torch.inf
    # A spelt-out `sum` would keep the batch size for its gradient, which a scan cannot do if that size is free.
    total = terms.masked_fill(is_empty, 0).logsumexp(1, keepdim=True)
    return total.masked_fill(is_empty, -torch.inf).squeeze(1)


def _peak(scores: Tensor) -> Tensor:
    """The largest among the tags, as a finite constant."""
    return _finite_or_zero(scores.detach().amax(-1))


def _finite_or_zero(scores: Tensor) -> Tensor:
    # The tracer's ONNX exporter would fix the size of a `zeros_like` that follows a loop.
    return scores.masked_fill(~(scores.abs() < torch.inf), 0)
