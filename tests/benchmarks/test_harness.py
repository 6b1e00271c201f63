import json
import sys
import types
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks import machine, memory, report, workloads
from benchmarks.harness import Bench, Contender, Goal, Turns, largest_error
from cuseq._device import CPU
from cuseq._ops.table import cpu_kernels


def case(ours, **baselines):
    seconds = {"cuseq": ours, **baselines}
    results = {
        name: {"seconds": s, "first_call_s": s + 0.5, "peak_bytes": round(1e6 / s)} if s else {"failure": "MemoryError"}
        for name, s in seconds.items()
    }
    return {"job": "sum", "labels": {"width": ours}, "results": results}


def saved_run(cases, **goal):
    goal = {
        "title": "Sum",
        "job": "sum",
        "baselines": ["a", "b"],
        "ratio": 4,
        "where": {},
        "worst": 0,
        "memory": False,
    } | goal
    hardware = {"card": "Some GPU", "cpu": "x", "cores": 2, "versions": {"numpy": "2"}, "kernels": "abc"}
    hardware["cpu kernels"] = "compiled"
    return {
        "command": "c",
        "date": "d",
        "quick": False,
        "machine": hardware,
        "goals": [goal],
        "stopped": {},
        "cases": cases,
    }


def one_case_suite(job):
    return types.SimpleNamespace(
        GOALS=[Goal(job, job, ("baseline",), 1, device="cpu")],
        run=lambda bench: bench.compare(job, {}, ours=Contender(int), baselines={"baseline": Contender(int)}),
    )


def test_workloads_are_the_stated_ones():
    sizes = [(len(n), n.sum(), n.max()) for n in map(workloads.lengths, workloads.WORKLOADS)]
    assert sizes == [(4096, 24010, 32), (256, 5015, 80), (64, 15383, 512), (32, 30166, 1600)]


def test_only_right_answers_are_timed_and_failures_do_not_stop_the_rest():
    def raising(error):
        raise error

    bench, ones = Bench("cpu", quick=True), np.ones(3)
    baselines = {
        "wrong": Contender(lambda: ones + 0.1),
        "nan": Contender(lambda: ones * np.nan),
        "short": Contender(lambda: ones[:1]),
        "starved": Contender(lambda: raising(MemoryError("no room\nat all"))),
        "absent": lambda: raising(ModuleNotFoundError("it is not installed")),
        "rough": Contender(lambda: ones + 0.1, tolerance=0.2),
        "other": Contender(lambda: -ones, expected=-ones),
        "unchecked": Contender(lambda: None, answer=None),
    }
    bench.compare("job", {}, ours=Contender(lambda: ones), baselines=baselines, tolerance=1e-6)
    results = bench.cases[0]["results"]
    assert [name for name in results if "seconds" in results[name]] == ["cuseq", "rough", "other", "unchecked"]
    assert results["starved"] == {"failure": "MemoryError: no room"}
    assert results["absent"]["absent"]


def test_our_own_answer_is_checked():
    bench = Bench("cpu", quick=True)
    bench.compare("job", {}, ours=Contender(lambda: np.ones(3)), baselines={}, expected=np.zeros(3))
    assert bench.cases[0]["results"]["cuseq"] == {"failure": "ArithmeticError: wrong answer, off by 1"}


def test_largest_error():
    assert (
        largest_error((np.array([-np.inf, 99.0]), np.array([1])), (np.array([-np.inf, 100.0]), np.array([1]))) == 0.01
    )
    assert np.isnan(largest_error((np.zeros(1), np.array([np.nan])), (np.zeros(1), np.zeros(1))))


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory comes from /proc")
def test_peak_memory_counts_temporaries():
    bench = Bench("cpu", quick=True)
    bench.compare("job", {}, ours=Contender(lambda: np.ones(5_000_000).sum()), baselines={})
    assert bench.cases[0]["results"]["cuseq"]["peak_bytes"] == pytest.approx(40e6, rel=0.1)


