"""What every release stored still opens. Never edit or record a release's folder again."""

import base64
import pickle
import re
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq.demo.__main__ import main
from tests.releases import record

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/models.txt"))
STORED = {
    (folder.name, name): entry
    for folder in RELEASES
    for name, entry in pickle.loads(base64.decodebytes((folder / "models.txt").read_bytes())).items()
}


def test_the_demo_keeps_its_flags(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    assert {"--device", "--encoding", "--model", "FILE"} <= set(re.findall(r"[\w-]+", capsys.readouterr().out))


def assert_answers(thing, entry):
    for found, released in zip(record.answers(thing), entry["answers"], strict=True):
        if released.dtype.kind == "f":
            assert_allclose(found, released, rtol=1e-5, atol=1e-6, strict=True)
        else:
            assert_array_equal(found, released, strict=True)


def stored_as(form):
    return pytest.mark.parametrize("key", [key for key, entry in STORED.items() if entry.get(form)], ids=" ".join)


@stored_as("pickle")
def test_a_stored_object_answers_as_it_did_and_can_be_stored_again(key):
    stored = STORED[key]["pickle"]
    assert_answers(pickle.loads(stored), STORED[key])
    assert_answers(pickle.loads(pickle.dumps(pickle.loads(stored))), STORED[key])


@pytest.mark.parametrize("key", [key for key in STORED if "CRF" in key[1]], ids=" ".join)
def test_a_stored_crf_still_takes_any_mask(key):
    crf = pickle.loads(STORED[key]["pickle"])
    for opened in (crf, pickle.loads(pickle.dumps(crf))):
        assert opened.strict_mask is False
        assert opened.decode(torch.zeros(2, 2, 3), torch.zeros(2, 2, dtype=torch.bool)) == [[], []]


def test_a_ctc_loss_that_was_stored_with_the_former_name_of_the_mean_takes_the_mean():
    opened = pickle.loads(pickle.dumps(cuseq.torch.CTCLoss(reduction="elementwise_mean")))
    call = torch.randn(6, 2, 4).log_softmax(2), torch.tensor([[1, 2], [3, 0]]), [6, 4], [2, 1]
    torch.testing.assert_close(opened(*call), torch.nn.CTCLoss()(*call))


@stored_as("state")
def test_a_stored_state_dict_loads(key):
    module = record.stored_things()[key[1]]
    module.reset_parameters()
    module.load_state_dict(pickle.loads(STORED[key]["state"]))
    assert_answers(module, STORED[key])


@stored_as("arrow")
def test_a_stored_arrow_table_opens(key):
    table = pa.ipc.open_file(STORED[key]["arrow"]).read_all()
    is_ragged = key[1].startswith("Ragged")
    assert_answers(cuseq.Ragged.from_arrow(table["x"]) if is_ragged else cuseq.Batch.from_arrow(table), STORED[key])
