"""The drop-in replacement for `torchcrf.CRF`."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from cuseq import _migrations
from cuseq._api.crf import checked_path_count
from cuseq._api.crf_spans import crf_spans
from cuseq._api.tag_schemes import TagSet
from cuseq._batch import Batch
from cuseq._device.tensors import as_torch_would
from cuseq._ops.crf import MOST_TAGS
from cuseq.torch._crf.arguments import (
    check_grid,
    check_tags,
    enforced_scheme,
    flat_tags,
    kept_rows,
    stacked_constraints,
)
from cuseq.torch._crf.fallback import Grid, flat_log_likelihood, flat_marginals, flat_paths
from cuseq.torch._crf.operations import crf, crf_marginals, viterbi, viterbi_nbest
from cuseq.torch._fallback import TRANSFORMING, device_fallback_reason, fallback_reason, log_fallback
from cuseq.torch._forms import Jagged, Masked, Padded, check_tensor
from cuseq.torch._internals import SEES_FUNC_TRANSFORMS, mark_static, untraced_shape
from cuseq.torch._operations import arrays, lod_of, needs_gradients
from cuseq.torch._tracing import uncompiled

if TYPE_CHECKING:
    _Original = nn.Module
else:
    try:
        from torchcrf import CRF as _Original  # so that code which finds a CRF by its type finds ours
    except ImportError:
        _Original = nn.Module

_REDUCTIONS = ("none", "sum", "mean", "token_mean")


def _refusing_constraints(name: str) -> Callable[..., Any]:
    def method(self: "CRF", *arguments: Any, **named: Any) -> Any:
        if self._constraints is not None:
            raise NotImplementedError(f"pytorch-crf's {name} would ignore the constraints")
        return getattr(_Original, name)(self, *arguments, **named)

    return method


class CRF(_Original):
    """A linear-chain conditional random field, and a drop-in replacement for `torchcrf.CRF`.

    It has the same arguments, parameters, initial values and results, and state dicts load in both directions. Where
    pytorch-crf is installed, it is a subclass of the original.

    It also accepts jagged emissions, and masks with gaps: the time steps that a mask keeps are treated as adjacent, and
    the others are never read. Scores are float64 if the emissions or the parameters are, and float32 otherwise.

    On a GPU, reading a mask or jagged offsets costs one synchronisation, and checking the tags costs another. The
    module falls back to PyTorch's own operations for second and forward-mode derivatives, batched gradients,
    `torch.func`, tracing and export. `torch.jit.script` raises `NotImplementedError`.

    Args:
        num_tags: The number of tags.
        batch_first: Whether padded tensors are (sequences, steps, ...) instead of (steps, sequences, ...).
        strict_mask: Whether a mask must keep the first time step of every sequence, as in pytorch-crf. That catches an
            inverted mask, and a forgotten `batch_first`. Pass False to mask out start tokens, padding on the left or
            whole sequences.
        constraints: A tuple `(transitions, start, end)`, such as `cuseq.allowed_transitions` returns. Floats are fixed
            scores that are added to the learnt ones, so `-inf` forbids a transition. With booleans, False forbids it.
            Constraints apply in training and in decoding, and are not part of the state dict.

    Attributes:
        transitions: The learnt score of each transition, of shape (num_tags, num_tags), indexed as `[from, to]`.
        start_transitions: The learnt score of starting a sequence with each tag.
        end_transitions: The learnt score of ending a sequence with each tag.
        strict_mask: The argument of that name, which you may change. It is True in a converted module.

    Examples:
        >>> crf = cuseq.torch.CRF(3, batch_first=True)
        >>> emissions = torch.tensor([[[5.0, 0, 0], [0, 5, 0], [0, 0, 5]]])
        >>> loss = -crf(emissions, torch.tensor([[0, 1, 2]]))
        >>> loss.backward()
        >>> crf.decode(emissions)
        [[0, 1, 2]]
    """

    # A converted module has no attributes of these two names.
    strict_mask: bool = True
    _constraints: Tensor | None = None
    # Subclasses of the original call these, and so does a method that was bound before the module was converted.
    _compute_score = _refusing_constraints("_compute_score")
    _compute_normalizer = _refusing_constraints("_compute_normalizer")
    _viterbi_decode = _refusing_constraints("_viterbi_decode")
    __repr__ = nn.Module.__repr__  # the original's leaves out submodules

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        strict_mask: bool = True,
        *,
        constraints: Sequence[Any] | None = None,
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        if num_tags > MOST_TAGS:
            raise ValueError(f"num_tags is {num_tags}, but the limit is {MOST_TAGS}")
        if not isinstance(strict_mask, bool | np.bool_):
            raise TypeError(f"strict_mask must be True or False, not {type(strict_mask).__name__}")
        nn.Module.__init__(self)
        self.num_tags, self.batch_first, self.strict_mask = num_tags, batch_first, bool(strict_mask)
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        # No buffer: `to_empty` would wipe one, and averaging weights would turn its -inf into NaN.
        self._constraints = None if constraints is None else stacked_constraints(constraints, num_tags)
        self._place_constraints()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter again, uniformly between -0.1 and 0.1.

        Examples:
            >>> crf = cuseq.torch.CRF(3).to_empty(device="cpu")
            >>> crf.reset_parameters()
            >>> bool(crf.transitions.abs().max() <= 0.1)
            True
        """
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -0.1, 0.1)

    def __getstate__(self) -> dict[str, Any]:
        # Only the state of an earlier release may lack it.
        return super().__getstate__() | {"strict_mask": self.strict_mask}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.crf_module(state))  # type: ignore[no-untyped-call]

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        self._place_constraints()
        return self

    def _place_constraints(self) -> None:
        """Keep a copy on the parameters' device, so that a call need not upload one."""
        if self._constraints is not None:
            self._placed = self._constraints.to(self.transitions.device)
            mark_static(self._placed)  # as the parameters' shapes are

    def extra_repr(self) -> str:
        """Return the text that `repr` shows in parentheses.

        Examples:
            >>> cuseq.torch.CRF(3).extra_repr()
            'num_tags=3'
        """
        return f"num_tags={self.num_tags}"

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """Return the log-likelihood of the given tags. Negate it to get a loss.

        An empty sequence has a log-likelihood of 0. A sequence whose tags are forbidden has `-inf`, and adds nothing to
        the gradients.

        Args:
            emissions: The score of each tag at each time step. It is padded, with the tags on its last axis, or jagged,
                of shape (sequences, ragged, num_tags).
            tags: Integer tags, laid out like `emissions` without the last axis.
            mask: True, or 1, at the time steps that hold data, laid out like `tags`. By default all do. Leave it out
                for jagged emissions.
            reduction: "none" for one value for each sequence, "sum" for their sum, "mean" for their mean, or
                "token_mean" for their sum divided by the number of time steps that hold data.

        Raises:
            IndexError: If a tag is out of range and is not masked out.
            ValueError: If the shapes do not match, `mask` has a negative or NaN entry, or it leaves out the first step
                of a sequence and `strict_mask` is true.

        Examples:
            >>> crf = cuseq.torch.CRF(2, batch_first=True)
            >>> emissions, tags = torch.randn(2, 3, 2), torch.tensor([[0, 1, 1], [1, 0, -100]])
            >>> crf(emissions, tags, mask=tags >= 0, reduction="none").shape
            torch.Size([2])
        """
        if reduction not in _REDUCTIONS:
            raise ValueError(f"invalid reduction: {reduction}")
        self._check(emissions, mask)
        check_tags(tags, emissions)
        chain = self._chain(emissions)
        is_fallback = _falls_back("crf", emissions, chain)
        if is_fallback and not emissions.is_nested:
            grid = Grid(emissions, mask, chain, self.batch_first, self.strict_mask)
            return _reduced(grid.log_likelihood(tags), reduction, grid.kept.sum())
        form = self._form(emissions, mask)
        row_tags = flat_tags(tags, emissions, form)
        arguments = _as_floats(form.flatten(emissions), chain), form.offsets, row_tags, *chain
        scores = flat_log_likelihood(*arguments) if is_fallback else crf(*arguments)[0]
        return _reduced(scores, reduction, row_tags.shape[0])

    def decode(self, emissions: Tensor, mask: Tensor | None = None, *, as_tensor: bool = False) -> Any:
        """Find the most likely tags of each sequence, with the Viterbi algorithm.

        A sequence with no allowed path gets -1 at every time step.

        Args:
            emissions: The score of each tag at each time step, as for `forward`.
            mask: True at the time steps that hold data, as for `forward`.
            as_tensor: Whether to return a tensor instead of lists. On a GPU, that saves one synchronisation.

        Returns:
            A list of tags for each sequence. With `as_tensor`, an int64 tensor laid out like the `tags` of `forward`,
            with -1 at masked-out steps. Tracing, export and `vmap` cannot return lists, so there the lists become the
            rows of an int64 tensor, padded at the end with -1, of shape (sequences, steps) whatever `batch_first` is.

        Examples:
            >>> crf = cuseq.torch.CRF(2, batch_first=True)
            >>> emissions = torch.tensor([[[5.0, 0], [0, 5], [0, 5]], [[0, 5], [5, 0], [0, 0]]])
            >>> mask = torch.tensor([[True, True, True], [True, True, False]])
            >>> crf.decode(emissions, mask)
            [[0, 1, 1], [1, 0]]
            >>> crf.decode(emissions, mask, as_tensor=True).tolist()
            [[0, 1, 1], [1, 0, -1]]
        """
        self._check(emissions, mask)
        chain = self._chain(emissions)
        is_fallback = _falls_back("viterbi", emissions, chain)
        if is_fallback and not emissions.is_nested:
            grid = Grid(emissions, mask, chain, self.batch_first, self.strict_mask)
            return grid.paths() if as_tensor else grid.path_lists()
        form = self._form(emissions, mask)
        with torch.no_grad():
            rows = _as_floats(form.flatten(emissions), chain)
            paths = (flat_paths if is_fallback else viterbi)(rows, form.offsets, *chain)
        return form.wrap(paths.long()) if as_tensor else _as_lists(paths, form.offsets)

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the probability of each tag at each time step, given the whole sequence.

        PyTorch's own operations compute the gradients, one time step at a time. So if gradients are needed, this method
        causes a graph break in `torch.compile`.

        Args:
            emissions: The score of each tag at each time step, as for `forward`.
            mask: True at the time steps that hold data, as for `forward`.

        Returns:
            Probabilities laid out like `emissions`. They are 0 at masked-out steps, and throughout a sequence that has
            no allowed path.

        Examples:
            >>> crf = cuseq.torch.CRF(2, batch_first=True)
            >>> emissions = torch.tensor([[[9.0, 0], [0, 9], [0, 0]]])
            >>> mask = torch.tensor([[True, True, False]])
            >>> crf.marginals(emissions, mask).detach().round(decimals=2).tolist()
            [[[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]]
        """
        self._check(emissions, mask)
        chain = self._chain(emissions)
        is_fallback = _falls_back("crf_marginals", emissions, chain)
        if is_fallback and not emissions.is_nested:
            return Grid(emissions, mask, chain, self.batch_first, self.strict_mask).marginals()
        if torch.compiler.is_dynamo_compiling() and needs_gradients(emissions, *chain):
            return uncompiled(self.marginals)(emissions, mask)
        form = self._form(emissions, mask)
        rows = _as_floats(form.flatten(emissions), chain)
        marginals = (flat_marginals if is_fallback else crf_marginals)(rows, form.offsets, *chain)
        return form.wrap(marginals, fill=0) if isinstance(form, Masked) else form.wrap(marginals)

    def decode_nbest(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Find the `n` highest-scoring paths of each sequence, best first.

        If a sequence has fewer than `n` allowed paths, the remaining ones have the score `-inf` and the tag -1.

        Args:
            emissions: The score of each tag at each time step, as for `forward`.
            n: The number of paths to find for each sequence.
            mask: True at the time steps that hold data, as for `forward`.

        Returns:
            A pair `(scores, paths)`. `scores` has shape (sequences, n), and no gradient. `paths` is int64, and is laid
            out like `emissions` with a last axis of size `n`: `paths[..., k]` is path `k`, with -1 at masked-out steps.

        Raises:
            NotImplementedError: Under tracing, export or `torch.func`.

        Examples:
            >>> crf = cuseq.torch.CRF(2, batch_first=True)
            >>> emissions = torch.tensor([[[9.0, 0], [0, 2], [0, 9]]])
            >>> scores, paths = crf.decode_nbest(emissions, 2)
            >>> paths[..., 0].tolist(), paths[..., 1].tolist()
            ([[0, 1, 1]], [[0, 0, 1]])
        """
        n = checked_path_count(n)
        form, rows, chain = self._for_kernels("decode_nbest", emissions, mask)
        scores, paths = viterbi_nbest(rows, form.offsets, *chain, n)
        return scores.to(emissions.device), form.wrap(paths.to(emissions.device, torch.int64))

    def spans(
        self, emissions: Tensor, tag_names: Iterable[Any], mask: Tensor | None = None, *, scheme: str | None = None
    ) -> Batch:
        """Find the entities on the best path of each sequence, and the probability of each.

        This is `cuseq.crf_spans` with the module's learnt scores. The module's constraints apply, and so do those of
        the tagging scheme.

        Args:
            emissions: The score of each tag at each time step, as for `forward`.
            tag_names: The name of each tag, such as "B-PER", as for `cuseq.allowed_transitions`.
            mask: True at the time steps that hold data, as for `forward`.
            scheme: The tagging scheme, as for `cuseq.allowed_transitions`. If the module's constraints enforce a
                scheme, that is the default.

        Returns:
            A `Batch` on the CPU, with the fields `start`, `stop`, `label` and `probability`. `start` is the first time
            step of a span and `stop` is its last plus one; both count masked-out steps too.

        Raises:
            NotImplementedError: Under tracing, export or `torch.func`.

        Examples:
            >>> crf = cuseq.torch.CRF(3, batch_first=True)
            >>> emissions = torch.tensor([[[9.0, 0, 0], [0, 9, 0], [0, 0, 9], [9, 0, 0]]])
            >>> spans = crf.spans(emissions, ["O", "B-PER", "I-PER"])
            >>> [spans[field][0].tolist() for field in ("start", "stop", "label")]
            [[1], [3], ['PER']]
        """
        if torch.compiler.is_dynamo_compiling():
            return uncompiled(self.spans)(emissions, tag_names, mask, scheme=scheme)
        if isinstance(mask, Tensor):
            mask = mask.detach().cpu()
        form, rows, chain = self._for_kernels("spans", emissions, mask)
        tag_set = TagSet(tag_names, scheme)
        if self._constraints is not None:
            scheme = enforced_scheme(tag_set, self._constraints) or scheme
        spans = _flat_spans(rows, form.offsets, chain, tag_set.names, scheme)
        if mask is None:
            return spans
        return _with_padded_positions(spans, (mask if self.batch_first else mask.T).bool(), form.offsets)

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError(
            "cuseq.torch.CRF does not support torch.jit.script, which is deprecated; "
            "use torch.export, torch.onnx.export or torch.jit.trace"
        )

    def _check(self, emissions: Tensor, mask: Tensor | None) -> None:
        check_tensor("emissions", emissions)
        if emissions.dim() != 3:
            raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
        width = untraced_shape(emissions)[2]
        if width != self.num_tags:
            raise ValueError(f"expected last dimension of emissions is {self.num_tags}, got {width}")
        if mask is None:
            return
        if emissions.is_nested:
            raise ValueError("emissions are jagged, so they have their own lengths; leave out mask")
        check_tensor("mask", mask)
        check_grid("mask", mask, emissions)

    def _form(self, emissions: Tensor, mask: Tensor | None) -> Jagged | Masked | Padded:
        if emissions.is_nested:
            return Jagged("emissions", emissions)
        if mask is None:
            return Padded(emissions, self.batch_first)
        mask = mask.detach().cpu()  # one synchronisation for both the check and the lengths
        is_strict = bool(self.strict_mask)
        kept = kept_rows(mask, is_strict) if self.batch_first else kept_rows(mask.T, is_strict).T
        return Masked(emissions, kept, self.batch_first)

    def _for_kernels(
        self, method: str, emissions: Tensor, mask: Tensor | None
    ) -> tuple[Jagged | Masked | Padded, Tensor, list[Tensor]]:
        """For what has no fallback: the form, and the detached rows and chain on a device that has kernels."""
        reason = fallback_reason()
        if reason and (reason != TRANSFORMING or SEES_FUNC_TRANSFORMS):
            raise NotImplementedError(f"CRF.{method} runs only on cuseq's kernels, but {reason}")
        self._check(emissions, mask)
        form = self._form(emissions, mask)
        chain = [part.detach() for part in self._chain(emissions)]
        rows = _as_floats(form.flatten(emissions).detach(), chain)
        if device_fallback_reason(rows):
            return form, rows.cpu(), [part.cpu() for part in chain]
        return form, rows, chain

    def _chain(self, emissions: Tensor) -> list[Tensor]:
        """The transitions, the start and the end, constrained, and in the dtype of the scores."""
        parts: list[Tensor] = [self.transitions, self.start_transitions, self.end_transitions]
        dtype = torch.float64 if torch.float64 in (emissions.dtype, parts[0].dtype) else torch.float32
        parts = [part if part.dtype == dtype else part.to(dtype) for part in parts]
        if self._constraints is None:
            return parts
        # A replica's parameters, or assigned ones, may have moved without `_apply`.
        fixed = (self._placed if self._placed.device == parts[0].device else self._constraints).to(parts[0])
        return [parts[0] + fixed[:-2], parts[1] + fixed[-2], parts[2] + fixed[-1]]


def _falls_back(operation: str, emissions: Tensor, chain: list[Tensor]) -> bool:
    reason = fallback_reason(emissions.values() if emissions.is_nested else emissions, *chain)
    # Padding a jagged tensor takes its lengths, which a compiled or exported graph does not know.
    if reason is None or (emissions.is_nested and torch.compiler.is_compiling()):
        return False
    log_fallback(operation, reason, emissions)
    return True


def _as_floats(rows: Tensor, chain: list[Tensor]) -> Tensor:
    return rows if rows.is_floating_point() or rows.is_complex() else rows.to(chain[0].dtype)


def _reduced(scores: Tensor, reduction: str, rows: Tensor | int) -> Tensor:
    if reduction == "none":
        return scores.clone()  # the backward pass reads `scores`, and callers weight theirs in place
    if reduction == "token_mean":
        return scores.sum() / rows
    return scores.sum() if reduction == "sum" else scores.mean()


def _as_lists(paths: Tensor, offsets: Tensor) -> list[list[int]]:
    tags = paths.tolist()
    return [tags[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]


def _flat_spans(
    emissions: Tensor, offsets: Tensor, chain: list[Tensor], tag_names: Iterable[Any], scheme: str | None
) -> Batch:
    """The spans of flat rows, on the host."""
    with as_torch_would(emissions):
        values, transitions, start, end = arrays(emissions, *chain)
        lod = lod_of(offsets, "emissions", len(values))
        spans = crf_spans(values, transitions, tag_names, start=start, end=end, scheme=scheme, lengths=lod)
        return spans.to_device("cpu")


def _with_padded_positions(spans: Batch, kept: Tensor, offsets: Tensor) -> Batch:
    """Convert the spans' positions among the rows that a (sequences, steps) mask keeps to time steps."""
    _, steps = kept.numpy().nonzero()
    starts, stops = spans["start"], spans["stop"]
    origins = offsets.numpy()[:-1].repeat(starts.lengths)
    positions = {"start": steps[origins + starts.values], "stop": steps[origins + stops.values - 1] + 1}
    return Batch(dict(spans) | positions)
