"""The README's chart of a saved run: how many times as fast as its baselines cuseq is.

One panel has a row for each goal. The dense shapes have a panel of their own, with a row for each shape.
"""

import re
import statistics
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks import report

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#c2570c", "#57606a"
_ROW_INCHES, _MARGIN_INCHES = 0.36, 0.85

Goals = list[report.Record]


def draw(run: report.Record, path: Path) -> None:
    cases = run["cases"]
    goals = [goal for goal in run["goals"] if not goal.get("limit") and report.outcome(goal, cases).ratios]
    if not goals:
        raise ValueError("this run measured no goal against a baseline, so there is nothing to draw")
    dense = [goal for goal in goals if goal.get("suite") == "dense"]
    ragged = [goal for goal in goals if goal not in dense]
    panels = [(_draw_goals, ragged, len(ragged))] if ragged else []
    if dense:
        panels.append((_draw_shapes, dense, len(_shapes(dense, cases)) + 1))
    heights = [_MARGIN_INCHES + _ROW_INCHES * rows for *_, rows in panels]
    figure = Figure(figsize=(9, 0.4 + sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=[rows for *_, rows in panels])
    for axes, (draw_panel, its_goals, _) in zip(grid[:, 0], panels, strict=True):
        draw_panel(axes, its_goals, cases)
    figure.suptitle(f"Whole calls on {report.hardware(run)}" + ("" if "card" in run["machine"] else " (no GPU)"))
    # Text stays text, and the same run gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cuseq"}):
        figure.savefig(path, metadata={"Date": None})


def _draw_goals(axes: Axes, goals: Goals, cases: list[report.Record]) -> None:
    for row, goal in enumerate(goals):
        ratios = report.outcome(goal, cases).ratios
        mean = statistics.geometric_mean(ratios)
        axes.barh(row, mean - 1, left=1, height=0.6, color=_BLUE if mean >= 1 else _GREY, alpha=0.45)
        axes.plot(ratios, [row] * len(ratios), ".", color=_BLUE)
        _write_beside(axes, row, mean)
    _finish(axes, "Ragged batches and single sequences", list(map(_goal_label, goals)), ticks=(1, 3))
    axes.set_xlabel("speed-up over the fastest baseline (bar: geometric mean; dots: cases)")


def _draw_shapes(axes: Axes, goals: Goals, cases: list[report.Record]) -> None:
    shapes, height, key = _shapes(goals, cases), 0.72 / len(goals), []
    for column, (goal, colour) in enumerate(zip(goals, (_BLUE, _ORANGE), strict=False)):
        for row, its_cases in enumerate([*shapes.values(), cases]):
            if ratios := report.outcome(goal, its_cases).ratios:
                mean, offset = statistics.geometric_mean(ratios), height * (column + 0.5) - 0.36
                axes.barh(row + offset, mean - 1, left=1, height=height, color=colour, alpha=0.45)
                _write_beside(axes, row, mean, column, colour)
        key.append(Patch(color=colour, alpha=0.45, label=goal["title"].rpartition(", ")[2]))
    title = f"Dense batches of published models, against {report.baseline_of(goals[0])}"
    _finish(axes, title, [*shapes, "geometric mean"], ticks=(1, 1.5, 2, 3, 5, 7))
    axes.get_yticklabels()[-1].set_weight("bold")
    axes.legend(handles=key, loc="upper center", bbox_to_anchor=(0.5, -0.05), ncols=len(key), frameon=False)


def _shapes(goals: Goals, cases: list[report.Record]) -> dict[str, list[report.Record]]:
    """The cases of each row, by its label."""
    shapes: dict[str, list[report.Record]] = {}
    for goal in goals:
        for case in report.cases_of(goal, cases):
            shapes.setdefault("{shape} ({layers}, H = {H:,})".format_map(case["labels"]), []).append(case)
    return shapes


def _write_beside(axes: Axes, row: int, ratio: float, column: int = 0, colour: str = "black") -> None:
    place = {"xycoords": axes.get_yaxis_transform(), "xytext": (4 + 40 * column, 0), "textcoords": "offset points"}
    axes.annotate(report.times(ratio), (1, row), **place, va="center", weight="bold", color=colour)


def _finish(axes: Axes, title: str, labels: list[str], ticks: tuple[float, ...]) -> None:
    axes.set_title(title, loc="left", fontsize=10, weight="bold")
    axes.set_yticks(range(len(labels)), labels)
    axes.axvline(1, color=_GREY, linewidth=1)
    axes.use_sticky_edges = False
    axes.set(xscale="log", ylim=(len(labels) - 0.5, -0.5))
    axes.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=ticks))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.spines[["left", "right", "top"]].set_visible(False)


def _goal_label(goal: report.Record) -> str:
    baseline = re.sub(r"(\w+) packed or \1 padded", r"\1 (packed or padded)", " or ".join(goal["baselines"]))
    return goal["title"] if baseline in goal["title"] else f"{goal['title']}\nagainst {baseline}"
