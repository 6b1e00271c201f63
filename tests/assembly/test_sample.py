"""The part of `python -m tests.assembly` that CI runs. No test has cases, since `--sample` would skip some."""

import dataclasses
import functools
import random

import numpy as np
import pytest

from cuseq._ops.rnn import LstmCell
from tests.assembly import calls
from tests.assembly.compilers import NEWEST_12, OLDEST_12, OLDEST_13, OLDEST_FOR_BLACKWELL, Target
from tests.assembly.verdict import fault_of

pytestmark = pytest.mark.slow

RTX_50 = Target(NEWEST_12, 120)


def faults_of(shapes, target):
    return [fault for shape in shapes if (fault := fault_of(shape, target))]


def lstms_in_registers(survey, *sizes):
    layer = functools.partial(calls.recurrent_layer, cell=LstmCell(), dtype=np.dtype(np.float32))
    shapes = survey.shapes(RTX_50, [functools.partial(layer, hidden=hidden) for hidden in sizes])
    return [shape for shape in shapes if shape.file == "rnn_solo"]


def test_one_shape_of_each_file_assembles(survey):
    """Each kernel's own tests use the newest compiler."""
    for target in (Target(OLDEST_12, 80), RTX_50, Target(OLDEST_13, 90)):
        shapes = survey.shapes(target, calls.ALL)
        random.Random(str(target)).shuffle(shapes)
        assert not faults_of({shape.file: shape for shape in shapes}.values(), target)


def test_the_lstms_that_crashed_cuda_12_assemble(survey):
    shapes = lstms_in_registers(survey, 128, 256, 320)
    assert len(shapes) == 6  # forward and backward
    for target in (Target(OLDEST_FOR_BLACKWELL, 120), RTX_50, Target(NEWEST_12, 121)):
        assert not faults_of(shapes, target)


def test_a_crash_is_reported_with_the_macros(survey):
    with_prefetch = [
        dataclasses.replace(shape, source=shape.source.replace("__CUDA_ARCH__ < 1200", "1"))
        for shape in lstms_in_registers(survey, 128)
    ]
    fault, *_ = faults_of(with_prefetch, RTX_50)
    assert fault.startswith("NVRTC 12.9.86 for sm_120: rnn_solo.cu")
    assert " HIDDEN=128 " in fault
    assert fault.endswith("the compiler crashed with SIGSEGV")


def test_an_error_is_reported_with_the_log(survey):
    shape, _ = lstms_in_registers(survey, 32)
    assert "planted" in fault_of(dataclasses.replace(shape, source="#error planted"), RTX_50)


def test_a_block_too_large_for_its_registers_is_reported(survey):
    shape, _ = lstms_in_registers(survey, 128)
    crowded = dataclasses.replace(shape, threads={"rnn_solo": 1024})
    assert "1024 threads of rnn_solo cannot have" in fault_of(crowded, RTX_50)
