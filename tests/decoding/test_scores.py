"""The forms and devices in which scores come, and the kernels that prune them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuseq import CTCDecoder, LoD, Ragged
from cuseq._ops.pruning import prune
from tests.decoding import oracle
from tests.emulator import nvrtc
from tests.emulator.faults import assert_noticed

LABELS, LENGTHS = ["", " ", *"abcd"], [21, 0, 8, 1]
SCORES = oracle.babble(0, LENGTHS, len(LABELS))


def check_pruning(device, labels=70, floor=-4.0, dtype=np.float32):
    scores = (3 * np.random.default_rng(labels).normal(size=(19, labels))).astype(dtype)
    scores[3] = 2
    scores[4, :-1] = -np.inf
    found = prune(device.put(scores), LoD.from_lengths([19]), floor)
    for row, log_probs in enumerate(oracle.log_softmax(scores)):
        expected = np.flatnonzero((log_probs >= floor) & (log_probs > -np.inf)).tolist() or [log_probs.argmax()]
        own = slice(*found.offsets[row : row + 2])
        assert found.labels[own].tolist() == expected
        tolerance = 1e-13 if dtype == np.float64 else 3e-6
        assert_allclose(found.gaps[own] - found.log_sums[row], log_probs[expected], rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_survivors_at_the_edges_of_vectors_and_warps(device, dtype):
    for labels, floor in ((1, -5.0), (5, -np.inf), (16, -2.0), (31, -0.1), (32, -4.0), (33, -np.inf), (200, -5.0)):
        check_pruning(device, labels, floor, dtype)


def test_every_build_prunes(build, cpu):
    for labels in (3, 8, 17, 100):
        check_pruning(cpu, labels)


@pytest.mark.parametrize("architecture", [nvrtc.OLDEST, nvrtc.NEWEST])
def test_the_kernels_compile(emulated, architecture):
    check_pruning(emulated)
    assert nvrtc.check_launches(emulated.emulator, architecture)


@pytest.mark.parametrize(("old", "new"), [("label < labels ?", "label <= labels ?"), ("count ? 0 : -survivors", "~0u")])
def test_a_planted_fault_is_noticed(emulated, old, new):
    assert_noticed(emulated.emulator, lambda: check_pruning(emulated), old, new)


def test_only_the_survivors_leave_the_gpu_and_only_once(emulated):
    decoder = CTCDecoder(["", *map(str, range(999))])
    scores = emulated.put(oracle.babble(0, [8] * 4, 1000) * 3)
    decoder.decode(scores)
    record = emulated.emulator.start_record()
    decoder.decode(scores)
    assert record.waits == 2  # for their number, and for them
    assert record.downloaded_bytes < scores.values.nbytes / 20


def test_every_form_gives_the_same_results(device):
    decoder = CTCDecoder(LABELS)
    totals, texts = decoder.decode_nbest(SCORES, 2)
    words = decoder.words(SCORES)
    padded = SCORES.to_padded(np.nan)
    by_step = device.put(padded.swapaxes(0, 1).copy()).swapaxes(0, 1)
    strided = device.put(SCORES.values.repeat(2, axis=1))[:, ::2]
    shifted = device.put(SCORES - np.float32(8))
    for scores in (shifted, device.put(SCORES.values), device.put(padded), by_step, strided):
        lengths = None if isinstance(scores, Ragged) else LENGTHS
        found_totals, found_texts = decoder.decode_nbest(scores, 2, lengths=lengths)
        assert found_texts == texts and found_totals.dtype == np.float32
        assert_allclose(device.get(found_totals), totals, rtol=1e-5, atol=1e-5)
    found = decoder.words(by_step, lengths=LENGTHS)
    assert found["label"].tolist() == words["label"].tolist()
    for field in ("start", "stop", "probability"):
        assert_allclose(device.get(found[field]).values, words[field].values, rtol=1e-5, strict=True)
    stream = decoder.stream()
    stream.feed(device.put(SCORES[0]))
    assert [stream.finish()] == decoder.decode(device.put(SCORES[0][None])) == texts[0][:1]


def test_levels_are_kept_for_words(host):
    nested = Ragged(SCORES.values, LoD([0, 3, 4], SCORES.offsets))
    decoder = CTCDecoder(LABELS)
    flat = decoder.words(SCORES)["label"].tolist()
    assert decoder.words(nested)["label"].tolist() == [flat[:3], flat[3:]]
    assert decoder.decode_nbest(nested, 1)[1] == decoder.decode_nbest(SCORES, 1)[1]


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_empty_batches(device, lengths):
    decoder, scores = CTCDecoder(LABELS), device.put(Ragged.from_lengths(np.zeros((0, 6), np.float32), lengths))
    totals, texts = decoder.decode_nbest(scores, 2)
    assert decoder.decode(scores) == [""] * len(lengths) and texts == [[""]] * len(lengths)
    assert_array_equal(device.get(totals), np.tile(np.float32([0, -np.inf]), (len(lengths), 1)), strict=True)
    assert decoder.words(scores)["label"].tolist() == [[]] * len(lengths)
    assert decoder.decode(device.put(np.zeros((len(lengths), 5, 6))), lengths=lengths) == [""] * len(lengths)
    assert decoder.decode(Ragged.from_list([[]] * len(lengths))) == [""] * len(lengths)


@pytest.mark.parametrize("row", [[0, 0, 0, 0, 0, np.nan], [np.nan] * 6, [0, np.inf, 0, 0, 0, 0], [-np.inf] * 6])
def test_an_undefined_row_is_named(device, row):
    scores = SCORES.copy()
    scores[2][5] = row
    with pytest.raises(ValueError, match=r"scores has NaN .* in row 5 of sequence 2"):
        CTCDecoder(LABELS).decode(device.put(scores))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_plain_probabilities_are_refused(device, dtype):
    decoder, scores = CTCDecoder(LABELS), SCORES.astype(dtype)
    probabilities = np.exp(oracle.log_softmax(SCORES[2])).astype(dtype)
    scores[2][0] = probabilities[0]  # as logits may look by chance
    assert len(decoder.decode(device.put(scores))) == 4
    scores[2] = probabilities
    with pytest.raises(ValueError, match="sequence 2 are plain probabilities; take their log"):
        decoder.decode(device.put(scores))


def test_bad_shapes_are_named():
    decoder = CTCDecoder(LABELS)
    with pytest.raises(TypeError, match=r"needs lengths=; for one sequence, pass scores\[None\]"):
        decoder.decode(SCORES.values)
    with pytest.raises(ValueError, match="scores has 30 rows"):
        decoder.decode(SCORES.values, lengths=[5])
    with pytest.raises(TypeError, match="scores must hold integers, float16"):
        decoder.decode(SCORES.astype(complex))
    with pytest.raises(ValueError, match="n must be at least 1"):
        decoder.decode_nbest(SCORES, 0)


def test_tensors_may_require_gradients_or_be_jagged(cpu):
    torch = pytest.importorskip("torch")
    decoder, tensor = CTCDecoder(LABELS), torch.tensor(SCORES.values, requires_grad=True)
    jagged = torch.nested.nested_tensor_from_jagged(tensor, torch.tensor(SCORES.offsets))
    assert decoder.decode(tensor, lengths=torch.tensor(LENGTHS)) == decoder.decode(jagged) == decoder.decode(SCORES)


def test_cuda_tensors_are_pruned_where_they_are(torch_gpu, caplog):
    torch = pytest.importorskip("torch")
    expected = CTCDecoder(LABELS).decode(SCORES)
    tensor = torch.tensor(SCORES.to_padded(), device="cpu" if torch_gpu.emulator else "cuda", requires_grad=True)
    caplog.set_level("DEBUG", "cuseq")
    assert CTCDecoder(LABELS).decode(tensor, lengths=LENGTHS) == expected
    assert "pruning" in [record.kernel for record in caplog.records]
