"""The demo's trained tagger, from strings to tags on the host, beside the same shapes in PyTorch with pytorch-crf.

`nn.GRU` cannot reset before its product, as this model does. So the baseline runs the same weights with the reset after
it, and each side is checked against a plain float64 loop of its own formula.
"""

import gzip
import itertools

import numpy as np
import torch
from torch.nn.utils import rnn

from benchmarks.harness import Bench, Contender, Goal
from benchmarks.padding import Layout
from benchmarks.viterbi import make_crf
from checkup.bundle import SHARED
from cuseq.demo.__main__ import SAMPLE
from cuseq.demo._model import GRUS, Model, read_model
from cuseq.demo._tagger import Tagger, gru_weights

GOALS = [
    Goal("The whole tagger", "Tagger", ("PyTorch with pytorch-crf",), 50, worst=1),
    Goal("The whole tagger", "Tagger", ("PyTorch with pytorch-crf",), 3, device="cpu", worst=3),
]
# Universal Dependencies' Chinese GSDSimp (CC BY-SA 4.0), which is timed too where it is at hand.
TREEBANK = SHARED / "data/ud_chinese_gsdsimp/zh_gsdsimp-ud-dev.conllu.gz"


def run(bench: Bench) -> None:
    model = read_model()
    tagger = Tagger(model, bench.device)
    characters = itertools.cycle("".join(SAMPLE.split()))
    corpora = {
        workload: ["".join(itertools.islice(characters, length)) for length in lengths]
        for workload, lengths in bench.workloads().items()
    }
    if TREEBANK.exists() and not bench.quick:
        corpora["UD Chinese"] = treebank_sentences()
    for workload, texts in corpora.items():
        _compare(bench, model, tagger, workload, texts)


def treebank_sentences() -> list[str]:
    lines = gzip.decompress(TREEBANK.read_bytes()).decode().split("\n")
    return [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]


@torch.no_grad()
def _compare(bench: Bench, model: Model, tagger: Tagger, workload: str, texts: list[str]) -> None:
    ids, weights = tagger.ids(texts), model.parameters
    layout, flat_ids = Layout(ids.lengths, bench.device), bench.tensor(ids.values)
    embedding, output_weight, output_bias = (
        bench.tensor(weights[name]) for name in ("word_emb", f"fc_{GRUS}.w_0", f"fc_{GRUS}.b_0")
    )
    layers = [[list(map(bench.tensor, direction)) for direction in layer] for layer in gru_weights(model)]
    crf_weights = weights["crfw"][0], weights["crfw"][1], weights["crfw"][2:]
    crf, exact_crf = make_crf(bench, *crf_weights), make_crf(bench, *crf_weights).double()

    def exact_tags(reset_after: bool) -> np.ndarray:
        states = layout.pack(embedding[flat_ids.long()].double())
        for layer in layers:
            both = [_plain_gru(states, direction, bool(k), reset_after) for k, direction in enumerate(layer)]
            states = states._replace(data=torch.cat(both, 1))
        emissions = layout.pad(layout.unpack(states) @ output_weight.double() + output_bias)
        return np.concatenate(exact_crf.decode(emissions, layout.mask))

    def baseline() -> Contender:
        gru = torch.nn.GRU(embedding.shape[1], len(output_weight) // 2, 2, bidirectional=True).to(bench.device)
        for parameter, weight in zip(gru.parameters(), itertools.chain(*layers[0], *layers[1]), strict=True):
            parameter.copy_(weight)
        packed_ids = layout.pack(flat_ids)

        def tag() -> list[list[int]]:
            states, _ = gru(packed_ids._replace(data=embedding.index_select(0, packed_ids.data)))
            emissions = states._replace(data=torch.addmm(output_bias, states.data, output_weight))
            return crf.decode(rnn.pad_packed_sequence(emissions)[0], layout.mask)

        return Contender(tag, np.concatenate, expected=exact_tags(reset_after=True))

    bench.compare(
        "Tagger",
        {"workload": workload, "rows": f"{len(flat_ids):,}"},
        ours=Contender(lambda: tagger(texts)),
        baselines={"PyTorch with pytorch-crf": baseline},
        expected=exact_tags(reset_after=False),
        distance=lambda tags, expected: float(np.mean(tags != expected)),
        tolerance=1e-3,  # float32 may settle a near-tie the other way
    )


def _plain_gru(x: rnn.PackedSequence, weights: list[torch.Tensor], reverse: bool, reset_after: bool) -> torch.Tensor:
    w_ih, w_hh, b_ih, b_hh = (weight.double() for weight in weights)
    (u_r, u_z, u_n), (c_r, c_z, c_n) = w_hh.T.chunk(3, 1), b_hh.chunk(3)
    steps = (x.data @ w_ih.T + b_ih).split(x.batch_sizes.tolist())
    latest, states = x.data.new_zeros(len(steps[0]), len(u_r)), []
    for step in steps[::-1] if reverse else steps:
        h, (x_r, x_z, x_n) = latest[: len(step)], step.chunk(3, 1)
        r, z = (x_r + h @ u_r + c_r).sigmoid(), (x_z + h @ u_z + c_z).sigmoid()
        n = (x_n + (r * (h @ u_n + c_n) if reset_after else (r * h) @ u_n + c_n)).tanh()
        states.append(z * h + (1 - z) * n)
        h.copy_(states[-1])
    return torch.cat(states[::-1] if reverse else states)
