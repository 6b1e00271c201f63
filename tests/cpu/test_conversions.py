"""The compiled conversions between types give NumPy's bits."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cuseq._ops.compiled import converted

pytestmark = pytest.mark.usefixtures("build")
halves = pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])


@np.errstate(all="ignore")
def check(values, dtype):
    found, expected = converted(values, dtype), values.astype(dtype)
    is_nan = np.isnan(expected)  # whose other bits depend on the processor
    assert_array_equal(np.isnan(found), is_nan)
    assert found.dtype == dtype and found[~is_nan].tobytes() == expected[~is_nan].tobytes()


@halves
def test_every_half_is_widened(half):
    check(np.arange(2**16, dtype=np.uint16).view(half), np.float32)


@halves
def test_floats_on_and_beside_every_tie_are_narrowed(on_threads, half):
    bits = (np.arange(2**20, dtype=np.uint32) << 12)[:, None] + np.array([-1, 0, 1]).astype(np.uint32)
    on_threads(3, check, bits.view(np.float32), half)


@pytest.mark.parametrize("source", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", ">i4", ">f2"])
@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64])
def test_any_bits_are_converted(source, dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(8 * 3001), source)
    with np.errstate(invalid="ignore"):
        check(values, dtype)
