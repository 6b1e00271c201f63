import base64
import copy
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

from cuseq import Batch, LoD, Ragged
from tests.batch.samples import contents, fields_of, sample
from tests.layout.strategies import as_lists, row_numbers

LEVELS = [[2, 0, 1], [4, 5, 3]]


def things():
    """What pickle_of_0_1.txt holds, in base64. Never write that file again: add one for a later format."""
    lod = LoD.from_lengths(*LEVELS)
    batch = Batch(fields_of(range(12)), lod, data_id=3, frame_shape=(1, 3))
    return [lod, lod.plan(), Ragged(np.arange(12), lod), batch, batch["in"]]


def check(numpy, lod, plan, x, batch, sparse):
    assert lod == LoD([0, 2, 2, 3], [0, 4, 9, 12]) == sparse.lod
    assert plan.row_index.tolist() == [4, 0, 9, 5, 1, 10, 6, 2, 11, 7, 3, 8]
    assert not lod.offsets.flags.writeable
    assert not plan.order.flags.writeable
    assert as_lists(x) == contents(numpy, batch) == row_numbers(LEVELS)
    assert (batch.data_id, batch.frame_shape) == (3, (1, 3))
    assert sparse.values.toarray().tolist() == fields_of(range(12))["in"].toarray().tolist()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_round_trip(numpy, protocol):
    check(numpy, *pickle.loads(pickle.dumps(things(), protocol)))


def test_a_pickle_of_the_first_release_opens(numpy):
    check(numpy, *pickle.loads(base64.b64decode((Path(__file__).parent / "pickle_of_0_1.txt").read_text())))


def test_pickles_name_only_public_classes():
    names = {
        argument for opcode, argument, _ in pickletools.genops(pickle.dumps(things(), 2)) if opcode.name == "GLOBAL"
    }
    assert {name for name in names if "cuseq" in name} == {"cuseq LoD", "cuseq Plan", "cuseq Ragged", "cuseq Batch"}


def test_a_view_pickles_without_its_parent_or_its_plan():
    batch = Batch({"ids": np.arange(100_000)}, [0, 2, 100_000])[:1]
    size = len(pickle.dumps(batch))
    batch.lod.plan()
    assert len(pickle.dumps(batch)) == size < 1000


def test_gpu_arrays_open_on_the_current_gpu(gpu):
    batch = sample(gpu, LEVELS).select("ids", "strs")
    x = batch["ids"]
    x.position_ids()  # the offsets' upload must stay behind
    with gpu.xp.cuda.Device(int(gpu.name[5:])):
        batch, x = pickle.loads(pickle.dumps((batch, x)))
    assert as_lists(gpu.get(x)) == as_lists(gpu.get(batch["ids"])) == row_numbers(LEVELS)


def test_a_deep_copy_shares_nothing(numpy):
    batch = sample(numpy, LEVELS)
    copy.deepcopy(batch)["ids"].values[:] = 0
    assert contents(numpy, batch) == row_numbers(LEVELS)
