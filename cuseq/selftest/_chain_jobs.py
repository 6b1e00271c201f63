"""The jobs of Viterbi, the CRF and HMMs."""

from typing import Any

import numpy as np

import cuseq
from cuseq._device import Array
from cuseq._ops import hmm
from cuseq.selftest._inputs import SHORT, Put, Results, batch, random

_LENGTHS = (3, 0, 100)  # the last one is cut into chunks, where that is forced


def viterbi(tags: int, put: Put) -> Results:
    return cuseq.viterbi(batch(put, SHORT, tags), put(random(tags, tags)))


def nbest(put: Put) -> Results:
    return cuseq.viterbi_nbest(batch(put, SHORT, 9), put(random(9, 9)), 3)


def crf_gradients(tags: int, put: Put) -> Results:
    emissions = batch(put, _LENGTHS, tags)
    return cuseq.crf_gradients(emissions, _gold(emissions), put(random(tags, tags)))


def offset_paths(tags: int, put: Put) -> Results:
    return cuseq.viterbi(*_with_offsets(tags, put))


def offset_nbest(put: Put) -> Results:
    return cuseq.viterbi_nbest(*_with_offsets(9, put), 3)


def offset_gradients(tags: int, put: Put) -> Results:
    emissions, transitions = _with_offsets(tags, put)
    return cuseq.crf_gradients(emissions, _gold(emissions), transitions)


def hmm_step(put: Put) -> Results:
    """The operations of one iteration, for which the estimators would need scikit-learn."""
    lod, states, features = cuseq.LoD.from_lengths(SHORT * 40), 3, 5  # these rows make two shares of the moments
    whole, means = random(40 * sum(SHORT), features, dtype="float64"), put(random(states, features, dtype="float64"))
    with_holes = np.where(whole > 1, np.nan, whole)
    diagonal, full = np.full((states, features), 0.5), np.tril(random(states, features, features, dtype="float64"))
    chances = put(np.random.default_rng(0).dirichlet(np.ones(states), 1 + states))
    results = []
    for rows, whitening, order in ((whole, diagonal, "C"), (with_holes, diagonal, "F"), (whole, full, "F")):
        x, has_nan = put(rows), rows is with_holes
        densities = put(np.zeros((len(rows), states))).copy(order)
        hmm.normal_densities(x, has_nan, hmm.Normals(means, put(whitening), means), densities)
        _, marginals, counts = hmm.expect(densities, lod, chances, {})
        results += [densities, counts, *hmm.normal_moments(x, has_nan, marginals, means, whitening is full)]
    return *results, hmm.count_symbols(marginals, hmm.Symbols(put(np.arange(len(x)) % 7), 7))


def _with_offsets(tags: int, put: Put) -> tuple[Any, Array]:
    """Emissions and transitions whose plain sums in float32 would lose the differences between paths."""
    emissions = cuseq.Ragged.from_lengths(put(random(sum(_LENGTHS), tags) + 1e5), _LENGTHS)
    return emissions, put(random(tags, tags) - 1e3)


def _gold(emissions: Any) -> Any:
    rows, tags = emissions.values.shape
    return cuseq.Ragged(np.random.default_rng(0).integers(0, tags, rows), emissions.lod)
