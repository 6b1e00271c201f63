"""A saved run as Markdown: the goals first, then a table for each job."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from benchmarks import memory
from benchmarks.harness import OURS, duration

Record = dict[str, Any]


class Outcome(NamedTuple):
    """How a goal's cases came out. A ratio is the baseline's time over ours."""

    ratios: list[float]
    unmeasured: int
    heavier: int  # cases in which we needed more memory than the goal allows


def cases_of(goal: Record, cases: list[Record]) -> list[Record]:
    of_job = (case for case in cases if case["job"] == goal["job"])
    return [case for case in of_job if all(case["labels"].get(k) in kept for k, kept in goal["where"].items())]


def outcome(goal: Record, cases: list[Record]) -> Outcome:
    ratios, unmeasured, heavier = [], 0, 0
    for case in cases_of(goal, cases):
        ours = case["results"][OURS]
        timed = {name: result for name, result in case["results"].items() if "seconds" in result}
        baselines = [timed[name] for name in goal["baselines"] if name in timed]
        if goal.get("limit"):
            baselines = [{"seconds": goal["limit"], "peak_bytes": None}]
        if not baselines or "seconds" not in ours:
            unmeasured += 1
            continue
        fastest = min(baselines, key=lambda result: result["seconds"])
        ratios.append(fastest["seconds"] / ours["seconds"])
        allowed = (fastest["peak_bytes"] or 0) * (goal["memory"] or 1) + memory.RESOLUTION
        heavier += (ours["peak_bytes"] or 0) > allowed
    return Outcome(ratios, unmeasured, heavier)


def markdown(run: Record) -> str:
    jobs = dict.fromkeys(case["job"] for case in run["cases"])
    parts = [_heading(run)]
    if run["goals"]:
        header = ["job", "baseline", "cases", "geometric mean", "worst case", "goal", "verdict"]
        parts.append(_table(header, (_goal_row(goal, run["cases"]) for goal in run["goals"])))
    parts += [
        _job(job, [case for case in run["cases"] if case["job"] == job], "card" in run["machine"]) for job in jobs
    ]
    parts += [f"The suite `{suite}` stopped early: {failure}" for suite, failure in run["stopped"].items()]
    parts += [f"The rest of `{suite}` was skipped: {reason}" for suite, reason in run.get("skipped", {}).items()]
    return "\n\n".join(parts) + "\n"


def hardware(run: Record) -> str:
    machine = run["machine"]
    return machine.get("card") or f"{machine['cpu']}, {machine['cores']} cores"


def baseline_of(goal: Record) -> str:
    if goal.get("limit"):
        return f"a limit of {duration(goal['limit'])}"
    *others, last = goal["baselines"]
    return f"the {'faster' if len(others) == 1 else 'fastest'} of {', '.join(others)} and {last}" if others else last


def times(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}×"


def _heading(run: Record) -> str:
    machine = run["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    warning = " **A quick run: its times mean nothing.**" * run["quick"]
    return (
        f"Measured on {hardware(run)} by `{run['command']}`, {run['date']}.{warning}\n"
        f"{versions}; kernel sources {machine['kernels']}; CPU: {machine['cpu kernels']}.\n"
        "A ratio is the baseline's time over cuseq's: above 1, cuseq is faster."
    )


def _goal_row(goal: Record, cases: list[Record]) -> list[str]:
    ratios, unmeasured, heavier = outcome(goal, cases)
    baseline = baseline_of(goal)
    counted = f"{len(ratios)} of {len(ratios) + unmeasured}" if unmeasured else str(len(ratios))
    if not ratios:
        return [goal["title"], baseline, counted, "", "", f"{goal['ratio']:.3g}×", "not measured"]
    mean = statistics.geometric_mean(ratios)
    shortfalls = {
        "short": mean < goal["ratio"],
        f"a case is under {goal['worst']:.3g}×": min(ratios) < goal["worst"],
        f"more memory in {heavier}": goal["memory"] and heavier,
        "incomplete": unmeasured,
    }
    verdict = "; ".join(text for text, holds in shortfalls.items() if holds) or "met"
    return [goal["title"], baseline, counted, times(mean), times(min(ratios)), f"{goal['ratio']:.3g}×", verdict]


def _job(job: str, cases: list[Record], on_gpu: bool) -> str:
    labels = list(dict.fromkeys(label for case in cases for label in case["labels"]))
    names = list(dict.fromkeys(name for case in cases for name, r in case["results"].items() if "absent" not in r))
    rows = (
        [str(case["labels"].get(label, "")) for label in labels] + [_cell(case, name) for name in names]
        for case in cases
    )
    failures = dict.fromkeys(
        f"- {name} {'was not run' if result.get('absent') else 'failed'}: {result['failure']}."
        for case in cases
        for name, result in case["results"].items()
        if "failure" in result
    )
    if not names and not failures:  # figures that are not times
        return f"### {job}\n\n{_table(labels, rows)}"
    ours = [case["results"][OURS] for case in cases]
    warm_up = max((result["first_call_s"] - result["seconds"] for result in ours if "seconds" in result), default=0)
    caption = "The median time of a whole call, the ratio, and peak memory."
    caption += f" Compiling added at most {warm_up:.2f} s to cuseq's first call." * on_gpu
    return "\n\n".join(filter(None, [f"### {job}", caption, _table(labels + names, rows), "\n".join(failures)]))


def _cell(case: Record, name: str) -> str:
    results = case["results"]
    result = results.get(name, {})
    if "seconds" not in result:
        return "failed" if result and "absent" not in result else ""
    parts = [duration(result["seconds"])]
    if name != OURS and "seconds" in results[OURS]:
        parts.append(f"**{times(result['seconds'] / results[OURS]['seconds'])}**")
    if case.get("shows_errors"):
        parts.append(f"off by {result['error']:.0e}")
    if result["peak_bytes"] is not None:
        parts.append(f"{result['peak_bytes'] / 1e6:,.{0 if result['peak_bytes'] >= 1e7 else 1}f} MB")
    return ", ".join(parts)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
