"""Freezes a release: `python -m tests.releases.record COMMIT`, in a checkout of that commit.

It writes pickles and Arrow tables, with what they answered, to a folder named after the commit.
"""

import base64
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
import torchcrf
from torch.nn.utils import parametrizations, prune

import cuseq.paddle
import cuseq.torch

LENGTHS = [3, 0, 2]


def numbers(*shape):
    return np.sin(np.arange(np.prod(shape)) + len(shape)).reshape(shape).astype(np.float32)


def stored_things():
    torch.manual_seed(0)
    return _models() | _modules() | _data()


def _models():
    def direction(inputs, gates=3):
        return numbers(2 * gates, inputs), numbers(2 * gates, 2), None, numbers(2 * gates)

    sampler = cuseq.TokenBatchSampler(np.arange(40) % 7, 12, rank=1, world_size=2, seed=5)
    sampler.set_epoch(3, step=1)
    return {
        "GRU": cuseq.GRU([[direction(3)] * 2, [direction(4)] * 2]),
        "GRU with options": cuseq.GRU([[direction(3)]], reset_after=False, activation="relu", reverse=True, tf32=True),
        "LSTM": cuseq.LSTM([[direction(3, 4)] * 2, [direction(4, 4)] * 2]),
        "LSTM with options": cuseq.LSTM([[direction(3, 4)]], peepholes=[[numbers(3, 2)]], reverse=True, tf32=True),
        "sampler": sampler,
        "padded sampler": cuseq.TokenBatchSampler(np.arange(40) % 7, 12, padded=True),
        "paddle.ViterbiDecoder": cuseq.paddle.ViterbiDecoder(numbers(3, 3), include_bos_eos_tag=False),
    }


def _modules():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        normed = torch.nn.utils.weight_norm(cuseq.torch.LSTM(3, 2), "weight_hh_l0")
    return {
        "torch.GRU": cuseq.torch.GRU(3, 2, 2, batch_first=True, dropout=0.5, bidirectional=True).eval(),
        "torch.GRU without biases": cuseq.torch.GRU(3, 2, bias=False),
        "torch.CRF": cuseq.torch.CRF(3),
        "torch.CRF with constraints": cuseq.torch.CRF(3, True, constraints=cuseq.allowed_transitions(list("OBI"))),
        "torch.LSTM": cuseq.torch.LSTM(3, 2, 2, batch_first=True, dropout=0.5, bidirectional=True).eval(),
        "torch.LSTM with a projection": cuseq.torch.LSTM(3, 4, bias=False, proj_size=2),
        "torch.LSTM with weight norm": normed,
        "torch.GRU, pruned": prune.l1_unstructured(cuseq.torch.GRU(3, 2), "weight_ih_l0", 0.5),
        "torch.GRU, parametrised": parametrizations.weight_norm(cuseq.torch.GRU(3, 2), "weight_hh_l0"),
        "converted GRU": cuseq.torch.convert(torch.nn.GRU(3, 2, bidirectional=True)),
        "converted LSTM": cuseq.torch.convert(torch.nn.LSTM(3, 2, 2)),
        "converted CRF": cuseq.torch.convert(torchcrf.CRF(3, batch_first=True)),
        "torch.CTCLoss": cuseq.torch.CTCLoss(blank=2, reduction="none", zero_infinity=True),
    }


