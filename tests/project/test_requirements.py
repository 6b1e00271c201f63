"""What the extras and the Makefile ask pip for."""

import configparser
import subprocess

import pytest
from packaging.requirements import Requirement

from tests.conftest import ROOT


def extra(name):
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    requirements = map(Requirement, settings["options.extras_require"][name].strip().splitlines())
    return {requirement.name: requirement.specifier for requirement in requirements}


@pytest.mark.parametrize("name", ["cuda12", "cuda13", "torch"])
def test_numpy_is_new_enough_for_cupys_bfloat16(name):
    assert list(extra(name)["numpy"].filter(["2.1.1", "2.1.2"])) == ["2.1.2"]


@pytest.mark.parametrize(("cuda", "torch"), [("cuda12", "2.10.0"), ("cuda13", "2.13.0"), ("", "2.13.0")])
def test_make_asks_for_a_pytorch_that_suits_the_driver(tmp_path, cuda, torch):
    command = ["make", "--dry-run", "test", f"CUDA={cuda}", f"VENV={tmp_path}"]
    planned = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert f'".[bert,demo,dev,hmm,torch,{cuda or "nvrtc"}]" torch=={torch}\n' in planned
    assert torch in extra("torch")["torch"]
    assert "torch" not in extra("dev")