@pytest.mark.parametrize(
    ("goal", "extra", "row"),
    [
        ({"ratio": 3.9}, [], "2 | 4.0× | 2.0× | 3.9× | met"),
        ({"ratio": 5}, [], "2 | 4.0× | 2.0× | 5× | short"),
        ({"ratio": 3, "worst": 3}, [], "2 | 4.0× | 2.0× | 3× | a case is under 3×"),
        ({"ratio": 3, "memory": True}, [], "2 | 4.0× | 2.0× | 3× | more memory in 2"),
        ({"where": {"width": [2]}}, [], "1 | 8.0× | 8.0× | 4× | met"),
        ({"ratio": 3}, [case(0, a=1)], "2 of 3 | 4.0× | 2.0× | 3× | incomplete"),
        ({"where": {"width": [3]}}, [case(3, a=0)], "0 of 1 |  |  | 4× | not measured"),
    ],
)
def test_goals_are_judged_against_the_fastest_baseline(goal, extra, row):
    text = report.markdown(saved_run([case(1, a=2, b=9), case(2, a=20, b=16), *extra], **goal))
    assert f"| Sum | the faster of a and b | {row} |" in text


def test_a_saved_run_gives_its_tables_and_chart(tmp_path, capsys):
    (tmp_path / "run.json").write_text(json.dumps(saved_run([case(1, a=2, b=0), case(2, a=16)])))
    assert command.main(["--load", str(tmp_path / "run.json"), "--chart", str(tmp_path / "chart.svg")]) == 0
    text = capsys.readouterr().out
    assert "| 1 | 1 s, 1.0 MB | 2 s, **2.0×**, 0.5 MB | failed |" in text
    assert "- b failed: MemoryError" in text and "at most 0.50 s" in text
    assert {"4.0×", "Whole calls on Some GPU"} <= set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())


def test_a_suite_that_stops_is_reported_and_the_run_is_saved(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "benchmarks.gru", types.SimpleNamespace(run=lambda bench: 1 / 0))
    assert command.main(["gru", "--device", "cpu", "--save", str(tmp_path / "run.json")]) == 1
    assert "`gru` stopped early: ZeroDivisionError" in capsys.readouterr().out
    saved = json.loads((tmp_path / "run.json").read_text())["machine"]
    assert (saved["kernels"], saved["versions"]["numpy"]) == (machine.kernels_hash(), np.__version__)


def test_a_saved_run_can_be_reported_suite_by_suite(tmp_path, monkeypatch, capsys):
    for name in ("gru", "viterbi"):
        monkeypatch.setitem(sys.modules, f"benchmarks.{name}", one_case_suite(f"{name} job"))
    assert command.main(["gru", "viterbi", "--device", "cpu", "--quick", "--save", str(tmp_path / "run.json")]) == 0
    assert "gru job" in capsys.readouterr().out
    assert command.main(["viterbi", "--load", str(tmp_path / "run.json")]) == 0
    text = capsys.readouterr().out
    assert "| viterbi job | baseline | 1 |" in text and "gru job" not in text


def test_a_run_that_is_killed_keeps_its_cases(tmp_path, monkeypatch, capsys):
    def run(bench):
        one_case_suite("first").run(bench)
        raise KeyboardInterrupt

    monkeypatch.setitem(sys.modules, "benchmarks.gru", types.SimpleNamespace(run=run))
    with pytest.raises(KeyboardInterrupt):
        command.main(["gru", "--device", "cpu", "--quick", "--save", str(tmp_path / "run.json")])
    assert command.main(["gru", "--load", str(tmp_path / "run.json")]) == 1
    text = capsys.readouterr().out
    assert "### first" in text and "`gru` stopped early: the run was interrupted" in text


def test_the_published_figures_are_replaced_only_when_a_whole_run_ends(tmp_path, monkeypatch):
    during = []

    def run(bench):
        one_case_suite("first").run(bench)
        during.extend((tmp_path / "results").iterdir())

    monkeypatch.setattr(command, "_FOLDER", tmp_path)
    monkeypatch.setattr(command, "suites", lambda: ["gru", "headline"])
    monkeypatch.setitem(sys.modules, "benchmarks.gru", types.SimpleNamespace(run=run))
    assert command.main(["--device", "cpu"]) == 0
    (published,) = (tmp_path / "results").iterdir()
    assert during == [published.with_suffix(".unfinished.json")]


