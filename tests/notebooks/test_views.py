from html.parser import HTMLParser

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuseq import Batch, LoD, Ragged
from tests.batch.samples import sample
from tests.layout.strategies import level_lengths


class Page(HTMLParser):
    """A view's text and table cells. Its tags must be our own, and balanced."""

    def __init__(self, thing):
        super().__init__()
        self.open, self.text, self.rows = [], "", []
        self.feed(thing._repr_html_())
        assert not self.open

    def handle_starttag(self, tag, attributes):
        assert tag in {"div", "span", "b", "code", "table", "tr", "th", "td"}
        self.open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data
        if "tr" in self.open:
            self.rows[-1][-1] += data


def test_a_ragged(device):
    x = device.put(Ragged.from_lengths(np.arange(11, dtype=np.int32), [8, 0, 3]))
    assert repr(x).splitlines() == [
        f"Ragged of int32 on {device.name}: 3 sequences, 11 rows",
        "  0 |########| 8  [0, 1, 2, 3, 4, 5, ...]",
        "  1 |........| 0  []",
        "  2 |###.....| 3  [8, 9, 10]",
        "  lengths 0 to 8; 13 rows of padding saved (54% of 24)",
    ]
    assert Page(x).rows[2:] == [["1", "0", "[]"], ["2", "3", "[8, 9, 10]"]]
    assert "13 rows of padding saved" in Page(x).text


def test_a_batch_shows_every_field_and_both_levels(device):
    batch = sample(device, [[1, 0, 2], [1, 2, 1]], data_id=4, frame_shape=(1, 3))
    assert repr(batch).splitlines() == [
        f"Batch on {device.name}: 3 sequences of 3 sub-sequences, 4 rows, data_id 4, frame_shape (1, 3)",
        "  ids: int32 = [0, 1, 2, 3]",
        "  value: float32[3] = [[0, 0, 0], [1, 3, 5], ...]",
        "  in: sparse float64[8] = [{}, {0: 1.5}, ...]",
        "  strs: object = ['row 0', 'row 1', 'row 2', 'row 3']",
        "  LoD([0, 1, 1, 3], [0, 1, 3, 4])",
        "  0, 0 |#.| 1",
        "  2, 0 |##| 2",
        "  2, 1 |#.| 1",
        "  lengths 1 to 2; 2 rows of padding saved (33% of 6)",
    ]
    assert Page(batch).rows[-1] == ["2, 1", "1", "[3]", "[[3, 9, 15]]", "[{0: 3.5, 1: 3.5}]", "['row 3']"]
    assert Page(sample(device, rows=20)).rows[-1] == [
        "19",
        "19",
        "[19, 57, 95]",
        "{0: 19.5, 1: 19.5, 4: 19.5}",
        "'row 19'",
    ]


def test_a_lod_and_its_plan():
    lod = LoD.from_lengths([1, 2])
    assert repr(lod) == "LoD([0, 1, 3])"
    assert repr(lod.plan()) == "Plan(step_offsets=[0, 2, 3], row_index=[1, 0, 2], order=[1, 0])"
    assert Page(lod).rows[1:] == [["0", "1", "0:1"], ["1", "2", "1:3"]]
    assert Page(lod.plan()).rows[1:] == [["0", "2", "[1, 0]"], ["1", "1", "[2]"]]
    assert "1 row of padding saved" in Page(lod.plan()).text


@given(
    level_lengths(),
    st.sampled_from([(), (0,), (5,), (2, 0), (2, 3, 4)]),
    st.sampled_from([bool, np.uint64, ml_dtypes.bfloat16, np.complex64, "U3", "S3", "M8[s]"]),
)
def test_every_layout_and_dtype_can_be_shown(levels, shape, dtype):
    lod = LoD.from_lengths(*levels)
    x = Ragged(np.ones((sum(levels[-1]), *shape), dtype), lod)
    for thing in (lod, lod.plan(), x, Batch({"x": x}), Batch({"x": x.values}), Batch({})):
        assert repr(thing).startswith(type(thing).__name__)
        assert Page(thing).text.startswith(type(thing).__name__)


@pytest.mark.parametrize("lod", [None, [0, 1]])
def test_strings_and_field_names_stay_text(lod):
    batch = Batch({"<i>a & b</i>": ["<u>x</u> &lt;"], "two\nlines": ["\x1b[1m"]}, lod)
    for text in (Page(batch).text, repr(batch)):
        assert all(given in text for given in ("<i>a & b</i>", "<u>x</u> &lt;", r"two\nlines", r"\x1b[1m"))
    assert "<i>a & b</i>" in Page(batch[:0]).text
    assert "<u>x</u>" in Page(Ragged.from_list([["<u>x</u>"]])).text


def test_views_stay_small():
    lod = LoD.from_lengths(np.arange(1_000_000) % 3)
    x = Ragged(np.broadcast_to(np.float32(1 / 3), (lod.offsets[-1], 768)), lod)
    long_text = Ragged(np.array(["x" * 10**6, b"x" * 10**6], object), [0, 2])
    for thing in (lod, lod.plan(), LoD([0, 10**6]).plan(), x, Batch({"x": x}), long_text):
        assert len(repr(thing)) < 1200
        assert len(thing._repr_html_()) < 15_000
    assert Page(x).rows[-1] == ["999999", "0", "[]"]


def test_only_what_is_shown_leaves_the_gpu(emulated):
    x = emulated.put(Ragged.from_lengths(np.zeros((1000, 64), np.float32), [10] * 100))
    for show in (repr, Ragged._repr_html_):
        record = emulated.emulator.start_record()
        show(x)
        assert (record.waits, record.downloaded_bytes) == (1, 8 * 2 * 3 * 4)
        assert record.allocated_bytes < 1000
