"""Large scores that paths share, in `cuseq.torch.CRF`, its fallback and its graphs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import cuseq.torch
from cuseq.torch._crf import fallback
from tests.crf.reference import best_paths, case, sums
from tests.crf.test_large_scores import KINDS, LENGTHS, LOWEST, with_emissions
from tests.pytorch.test_crf_export import Decoder, in_onnxruntime


def arguments(c):
    arrays = c.emissions.values, c.emissions.offsets, c.transitions, c.start, c.end
    return [torch.tensor(array) for array in arrays]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("level", [-1e4, -1e9, -1e30, LOWEST])
def test_the_fallback_takes_out_what_paths_share(kind, level):
    plain, raised = kind(case(3, LENGTHS), np.float32(level))
    emissions, offsets, *chain = arguments(raised)
    assert_array_equal(fallback.flat_paths(emissions, offsets, *chain), best_paths(plain)[1])
    assert_allclose(fallback.flat_marginals(emissions, offsets, *chain), sums(plain).marginals, atol=1e-5)
    likelihoods = fallback.flat_log_likelihood(emissions, offsets, torch.tensor(plain.tags.values), *chain)
    assert_allclose(likelihoods, sums(plain).likelihoods, atol=1e-5)


def test_the_fallback_decodes_scores_that_share_an_offset():
    c = case(10, [2000, 5])
    c = with_emissions(c, c.emissions.values - np.float32(10_000))
    assert_array_equal(fallback.flat_paths(*arguments(c)), best_paths(c, np.float64)[1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_module_and_its_onnx_graph_decode_past_a_masked_row(tmp_path):
    torch.manual_seed(0)
    model, emissions = Decoder(cuseq.torch.CRF(4, batch_first=True)), torch.randn(2, 30, 4)
    expected = model(emissions.index_fill(1, torch.tensor(7), 0))
    masked = emissions.index_fill(1, torch.tensor(7), -1e9)
    assert model(masked) == in_onnxruntime(model, (emissions[:, :3],), False, tmp_path)(masked)[0].tolist() == expected
