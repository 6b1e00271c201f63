"""The tensors of `causal_lm_inputs`. `tests/batching/test_training_step.py` gives them to models."""

import numpy as np
import pytest
import torch

import cuseq
from cuseq import Ragged
from cuseq.torch import causal_lm_inputs

X = Ragged.from_list([[1, 2], [], [3], [4, 5, 6]])
PACKS = Ragged.from_list([[0, 1, 2], [3], []])


@pytest.mark.parametrize(("dtype", "fill"), [(np.int64, -1), (np.uint16, 9)])
def test_the_tensors_are_new_and_on_the_device_of_the_rows(where, dtype, fill):
    rows = cuseq.fill_packs(X.astype(dtype).to_device(str(where)), PACKS, 4, fill=fill)
    before = [part.tolist() for part in rows[:4]]
    expected = {
        "input_ids": [[1, 2, 3, 0], [4, 5, 6, 0], [0] * 4],
        "position_ids": [[0, 1, 0, 0], [0, 1, 2, 0], [0, 1, 2, 3]],
        "labels": [[-100, 2, -100, -100], [-100, 5, 6, -100], [-100] * 4],
    }
    inputs = causal_lm_inputs(rows)
    assert inputs["use_cache"] is False and "attention_mask" not in inputs
    for name, values in expected.items():
        assert (inputs[name].tolist(), inputs[name].dtype, inputs[name].device) == (values, torch.int64, where)
        inputs[name].fill_(7)
    assert [part.tolist() for part in rows[:4]] == before


def test_no_packs():
    assert causal_lm_inputs(cuseq.fill_packs(X, PACKS[:0], 4))["labels"].shape == (0, 4)


def test_anything_but_packed_token_ids_is_refused():
    with pytest.raises(TypeError, match=r"result of cuseq\.fill_packs, not Ragged"):
        causal_lm_inputs(PACKS)
    for x in (X / 2, X.with_values(np.ones((6, 2), int))):
        with pytest.raises(TypeError, match="must be integer token ids"):
            causal_lm_inputs(cuseq.fill_packs(x, PACKS, 4))
