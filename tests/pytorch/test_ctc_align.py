"""`forced_align` beside a search of all paths."""

import itertools

import pytest
import torch

from cuseq.torch import forced_align
from tests.pytorch.common import assert_close, jagged
from tests.pytorch.ctc_cases import Case

LENGTHS, TARGETS = (5, 2, 4), ([1, 1, 3], [], [2, 4])


def best_path(rows, target, blank=0):
    scores, target = rows.tolist(), target.tolist()
    paths = itertools.product({blank, *target}, repeat=len(rows))
    allowed = (path for path in paths if [label for label, _ in itertools.groupby(path) if label != blank] == target)
    return list(max(allowed, key=lambda path: sum(row[label] for row, label in zip(scores, path, strict=True))))


@pytest.mark.parametrize("form", ["padded", "batch-major", "concatenated"])
def test_a_padded_batch(where, form):
    case = Case(where, LENGTHS, TARGETS)
    log_probs, targets, *lengths = case.arguments(form)
    paths, scores = forced_align(log_probs.transpose(0, 1), targets, *lengths)
    assert paths.dtype == targets.dtype
    for path, found, rows, target in zip(paths, scores, case.each(log_probs), case.each_target, strict=True):
        best, padding = best_path(rows, target), 5 - len(rows)
        assert path.tolist() == best + [-1] * padding
        assert found.tolist() == rows[range(len(rows)), best].tolist() + [0] * padding


@pytest.mark.parametrize("form", ["jagged", "gaps"])
def test_a_jagged_batch(where, form):
    case = Case(where, LENGTHS, TARGETS)
    paths, scores = forced_align(*case.arguments(form))
    each = zip(paths.unbind(), scores.unbind(), case.each(case.log_probs()), case.each_target, strict=True)
    for path, found, rows, target in each:
        assert path.tolist() == best_path(rows, target)
        assert_close(found, rows[range(len(rows)), path])


@pytest.mark.parametrize("batch", [(), (1,)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_one_sequence_needs_no_lengths(where, batch, dtype):
    rows, target = torch.randn(5, 3).to(where, dtype).requires_grad_(), torch.tensor([0, 1, 1], device=where)
    with torch.autocast(where.type, torch.bfloat16):
        path, scores = forced_align(rows.view(*batch, 5, 3), target.view(*batch, 3), blank=2)
    assert path.shape == scores.shape == (*batch, 5) and scores.dtype == dtype
    best = best_path(rows, target, 2)
    assert path.flatten().tolist() == best
    assert_close(torch.autograd.grad(scores.sum(), rows)[0], torch.eye(3).to(rows)[best])


def test_scores_that_allow_no_path(where):
    log_probs = torch.zeros(3, 3, 2, device=where)
    log_probs[0, :, 1], log_probs[1, 0, 0], log_probs[2, 1, 1] = -torch.inf, torch.nan, 1
    paths, scores = forced_align(log_probs, torch.ones(3, 1, dtype=torch.int32, device=where), (2, 3, 2))
    assert paths.tolist() == [[-1, -1, -1], [-1, -1, -1], [0, 1, -1]]
    assert scores.tolist() == [[-torch.inf, -torch.inf, 0], [-torch.inf] * 3, [0, 1, 0]]


def test_equal_labels_in_neighbouring_targets_are_no_repeat():
    paths, _ = forced_align(torch.zeros(3, 1, 2), torch.tensor([1, 1]), (1, 0, 1), (1, 0, 1))
    assert paths.tolist() == [[1], [-1], [1]]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"targets": [[1, 2, 0], [1, 2, 2]]}, RuntimeError, "must not hold the blank"),
        ({"targets": [[1, 2, 3], [1, 2, 4]]}, RuntimeError, "below 4, but label 2 of target 1"),
        ({"targets": [[1, 2, 2], [3, 3, 3]]}, RuntimeError, "targets length is too long for CTC: target 1 needs 5"),
        ({"targets": [[1.0], [2.0]]}, RuntimeError, "targets must hold integers"),
        ({"targets": [1, 2]}, RuntimeError, "concatenated and with target_lengths"),
        ({"log_probs": torch.zeros(2, 4, 4).int()}, RuntimeError, "log_probs must hold floats"),
        ({"log_probs": jagged(torch.zeros(2, 4))}, RuntimeError, r"\(sequences, steps, labels\)"),
        ({"input_lengths": [4, 5]}, RuntimeError, "input_lengths must be at most 4"),
        ({"blank": 4}, RuntimeError, "blank must be below 4"),
        ({"blank": -1}, RuntimeError, "blank must be at least 0"),
    ],
)
def test_errors_have_torchaudios_types(changes, error, message):
    given = {"log_probs": torch.zeros(2, 4, 4), "targets": [[1], [2]]} | changes
    with pytest.raises(error, match=message):
        forced_align(**given | {"targets": torch.tensor(given["targets"])})
