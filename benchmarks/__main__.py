"""Time cuseq beside other libraries, on the GPU if there is one, then print the tables and save the figures."""

import argparse
import dataclasses
import datetime
import importlib
import json
import os
import re
import sys
import traceback
from pathlib import Path

from benchmarks import machine, report
from benchmarks.harness import OURS, Bench, one_line
from cuseq._device import CPU
from cuseq._device.cpu import runnable_builds
from cuseq._device.driver import working_cupy
from cuseq._ops.table import forget_choices

_FOLDER = Path(__file__).parent


def suites() -> list[str]:
    """The modules here that define `run`. They are not imported yet, since their baselines are slow to load."""
    return sorted(path.stem for path in _FOLDER.glob("*.py") if "\ndef run(" in path.read_text(encoding="utf-8"))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(suites())}; by default, all")
    parser.add_argument("--quick", action="store_true", help="tiny batches, to try the benchmark itself")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default, the GPU if there is one")
    parser.add_argument("--build", help="cuseq's CPU kernels, such as avx2; by default the best, as the baselines use")
    parser.add_argument("--save", type=Path, metavar="JSON", help="by default, a full run goes in benchmarks/results")
    parser.add_argument("--load", type=Path, metavar="JSON", help="report a saved run, or its SUITEs; time nothing")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the goals' ratios")
    options = parser.parse_args(argv)
    if unknown := set(options.suites) - set(suites()):
        parser.error(f"no suite is called {', '.join(sorted(unknown))}; choose from {', '.join(suites())}")

    if options.load:
        run = json.loads(options.load.read_text(encoding="utf-8"))
        if options.suites:
            run |= {part: [e for e in run[part] if e["suite"] in options.suites] for part in ("goals", "cases")}
    else:
        if options.build:
            _use_build(options.build)
        run = _measure(Bench(_device(options.device), options.quick), options.suites, options.save, options.build)
    print(report.markdown(run), end="")
    if options.chart:
        from benchmarks import chart

        chart.draw(run, options.chart)
    failed = sum(map(_we_failed, run["cases"]))
    print(f"{len(run['cases'])} cases, {failed} failed, {len(run['stopped'])} suites stopped early", file=sys.stderr)
    return 1 if failed or run["stopped"] else 0


def _we_failed(case: report.Record) -> bool:
    """As the table chose, or on any implementation that was forced and did not refuse."""
    return any(
        "failure" in result and (name == OURS or "absent" not in result)
        for name, result in case["results"].items()
        if name.startswith(OURS)
    )


def _use_build(name: str) -> None:
    builds = {build.__spec__.name.rpartition("_")[2]: build for build in runnable_builds()}
    if name not in builds:
        sys.exit(f"this machine cannot run a build called {name}; it can run {', '.join(builds) or 'none'}")
    CPU.kernels = builds[name]
    forget_choices()


def _device(asked: str | None) -> str:
    if asked == "cpu":
        return "cpu"
    # With no disk cache to draw on, a first call shows what compiling costs.
    os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUDA_CACHE_DISABLE="1")
    try:
        working_cupy()
    except RuntimeError as error:
        if asked:
            sys.exit(str(error))
        print(f"{error}; comparing on the CPU", file=sys.stderr)
        return "cpu"
    import torch

    try:
        torch.zeros(1, device="cuda")
    except (AssertionError, RuntimeError):
        sys.exit(
            f"the baselines need a PyTorch that can use this GPU, and {torch.__version__} cannot; or pass --device cpu"
        )
    return "cuda"


def _measure(bench: Bench, names: list[str], path: Path | None, build: str | None) -> report.Record:
    options = ["--device", bench.device, *["--quick"] * bench.quick, *(["--build", build] if build else [])]
    run = {
        "command": " ".join(["python -m benchmarks", *names, *options]),
        "date": datetime.date.today().isoformat(),
        "quick": bench.quick,
        "machine": machine.describe(bench),
        "goals": [],
        "stopped": {},
        "skipped": {},
        "cases": bench.cases,
    }
    # Only a whole run, once it has ended, may replace the published figures.
    publish = not (path or names or bench.quick or build)
    published = _FOLDER / "results" / (re.sub(r"\W+", "-", report.hardware(run)).lower() + ".json")
    path = published.with_suffix(".unfinished.json") if publish else path
    for name in names or [name for name in suites() if name != "headline"]:  # which repeats cases of the others
        _run_suite(bench, name, run, path)
    if path:
        print(f"saved {path.replace(published) if publish else path}", file=sys.stderr)
    return run


def _run_suite(bench: Bench, name: str, run: report.Record, path: Path | None) -> None:
    def save() -> None:
        for case in bench.cases:
            case.setdefault("suite", name)
        if path:
            _write(path, run)

    bench.after_each_case, bench.missing = save, []
    run["stopped"][name] = "the run was interrupted"  # what the file says, if this process is killed
    try:
        suite = importlib.import_module(f"benchmarks.{name}")
        here = [goal for goal in getattr(suite, "GOALS", []) if goal.device == bench.device]
        run["goals"] += [{"suite": name, **dataclasses.asdict(goal)} for goal in here]
        if bench.can_run(suite):
            suite.run(bench)
        del run["stopped"][name]
    except ModuleNotFoundError as missing:
        del run["stopped"][name]
        bench.missing.append(str(missing.name))
    except Exception as failure:
        traceback.print_exc()
        run["stopped"][name] = one_line(failure)
    if bench.missing:
        run["skipped"][name] = "; ".join(f"{package} is not installed" for package in bench.missing)
    save()


def _write(path: Path, run: report.Record) -> None:
    """The file is whole at every moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(json.dumps(run, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
