"""On a machine with only CuPy, PyTorch and the bundle, a file that imports more would lose all its GPU tests."""

import re
import sys
from importlib.machinery import PathFinder

import pytest

from tests.checkup.test_emulated import emulated_python

LACKING = {
    *("accelerate", "arch", "gymnasium", "hmmlearn", "keras", "lightning", "matplotlib", "onnx", "onnxruntime"),
    *("onnxscript", "pandas", "polars", "pyarrow", "sb3_contrib", "scipy", "seqeval", "sklearn", "transformers"),
}
# docs/gpu.md lists these, whose subject or reference is one of those packages.
SKIPPED = (
    "tests/batch/",
    "tests/exchange/test_arrow_interface.py",
    "tests/exchange/test_lists.py",
    "tests/exchange/test_pickles.py",
    "tests/hmm/test_as_hmmlearn.py",
    "tests/hmm/test_estimators.py",
    "tests/hmm/test_missing_values.py",
    "tests/importers/test_onnx.py",
    "tests/importers/test_streaming.py",
    "tests/views/",
)


class BareFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in LACKING else super().find_spec(name, path, target)


def files_with_gpu_tests(module):
    done = emulated_python("-m", module, "--require-gpu", "-m", "cuda", "--collect-only", "-qq")
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    return set(re.findall(r"(?m)^(tests/\S+): \d+$", done.stdout))


@pytest.mark.slow
def test_only_the_listed_files_are_skipped():
    lost = files_with_gpu_tests("pytest") - files_with_gpu_tests(__name__)
    assert "tests/hmm/test_as_hmmlearn.py" in lost
    assert not [file for file in lost if not file.startswith(SKIPPED)]


if __name__ == "__main__":
    sys.meta_path[sys.meta_path.index(PathFinder)] = BareFinder
    sys.exit(pytest.main())