def test_a_suite_that_lacks_a_package_is_a_skip(monkeypatch, capsys):
    monkeypatch.setitem(
        sys.modules, "benchmarks.gru", types.SimpleNamespace(run=lambda bench: __import__("no_baseline"))
    )
    assert command.main(["gru", "--device", "cpu"]) == 0
    assert "The rest of `gru` was skipped: no_baseline is not installed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "error", "status"),
    [("cuseq on a", ArithmeticError, 1), ("cuseq on a", NotImplementedError, 0), ("baseline", ArithmeticError, 0)],
)
def test_a_forced_implementation_may_refuse_but_not_fail(monkeypatch, name, error, status):
    def make():
        raise error

    suite = types.SimpleNamespace(
        run=lambda bench: bench.compare("job", {}, ours=Contender(int), baselines={name: make})
    )
    monkeypatch.setitem(sys.modules, "benchmarks.gru", suite)
    assert command.main(["gru", "--device", "cpu", "--quick"]) == status


def test_every_call_is_made_within_its_context():
    bench, seen = Bench("cpu", quick=True), []
    contender = Contender(lambda: seen.append(np.geterr()["over"]), None, within=lambda: np.errstate(over="raise"))
    bench.compare("job", {}, ours=contender, baselines={})
    assert seen == ["raise"] * 3


@pytest.mark.parametrize("pooled", [True, False])
def test_weighing_keeps_the_allocator(emulated, pooled):
    """Memcheck turns the pool off, to see each array's bounds."""
    cupy, sizes = emulated.xp, []
    allocate = cupy.get_default_memory_pool().malloc if pooled else cupy.cuda.memory._malloc
    cupy.cuda.set_allocator(chosen := lambda size: sizes.append(size) or allocate(size))
    _, peak_bytes = memory.weighed(lambda: cupy.empty(4096, np.uint8), cupy)
    assert cupy.cuda.get_allocator() is chosen
    assert (sizes, peak_bytes) == ([4096], 4096 * pooled)


@pytest.mark.parametrize(
    ("limit", "row"), [(4, "2.8× | 2.0× | 1× | met"), (1.5, "1.06× | 0.75× | 1× | a case is under")]
)
def test_a_goal_may_be_a_time(limit, row):
    text = report.markdown(saved_run([case(1, a=9), case(2)], baselines=[], ratio=1, worst=1, limit=limit))
    assert f"| Sum | a limit of {limit} s | 2 | {row}" in text


@pytest.mark.parametrize(("more", "heavier"), [(4096, 0), (2 * memory.RESOLUTION, 1)])
def test_a_page_or_two_is_not_more_memory(more, heavier):
    run = saved_run([case(1, a=1)])
    run["cases"][0]["results"]["cuseq"]["peak_bytes"] += more
    assert report.outcome(run["goals"][0], run["cases"]).heavier == heavier


def test_a_warm_turn_begins_with_an_untimed_call():
    bench, calls = Bench("cpu"), []
    bench.compare("job", {}, ours=Contender(lambda: calls.append(1), None), baselines={}, turns=Turns(2, 0, warm=True))
    assert (len(calls), bench.cases[0]["results"]["cuseq"]["samples"]) == (6, 2)


def test_a_missing_package_may_skip_part_of_a_suite(monkeypatch, capsys):
    def run(bench):
        with bench.if_installed():
            __import__("no_model")
        one_case_suite("later").run(bench)

    monkeypatch.setitem(sys.modules, "benchmarks.gru", types.SimpleNamespace(run=run))
    monkeypatch.setitem(sys.modules, "benchmarks.lstm", one_case_suite("whole"))
    assert command.main(["gru", "lstm", "--device", "cpu", "--quick"]) == 0
    text = capsys.readouterr().out
    assert "### later" in text and "`gru` was skipped: no_model is not installed" in text and "`lstm`" not in text


def test_a_chosen_build_is_timed_and_not_published(cpu, tmp_path, monkeypatch, capsys):
    used = []
    monkeypatch.setattr(command, "_FOLDER", tmp_path)
    monkeypatch.setattr(command, "suites", lambda: ["gru"])
    monkeypatch.setitem(sys.modules, "benchmarks.gru", types.SimpleNamespace(run=lambda _: used.append(CPU.kernels)))
    with cpu_kernels(CPU.kernels):  # which restores them
        assert command.main(["--device", "cpu", "--build", "baseline"]) == 0
    assert [kernels.__spec__.name for kernels in used] == ["cuseq._device._baseline"]
    assert "--build baseline" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_an_unknown_build_is_refused(cpu):
    with pytest.raises(SystemExit, match=r"cannot run a build called avx3; it can run .*baseline"):
        command.main(["--device", "cpu", "--build", "avx3"])