def _data():
    lod = cuseq.LoD.from_lengths([2, 0, 1], LENGTHS)
    days = np.datetime64("2020-02-28", "ns") + np.arange(5) * np.timedelta64(1, "D")
    fields = {"ids": np.arange(5, dtype=np.int32), "value": numbers(5, 3), "word": list("abcdé"), "time": days}
    sparse = cuseq.Batch({"in": scipy.sparse.csr_matrix(numbers(5, 3).round())}, lod)
    return {
        "LoD": lod,
        "Plan": lod.plan(),
        "Ragged": cuseq.Ragged(numbers(5, 3), lod),
        "Ragged of dates": cuseq.Ragged.from_lengths(days, LENGTHS),
        "Batch": cuseq.Batch(fields, lod, data_id=3, frame_shape=(1, 3)),
        "Batch of rows": cuseq.Batch(fields),
        "sparse Batch": sparse,
        "sparse field": sparse["in"],
        "AllowedTransitions": cuseq.allowed_transitions(list("OBI")),
        "LSTMGradients": cuseq.lstm_gradients(
            numbers(5, 3), numbers(8, 3), numbers(8, 2), d_states=numbers(5, 2), lengths=LENGTHS
        ),
    }


def answers(thing):
    """What a user would ask of it, as a list of arrays."""
    if isinstance(thing, cuseq.GRU | cuseq.LSTM):
        states, last = thing(numbers(5, 3), lengths=LENGTHS)
        return [states, np.array(last)]
    if isinstance(thing, cuseq.TokenBatchSampler):
        resumed = [np.array(batch) for batch in thing]
        thing.set_epoch(4)
        return [*resumed, *map(np.array, thing), np.array(len(thing))]
    if isinstance(thing, cuseq.paddle.ViterbiDecoder):
        return list(thing(numbers(2, 4, 3), np.array([4, 2])))
    return _module_answers(thing) if isinstance(thing, torch.nn.Module) else _contents(thing)


def _module_answers(module):
    x = torch.from_numpy(numbers(2, 4, 3))
    if isinstance(module, torch.nn.CTCLoss):
        return [module(x.log_softmax(2), torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]), [2] * 4, [2, 2, 1, 1]).numpy()]
    if isinstance(module, cuseq.torch.CRF):
        results = [module(x, torch.ones(2, 4, dtype=int), reduction="none"), module.decode(x, as_tensor=True)]
    else:
        output, last = module(x)
        results = [output, *last] if isinstance(last, tuple) else [output, last]
    gradients = torch.autograd.grad(results[0].sum(), list(module.parameters()))
    return [tensor.detach().numpy() for tensor in (*results, *gradients)]


def _contents(thing):
    if thing is None:
        return []
    if isinstance(thing, cuseq.Batch):
        labels = np.array([*thing.keys(), str(thing.data_id), str(thing.frame_shape)])
        return [labels, *(array for name in thing for array in _contents(thing[name]))]
    if isinstance(thing, cuseq.LoD):
        return list(thing.levels)
    if isinstance(thing, cuseq.Plan):
        return [thing.step_offsets, thing.row_index, thing.order]
    if isinstance(thing, tuple):
        return [array for part in thing for array in _contents(part)]
    if hasattr(thing, "lod"):
        return _contents(thing.lod) + _contents(thing.values)
    return [thing.toarray() if scipy.sparse.issparse(thing) else thing]


def _arrow_file(thing):
    """The result of `to_arrow`, saved as a table."""
    table = pa.table({"x": thing.to_arrow()}) if isinstance(thing, cuseq.Ragged) else thing.to_arrow()
    file = pa.BufferOutputStream()
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    return file.getvalue().to_pybytes()


def _entry(name, thing):
    is_module = isinstance(thing, torch.nn.Module)
    is_picklable = not (is_module and torch.nn.utils.parametrize.is_parametrized(thing))  # PyTorch's rule
    return {
        "pickle": pickle.dumps(thing) if is_picklable else None,
        "state": pickle.dumps(thing.state_dict()) if is_module and thing.state_dict() else None,
        "arrow": _arrow_file(thing) if name.startswith(("Ragged", "Batch")) else None,
        "answers": answers(thing),
    }


def record(folder):
    folder.mkdir(exist_ok=True)
    entries = {name: _entry(name, thing) for name, thing in stored_things().items()}
    (folder / "models.txt").write_bytes(base64.encodebytes(pickle.dumps(entries)))


if __name__ == "__main__":
    record(Path(__file__).parent / sys.argv[1])
