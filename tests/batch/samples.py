"""Batches whose every field spells out the row's number, so that a row out of place shows."""

import numpy as np
import scipy.sparse
from numpy.testing import assert_array_equal

from cuseq import Batch, LoD
from tests.layout.strategies import lengths_of, nested


def fields_of(numbers):
    numbers = np.array(numbers, np.int64)
    return {
        "ids": numbers.astype(np.int32),
        "value": (numbers[:, None] * np.arange(1, 7)).astype(np.float32)[:, ::2],
        "in": scipy.sparse.csr_matrix((numbers[:, None] >> np.arange(8) & 1) * (numbers[:, None] + 0.5)),
        "strs": np.array([f"row {n}" for n in numbers], object),
    }


def sample(device, levels=None, rows=None, first=0, **options):
    rows = sum(levels[-1]) if rows is None else rows
    batch = Batch(fields_of(range(first, first + rows)), levels and LoD.from_lengths(*levels), **options)
    return batch.to_device(device.name)


def values(batch, name):
    return batch[name] if batch.lod is None else batch[name].values


def contents(device, batch):
    """The row numbers, nested as the offsets say, once every field is seen to agree on them."""
    assert batch.device == device.name
    numbers = device.get(values(batch, "ids")).tolist()
    expected, matrix = fields_of(numbers), values(batch, "in")
    assert_array_equal(device.get(values(batch, "value")), expected["value"], strict=True)
    assert values(batch, "strs").tolist() == expected["strs"].tolist()
    parts = device.get((matrix.data, matrix.indices, matrix.indptr))
    assert_array_equal(scipy.sparse.csr_matrix(parts, matrix.shape).toarray(), expected["in"].toarray(), strict=True)
    return numbers if batch.lod is None else nested(numbers, lengths_of(batch.lod))
