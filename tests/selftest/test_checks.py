"""The self-test's checks pass, and leave nothing out."""

import gc
import logging
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from cuseq._device import CPU, device_named
from cuseq._ops.table import Operation, cpu_kernels
from cuseq.selftest._checks import ON_CPU, ON_GPU, Check
from cuseq.selftest._judge import FAILED, PASSED, SKIPPED, judge
from tests.conftest import ROOT
from tests.emulator import TURING

COMPUTE_NOTHING = {"borrow_team", "has_vnni", "use_allocator", "widest_vector"}
VARIANTS = [
    ("TENSOR_CORES 1", "REAL Half"),
    ("TENSOR_CORES 1", "REAL BFloat16"),
    ("CLUSTER 4",),
    ("RELU 1", "PEEPHOLES 0", "BACKWARD 0"),
    ("RELU 1", "PEEPHOLES 0", "BACKWARD 1"),
    ("LANES 4", "SCORE double"),
    ("LANES 16", "SCORE float"),
    ("IS_FULL 0",),
    ("IS_FULL 1",),
]


def name_of(check):
    return f"{check.implementation}: {check.title}"


def check_named(name):
    return next(check for check in ON_GPU if name_of(check) == name)


def kernel_functions():
    """A file without a `__global__` function holds those that are called for one index."""
    for path in (ROOT / "kernels_cu").glob("*.cu"):
        text = path.read_text(encoding="utf-8")
        launched = re.findall(r"__global__[^{]*?\s(?!sizeof)([a-z]\w*)\(", text)
        yield from launched or re.findall(r"(?m)^(?:template <.*> )?__device__ (?:inline )?void (\w+)\(Index ", text)


def implementations(device):
    operations = [thing for thing in gc.get_objects() if type(thing) is Operation]
    listed = {(operation.name, each.name) for operation in operations for each in operation.implementations(device)}
    return {pair for pair in listed if pair[0] != "twice"}  # the manual's example


def passing(checks, device, caplog):
    """The (operation, implementation) of all that ran. Each check must reach the implementation that it names."""
    caplog.set_level(logging.DEBUG, "cuseq")
    reached = set()
    for check in checks:
        caplog.clear()
        outcome = judge(check, device)
        assert outcome.result == PASSED, (name_of(check), outcome.note)
        assert {check.implementation, "numpy"} <= {record.kernel for record in caplog.records}
        reached |= {(record.operation, record.kernel) for record in caplog.records}
    return reached


@pytest.mark.slow
def test_the_checks_reach_every_kernel_and_implementation(emulated, caplog):
    emulator = emulated.emulator
    emulator.orders = (0,)
    assert implementations(device_named(emulated.name)) <= passing(ON_GPU, emulated.name, caplog)
    functions = set(kernel_functions())
    assert {"rnn_solo", "crf_count", "rnn_operand", "number_rows"} < functions
    assert functions == {function.removesuffix("_each") for function, _ in emulator.sources}
    for macros in VARIANTS:
        assert any(all(f"#define {macro}\n" in source for macro in macros) for _, source in emulator.sources)


def test_the_checks_reach_every_compiled_kernel_and_implementation(build, caplog):
    missing = set() if build.has_vnni() else {"rnn_int16_vnni"}
    kernels = {name: value for name, value in vars(build).items() if callable(value) and not name.startswith("_")}
    watched = {name: mock.Mock(wraps=kernel) for name, kernel in kernels.items()}
    with cpu_kernels(SimpleNamespace(**vars(build) | watched)):
        reached = passing([check for check in ON_CPU if check.implementation not in missing], "cpu", caplog)
    assert {pair for pair in implementations(CPU) if pair[1] not in {"numpy", *missing}} <= reached
    assert {name for name, kernel in watched.items() if not kernel.called} <= COMPUTE_NOTHING


def test_the_reference_uses_no_compiled_kernel(cpu):
    """Or a fault of the ARPA reader would be in both answers."""
    check = Check("rows_cpu", "", lambda put: (np.array(CPU.kernels is None),), 0)
    assert judge(check, "cpu").result == FAILED
    assert CPU.kernels


@pytest.mark.parametrize("check", ON_GPU, ids=name_of)
def test_it_passes(gpu, check):
    """This is also how the sanitizers get to each kernel."""
    result, note = judge(check, gpu.name)
    if result == SKIPPED:
        pytest.skip(note)
    assert result == PASSED, note


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("trans_map: gather and scatter", "Copy{mapped(i, map, words), i}", "Copy{i, i}"),
        ("check_index: an index with a duplicate", "if (i >= count)", "if (i >= 1)"),
    ],
)
def test_a_wrong_kernel_fails(emulated, name, old, new):
    emulated.emulator.edit = lambda source: source.replace(old, new)
    result, note = judge(check_named(name), emulated.name)
    assert result == FAILED
    assert note.endswith("where 0 is allowed")


def test_what_a_card_cannot_run_is_a_skip_with_its_reason(emulated):
    emulated.emulator.card = TURING
    outcome = judge(check_named("rnn_cluster: GRU, H = 160, float32"), emulated.name)
    assert outcome == (SKIPPED, "clusters need sm_90 and CUDA 12.8")


def test_kernels_that_were_not_compiled_are_skips(numpy):
    assert {judge(check, "cpu") for check in ON_CPU} == {(SKIPPED, "the CPU kernels were not compiled")}
