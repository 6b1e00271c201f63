"""hmmlearn's own tests, from its installed package, with our classes in place of its own."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

FILES = "categorical_hmm", "gaussian_hmm", "gmm_hmm_multisequence", "gmm_hmm_new", "multinomial_hmm", "poisson_hmm"
# The other files test its private kernels, its variational models and its helpers, or are all expected to fail.
CANNOT_APPLY = {
    "test__check_and_set": "it calls a private method that we lack",
    "(test_underflow_from_scaling and scaling])": "it expects an error where that mode underflows, and ours does not",
    "test_report": "it expects a line for each iteration, where we show a progress bar",
}


@pytest.mark.slow
def test_they_pass(cpu, tmp_path):
    targets = [*(f"hmmlearn.tests.test_{name}" for name in FILES), "hmmlearn.tests.test_base::TestMonitor"]
    chosen = " and ".join(f"not {name}" for name in CANNOT_APPLY)
    options = ["-p", "tests.hmm.in_hmmlearns_place", "-p", "no:cacheprovider", "-q", "-k", chosen, "--pyargs", *targets]
    command = [sys.executable, "-m", "pytest", f"--rootdir={tmp_path}", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert int(re.findall(r"(\d+) passed", done.stdout)[-1]) > 200
