"""`crf_spans`."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cuseq
from cuseq import LoD, Ragged
from cuseq._ops.table import forced
from tests.spans.reference import LETTERS, assert_same_spans, enumerated, listed, names_of, random_model

LENGTHS = [5, 0, 1, 4, 2, 5, 3]
BIO = names_of("BIO")


def run(device, model, names=BIO, **options):
    emissions, transitions, start, end = device.put(model)
    return listed(cuseq.crf_spans(emissions, transitions, names, start=start, end=end, **options), device)


def assert_exact(device, model, names, scheme, tolerance=1e-10):
    expected = [enumerated(sequence, *model[1:], names, scheme) for sequence in model[0].to_list()]
    assert any(expected)
    assert_same_spans(run(device, model, names, scheme=scheme), expected, tolerance)


@pytest.mark.parametrize("scheme", LETTERS)
def test_probabilities_equal_enumeration(device, scheme):
    names = names_of(scheme)
    assert_exact(device, random_model(len(names), LENGTHS), names, scheme)


@pytest.mark.parametrize("scheme", LETTERS)
def test_tags_may_share_a_name_and_have_no_label(host, scheme):
    names = [name.rstrip("-") for name in names_of(scheme, [""])] * 2
    assert_exact(host, random_model(len(names), [4, 3, 4, 1, 4]), names, scheme)


@pytest.mark.parametrize("low", [-1e4, -np.inf])
@pytest.mark.parametrize("scheme", ["BIO", "IOB1"])
def test_masks_lose_no_digits(device, scheme, low):
    """So much is masked that some sequences have no path, or only paths through the mask."""
    model = random_model(5, LENGTHS, np.float32)
    random = np.random.default_rng(2)
    for scores in (model[0].values, *model[1:]):
        scores[random.random(scores.shape) < 0.3] += low
    assert_exact(device, model, names_of(scheme), scheme, 1e-6)


def test_scores_thousands_apart_do_not_underflow(build, cpu):
    emissions, *chain = random_model(5, LENGTHS)
    # Each row's scores cancel the transitions into it, so that paths stay close although their steps do not.
    heights = np.array([0, 900, -2000, 3000, -800])
    assert_exact(cpu, (emissions - heights, chain[0] + heights, chain[1] + heights, chain[2]), BIO, "BIO")


def test_the_kernel_for_many_tags_agrees(gpu):
    with forced("crf_tiled"):
        assert_exact(gpu, random_model(5, [4, 0, 2]), BIO, "BIO")


def test_a_long_span_in_a_long_sequence(host):
    """Only three rows are in doubt: one inside the span, and the one on either side."""
    rows = 3000
    tags = np.repeat([0, 1, 2, 0], [rows, 1, rows, rows])
    emissions = np.where(np.eye(3, dtype=bool)[tags], 500, -1e4).astype(np.float32)
    emissions[[rows - 1, rows + 70, 2 * rows + 1]] = [[1, 0, -1e4], [-1e4, 0, 2], [3, 0, 1]]
    found = run(host, (Ragged.from_list([emissions]), np.zeros((3, 3), np.float32), None, None), BIO[:3])
    unbroken, not_continued = np.exp(2) / (np.exp(2) + 1), 1 - np.e / (np.exp(3) + 1 + np.e)
    assert_same_spans(found, [[(rows, 2 * rows + 1, "PER", unbroken * not_continued)]], 1e-6)


def test_a_probability_may_be_tiny(host):
    """Each row but the first goes on with the span, or starts another, at odds of e to 1."""
    emissions = Ragged.from_list([np.tile([-np.inf, 0, 1], (1001, 1))])
    found = run(host, (emissions, np.zeros((3, 3)), None, None), BIO[:3])
    assert_same_spans(found, [[(0, 1001, "PER", (np.e / (np.e + 1)) ** 1000)]], 1e-10)


def test_a_huge_score_that_a_row_shares_cancels(device):
    """Viterbi takes the lowest tag in such a tie. Of five well-formed paths, B B and B O hold each its first span."""
    model = Ragged.from_list([np.full((2, 3), -1e30)]), np.zeros((3, 3)), None, None
    assert_same_spans(run(device, model, ["B", "I", "O"]), [[(0, 1, "", 0.4), (1, 2, "", 0.4)]], 1e-10)


def test_every_form_gives_the_same_spans(device):
    emissions, *chain = random_model(5, [3, 0, 4])
    expected = run(device, (emissions, *chain))
    for given in (emissions.values, emissions.to_padded(np.nan), np.asfortranarray(emissions.values)):
        assert run(device, (given, *chain), lengths=[3, 0, 4]) == expected
    nested = Ragged(emissions.values, LoD([0, 1, 3], emissions.offsets))
    assert run(device, (nested, *chain)) == expected
    assert cuseq.crf_spans(nested, chain[0], BIO).lod.levels[0].tolist() == [0, 1, 3]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8, np.float64])
def test_probabilities_have_the_scores_dtype_and_inputs_are_left_alone(device, dtype):
    emissions, *chain = random_model(5, [3, 4], np.float32)
    emissions = (3 * emissions).astype(dtype)
    given = device.put((emissions, chain[0]))
    assert cuseq.crf_spans(*given, BIO)["probability"].dtype == (np.float64 if dtype is np.float64 else np.float32)
    assert_array_equal(device.get(given[0]).values, emissions.values)
    assert_array_equal(device.get(given[1]), chain[0])
    assert_exact(device, (emissions, *chain), BIO, "BIO", 1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("intruder", [np.nan, np.inf, -np.inf])
def test_a_sequence_with_no_path_has_no_spans_and_spoils_no_other(device, intruder):
    model = random_model(5, [3, 3, 3])
    clean = run(device, model)
    model[0].values[4] = intruder
    assert all(clean)
    assert run(device, model) == [clean[0], [], clean[2]]


@pytest.mark.parametrize("lengths", [[], [0, 0], [2]])
def test_a_batch_without_spans_has_typed_fields(device, lengths):
    emissions, transitions, *_ = device.put(random_model(1, lengths, np.float32))
    spans = cuseq.crf_spans(emissions, transitions, ["O"])
    assert listed(spans, device) == [[]] * len(lengths)
    dtypes = {"start": np.int64, "stop": np.int64, "label": object, "probability": np.float32}
    assert {name: spans[name].dtype for name in spans} == dtypes


def test_a_gpu_synchronises_once_and_any_stream_gives_the_same_bits(emulated):
    emissions, transitions, *_ = emulated.put(random_model(5, [3, 4]))
    record = emulated.emulator.start_record()
    spans = cuseq.crf_spans(emissions, transitions, BIO)
    assert record.waits == 1
    expected = listed(spans, emulated)
    with emulated.current(), emulated.xp.cuda.Stream(non_blocking=True):
        assert listed(cuseq.crf_spans(emissions, transitions, BIO), emulated) == expected


def test_graph_capture_is_refused(emulated):
    emissions, transitions, *_ = emulated.put(random_model(5, [3, 4]))
    with emulated.current(), emulated.xp.cuda.Stream() as stream, pytest.raises(RuntimeError, match="CUDA graph"):
        stream.begin_capture()
        cuseq.crf_spans(emissions, transitions, BIO)


def test_bad_names_are_reported():
    emissions, transitions, *_ = random_model(3, [2])
    with pytest.raises(ValueError, match="tag_names has 5 names, but there are 3 tags"):
        cuseq.crf_spans(emissions, transitions, BIO)
    with pytest.raises(ValueError, match="no well-formed path holds 'I-LOC'"):
        cuseq.crf_spans(emissions, transitions, ["O", "B-PER", "I-LOC"])


@pytest.mark.parametrize(
    ("names", "scheme"), [(["O", "I-PER", "I-LOC", "B-LOC"], "IOB1"), (["O", "I-PER", "E-PER", "E-LOC"], "IOE")]
)
def test_the_default_scheme_reaches_every_tag(device, names, scheme):
    model = random_model(4, LENGTHS)
    expected = [enumerated(sequence, *model[1:], names, scheme) for sequence in model[0].to_list()]
    assert_same_spans(run(device, model, names), expected, 1e-10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I-PER I-PER O I-LOC B-LOC", [(0, 2, "PER"), (3, 4, "LOC"), (4, 5, "LOC")]),
        ("I-P E-P O E-P", [(0, 2, "P"), (3, 4, "P")]),
        ("E-MAIL-B E-MAIL-I O", [(0, 2, "E-MAIL")]),
        ("B-VITAMIN-E I-VITAMIN-E O", [(0, 2, "VITAMIN-E")]),
        ("B-S I-S O", [(0, 2, "S")]),
        ("PER PER O LOC", [(0, 2, "PER"), (3, 4, "LOC")]),
        ("work-of-art loc loc o", [(0, 1, "work-of-art"), (1, 3, "loc")]),
        ("b-per i-per o", [(0, 2, "per")]),
        ("per_s per_b per_e", [(0, 1, "per"), (1, 3, "per")]),
        ("O O", []),
    ],
)
def test_every_function_reads_the_same_entities(text, expected):
    names = sorted(set(text.split()))
    tags = [names.index(name) for name in text.split()]
    emissions, free = Ragged.from_list([30 * np.eye(len(names))[tags]]), np.zeros((len(names), len(names)))
    _, paths = cuseq.viterbi(emissions, **cuseq.allowed_transitions(names)._asdict())
    assert paths.tolist() == [tags]
    assert listed(cuseq.tag_spans(paths, names)) == [expected]
    assert_same_spans(listed(cuseq.crf_spans(emissions, free, names)), [[(*span, 1) for span in expected]], 1e-10)
