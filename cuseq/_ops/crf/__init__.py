"""Viterbi decoding and the sums of a linear-chain CRF, on flat (rows, tags) emissions and a `LoD`.

Nothing here checks its arguments or synchronises. Emissions have any float type that is no wider than the `Chain`'s,
and results have the `Chain`'s. `tags` is None, or (rows,) int32 or int64 on the emissions' device, known to be in range
(`rows.check_index`) and out of any other thread's reach. Any array but the `Chain`'s may be strided. `chain.py` says
what happens to large scores.

    scores, paths = viterbi(emissions, lod, chain)        # (sequences,) and int32 (rows,)
    scores, paths = nbest(emissions, lod, chain, n)       # (sequences, n) and int32 (rows, n)

    scores, messages = forward(emissions, lod, chain, tags, keep=True, with_partitions=False, as_logarithms=False)
    d_emissions, d_chain = backward(emissions, lod, chain, tags, scores, messages, weights, for_chain=True)

`forward` gives each sequence's log-likelihood, or with no tags its log-partition. `messages` is (rows, tags + 1), or
None unless `keep`: the sums of the paths into each tag of a row, in a form that only the same implementation reads.

With `keep` and no tags, the only meaning of a score is whether it is finite, -inf or NaN, because the log-partition
itself might overflow. Such a call has two options:

- `with_partitions` makes `scores` (2, sequences): those scores, then the log-partitions.
- `as_logarithms` makes `messages[:, :-1]` the logarithms of the sums, minus a shift for each row. `backward` cannot
  read that form.

`backward` gives the gradients of `sum(weights * scores)` and changes no argument. `weights` is (sequences,), or None
for ones. `d_chain` is (tags + 2, tags): the start row, the end row, then the transitions; it is None unless
`for_chain`. A sequence whose score is -inf or whose weight is 0 adds nothing. With no tags and no weights, the
gradients are the marginals and the expected counts.
"""

from cuseq._ops.crf import cpu, gpu, gpu_chunked, reference
from cuseq._ops.crf.chain import MODEST, MOST_TAGS, ORDINARY, Chain, Problem
from cuseq._ops.table import Operation, on_any_gpu, on_numpy

__all__ = ["MODEST", "MOST_TAGS", "ORDINARY", "Chain", "Problem", "backward", "forward", "nbest", "viterbi"]

viterbi = Operation(
    "viterbi",
    Problem.of,
    on_gpu=gpu.sweeps(gpu.viterbi, best_path=True),
    on_cpu=[cpu.VITERBI_IN_LANES, cpu.VITERBI, on_numpy(reference.viterbi)],
)
nbest = Operation(
    "viterbi_nbest",
    Problem.of,
    on_gpu=[on_any_gpu("viterbi_nbest", gpu.nbest)],
    on_cpu=[cpu.NBEST, on_numpy(reference.nbest)],
)
forward = Operation(
    "crf",
    Problem.of,
    on_gpu=[gpu_chunked.FORWARD, *gpu.sweeps(gpu.forward, best_path=False)],
    on_cpu=[cpu.FORWARD, on_numpy(reference.forward)],
)
backward = Operation(
    "crf backward",
    Problem.of,
    on_gpu=[gpu_chunked.BACKWARD, *gpu.sweeps(gpu.backward, best_path=False)],
    on_cpu=[cpu.BACKWARD, on_numpy(reference.backward)],
)
