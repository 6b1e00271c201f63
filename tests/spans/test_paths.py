"""`ctc_spans` and `tag_spans`."""

import itertools

import numpy as np
import pytest

import cuseq
from cuseq import LoD, Ragged
from tests.spans.reference import LETTERS, listed, names_of, span_lists, written

BIO = ["O", "B-PER", "I-PER"]
FUNCTIONS = {"ctc": cuseq.ctc_spans, "tags": lambda paths, **options: cuseq.tag_spans(paths, BIO, **options)}
both = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def runs(path, blank):
    found, start = [], 0
    for label, run in itertools.groupby(path):
        stop = start + len(list(run))
        found += [(start, stop, label)] * (label != blank)
        start = stop
    return found


@pytest.mark.parametrize(("blank", "dtype"), [(0, np.int32), (2, np.uint8), (300, np.int8)])
def test_ctc_spans_are_the_runs_that_are_not_blank(device, blank, dtype):
    paths = [list(path) for length in range(5) for path in itertools.product(range(3), repeat=length)]
    spans = cuseq.ctc_spans(device.put(Ragged.from_list(paths).astype(dtype)), blank=blank)
    assert listed(spans, device) == [runs(path, blank) for path in paths]
    assert {name: spans[name].dtype for name in spans} == {"start": np.int64, "stop": np.int64, "label": dtype}


@pytest.mark.parametrize("labels", [("PER", "LOC"), ("",)])
@pytest.mark.parametrize("scheme", LETTERS)
def test_written_spans_are_read_back(scheme, labels):
    names = [name.rstrip("-") for name in names_of(scheme, labels)]
    expected = [list(spans) for spans in span_lists(4, labels) if written(spans, 4, scheme)]
    paths = Ragged.from_list([[names.index(name) for name in written(spans, 4, scheme)] for spans in expected])
    assert listed(cuseq.tag_spans(paths, names, scheme=scheme)) == expected


@pytest.mark.parametrize("suffix", [False, True])
@pytest.mark.parametrize("scheme", LETTERS)
def test_any_tags_are_read_as_seqeval_reads_them(scheme, suffix):
    get_entities = pytest.importorskip("seqeval.metrics.sequence_labeling").get_entities
    names = names_of(scheme)
    as_bioes = [name[0].translate(str.maketrans("MLU", "IES")) + name[1:] for name in names]  # all that it knows
    paths = list(map(list, itertools.product(range(len(names)), repeat=3)))
    ours = ["_".join(name.split("-")[::-1]) for name in names] if suffix else names
    expected = [get_entities([as_bioes[tag] for tag in path]) for path in paths]
    found = listed(cuseq.tag_spans(Ragged.from_list(paths), ours, scheme=scheme))
    assert found == [[(first, last + 1, label) for label, first, last in spans] for spans in expected]


@pytest.mark.filterwarnings("error")
def test_an_i_that_continues_nothing_starts_a_span(device):
    names = {0: "O", 1: "B-PER", 2: "I-PER", 3: "I-LOC"}
    spans = cuseq.tag_spans(device.put(Ragged.from_list([[2, 2, 3, 0, 1], [2]])), names)
    assert listed(spans, device) == [[(0, 2, "PER"), (2, 3, "LOC"), (4, 5, "PER")], [(0, 1, "PER")]]
    assert spans.device == device.name


@both
def test_every_form_gives_the_same_spans(device, function):
    paths = Ragged.from_list([[1, 2, 2, 0], [], [2, 1]])
    expected = listed(function(paths))
    for given in (paths.values, paths.to_padded(-100), paths.values.repeat(2)):
        on_device = device.put(given)[:: 2 if given.shape == (12,) else 1]
        assert listed(function(on_device, lengths=[4, 0, 2]), device) == expected
    nested = function(device.put(Ragged(paths.values, LoD([0, 2, 2, 3], paths.offsets))))
    assert listed(nested, device) == expected
    assert nested.lod.levels[0].tolist() == [0, 2, 2, 3]


@both
def test_rows_of_no_path_are_in_no_span(function):
    found = listed(function(Ragged.from_list([[-1, -1], [2, -1, 1]])))
    assert [[span[:2] for span in spans] for spans in found] == [[], [(0, 1), (2, 3)]]


def test_an_entity_continues_across_masked_rows():
    paths = Ragged.from_list([[-1, 1, -1, -1, 2, -1, 0, 1, -1], [-1, 2], [], [-1]])
    assert listed(cuseq.tag_spans(paths, BIO)) == [[(1, 5, "PER"), (7, 8, "PER")], [(1, 2, "PER")], [], []]


@both
@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_an_empty_batch_has_typed_fields(device, function, lengths):
    usual = function(Ragged.from_list([[1]]))
    for spans in (function(device.put(np.zeros(0, np.int64)), lengths=lengths), function([], lengths=lengths)):
        assert spans.lod.lengths.tolist() == lengths
        assert [spans[name].dtype for name in spans] == [usual[name].dtype for name in usual]


@both
def test_paths_on_a_gpu_cost_one_synchronisation(emulated, function):
    paths = emulated.put(np.array([[1, 2, 0], [1, 9, 9]]))
    record = emulated.emulator.start_record()
    function(paths, lengths=[3, 1])
    assert record.waits == 1


@both
def test_bad_paths_are_named(function):
    with pytest.raises(TypeError, match=r"paths must hold integers, not float64.*argmax"):
        function(np.zeros(2), lengths=[2])
    with pytest.raises(IndexError, match="step 1 of sequence 2 is -100"):
        function(Ragged.from_list([[1], [], [0, -100]]))
    with pytest.raises(TypeError, match="needs lengths="):
        function([1, 2])
    with pytest.raises(ValueError, match="values of paths must have shape"):
        function(Ragged.from_lengths(np.zeros((2, 3), int), [2]))


def test_other_bad_arguments_are_named():
    paths = Ragged.from_list([[0, 3]])
    with pytest.raises(IndexError, match=r"below 3, the number of tag_names.*step 1 of sequence 0 is 3"):
        cuseq.tag_spans(paths, BIO)
    with pytest.raises(ValueError, match="do not fit IO"):
        cuseq.tag_spans(paths, BIO, scheme="IO")
    with pytest.raises(ValueError, match="blank"):
        cuseq.ctc_spans(paths, blank=-1)
