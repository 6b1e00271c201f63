"""The suites that time converted modules, and their chart."""

import copy
import json
import sys
import xml.etree.ElementTree as ElementTree

import pytest
import torch

import cuseq.torch
from benchmarks import __main__ as command
from benchmarks import modules, report
from benchmarks.harness import Bench
from tests.benchmarks.test_suites import failures, run_suite


def test_dense_shapes_are_drawn_beside_ragged_batches(cpu, tmp_path):
    saved, chart = tmp_path / "run.json", tmp_path / "chart.svg"
    assert command.main(["dense", "episodes", "--device=cpu", "--quick", f"--save={saved}", f"--chart={chart}"]) == 0
    run = json.loads(saved.read_text())
    assert [len(report.outcome(goal, run["cases"]).ratios) for goal in run["goals"]] == [2, 2, 2, 1, 1]
    assert all(case["labels"]["resets"] for case in run["cases"] if case["suite"] == "episodes")
    assert {
        "diarisation (2 × BiLSTM, H = 32)",
        "denoising, a frame (GRU, H = 32)",
        "geometric mean",
        "inference",
        "forward and backward",
        "LSTM rollout of 6 environments, inference",
    } <= set(ElementTree.parse(chart).getroot().itertext())


def test_a_wrong_gradient_is_noticed(cpu):
    def right(module, x):
        return modules.flat_results(*module(x))

    def wrong(module, x):
        return right(module, 2 * x - x.detach())

    bench, inputs = Bench("cpu", quick=True), (torch.randn(3, 2, 4),)
    modules.compare_both_passes(bench, "job", {}, torch.nn.GRU(4, 4), inputs, ours=wrong, theirs=right, baseline="b")
    inference, training = (case["results"] for case in bench.cases)
    assert "seconds" in inference["cuseq"] and "seconds" in training["b"]
    assert "wrong answer" in training["cuseq"]["failure"]


def test_a_published_model_that_is_not_installed_is_skipped(cpu, monkeypatch):
    pytest.importorskip("transformers")
    for package in ("resemblyzer", "flair"):
        monkeypatch.setitem(sys.modules, package, None)
    bench = run_suite("published", "cpu")
    assert not failures(bench) and bench.missing == ["resemblyzer", "flair"]
    assert [(case["labels"]["model"], case["labels"]["weights"]) for case in bench.cases] == [("Encodec", "random")] * 2


@torch.no_grad()
def test_a_converted_encodec_gives_the_originals_outputs(cpu):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    original = transformers.EncodecModel(transformers.EncodecConfig(num_filters=2, hidden_size=16)).eval()
    converted, wave = cuseq.torch.convert(copy.deepcopy(original)), torch.randn(2, 1, 6400)
    assert sum(isinstance(module, cuseq.torch.LSTM) for module in converted.modules()) == 2
    frames = original.encoder(wave)
    torch.testing.assert_close(converted.encoder(wave), frames)
    torch.testing.assert_close(converted.decoder(frames), original.decoder(frames))
