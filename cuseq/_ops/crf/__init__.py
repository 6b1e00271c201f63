"""Viterbi decoding and the sums of a linear-chain CRF, on flat (rows, tags) emissions and a `LoD`.

Nothing here checks its arguments or waits. Emissions have any float type that is no wider than the `Chain`'s, and
results have the `Chain`'s. `tags` is None, or (rows,) int32 or int64 on the emissions' device, known to be in range
(`rows.check_index`). Any array may be strided.

    scores, paths = viterbi(emissions, lod, chain)        # (sequences,) and int32 (rows,)
    scores, paths = nbest(emissions, lod, chain, n)       # (sequences, n) and int32 (rows, n)

    scores, messages = forward(emissions, lod, chain, tags, keep=True)
    d_emissions, d_chain = backward(emissions, lod, chain, tags, scores, messages, weights, for_chain=True)

`forward` gives each sequence's log-likelihood, or with no tags its log-partition. `messages` is (rows, tags + 1), or
None unless `keep`: the log-sum of the paths into each tag of a row, before that row's emission, and in the last column
what was taken off the row before to keep the sums small.

`backward` gives the gradients of `sum(weights * scores)` and changes no argument. `weights` is (sequences,), or None
for ones. `d_chain` is (tags + 2, tags): the start row, the end row, then the transitions; it is None unless
`for_chain`. A sequence whose score is -inf or whose weight is 0 adds nothing. With no tags and no weights, the
gradients are the marginals and the expected counts.
"""

from cuseq._device import by_device
from cuseq._ops.crf import cpu_paths, cpu_sums, gpu
from cuseq._ops.crf.chain import Chain

__all__ = ["Chain", "backward", "forward", "nbest", "viterbi"]

viterbi = by_device(cpu_paths.viterbi, gpu.viterbi)
nbest = by_device(cpu_paths.nbest, gpu.nbest)
forward = by_device(cpu_sums.forward, gpu.forward)
backward = by_device(cpu_sums.backward, gpu.backward)
