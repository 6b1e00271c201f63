"""`Gpu.upload`, which stages every array in pinned memory, as CuPy's asynchronous copy requires."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cuseq._device import device_named

SHAPES = [(), (0, 3), (5, 3), (300, 300)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [bool, np.int32, ml_dtypes.bfloat16, ">f4", np.complex128])
def test_any_layout_arrives_contiguous_and_in_native_byte_order(gpu, dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype).T
    with device_named(gpu.name) as device:
        copy = device.upload(array)
    assert copy.flags.c_contiguous
    assert_array_equal(gpu.get(copy), array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("size", [3, 100_000])
def test_the_source_may_change_at_once_and_nothing_synchronises(emulated, size):
    import cupyx

    sources = np.ones(size, np.float32), cupyx.empty_pinned(size, np.float32)
    sources[1][:] = 1
    record = emulated.emulator.start_record()
    with device_named(emulated.name) as device:
        copies = [device.upload(source) for source in sources]
    assert (record.uploads, record.pageable_uploads, record.waits) == (2, 0, 0)
    for source, copy in zip(sources, copies, strict=True):
        source[:] = 2
        assert (emulated.get(copy) == 1).all()


def test_staging_memory_is_reused_only_once_its_copy_is_done(emulated):
    with device_named(emulated.name) as device:
        copies = [device.upload(np.full(3, number)) for number in range(20)]
        assert [emulated.get(copy).tolist() for copy in copies] == [[number] * 3 for number in range(20)]
        device.upload(np.zeros(3))
    assert emulated.xp.get_default_pinned_memory_pool().n_free_blocks() >= 19
