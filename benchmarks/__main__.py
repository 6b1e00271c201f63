"""Time cuseq beside its peers, on the GPU if there is one, then print the tables and save the figures."""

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
from cuseq._device.driver import working_cupy

_FOLDER = Path(__file__).parent


def suites() -> list[str]:
    """The modules here that define `run`. They are not imported yet, since their peers are slow to load."""
    return sorted(path.stem for path in _FOLDER.glob("*.py") if "\ndef run(" in path.read_text(encoding="utf-8"))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(suites())}; by default, all")
    parser.add_argument("--quick", action="store_true", help="tiny batches, to try the benchmark itself")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default, the GPU if there is one")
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
        run = _measure(Bench(_device(options.device), options.quick), options.suites)
        name = re.sub(r"\W+", "-", report.hardware(run)).lower()
        whole = not options.suites and not options.quick  # a part must not replace the published figures
        if path := options.save or (whole and _FOLDER / "results" / f"{name}.json"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(run, indent=1) + "\n", encoding="utf-8")
            print(f"saved {path}", file=sys.stderr)
    print(report.markdown(run), end="")
    if options.chart:
        from benchmarks import chart

        chart.draw(run, options.chart)
    return int(bool(run["stopped"]) or any("failure" in case["results"][OURS] for case in run["cases"]))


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

    if not torch.cuda.is_available():
        sys.exit(
            f"the peers need a PyTorch that can use this GPU, and {torch.__version__} cannot; or pass --device cpu"
        )
    return "cuda"


def _measure(bench: Bench, names: list[str]) -> report.Record:
    goals, stopped = [], {}
    for name in names or suites():
        try:
            suite = importlib.import_module(f"benchmarks.{name}")
            here = [goal for goal in getattr(suite, "GOALS", []) if goal.device == bench.device]
            goals += [{"suite": name, **dataclasses.asdict(goal)} for goal in here]
            suite.run(bench)
        except Exception as failure:
            traceback.print_exc()
            stopped[name] = one_line(failure)
        for case in bench.cases:
            case.setdefault("suite", name)
    return {
        "command": " ".join(["python -m benchmarks", *names, "--device", bench.device, *["--quick"] * bench.quick]),
        "date": datetime.date.today().isoformat(),
        "quick": bench.quick,
        "machine": machine.describe(bench),
        "goals": goals,
        "stopped": stopped,
        "cases": bench.cases,
    }


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
