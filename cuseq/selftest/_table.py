"""The checks' outcomes as a Markdown table, with each row printed as its check finishes."""

import time
from collections import Counter
from collections.abc import Sequence

from cuseq.selftest._checks import Check
from cuseq.selftest._judge import FAILED, PASSED, SKIPPED
from cuseq.selftest._worker import Worker


def print_table(checks: Sequence[Check], device: str) -> int:
    """Run the checks, print their table, and return the exit status."""
    widths = [15, max(len(check.title) for check in checks), 7, 7, 14]

    def print_row(*cells: str) -> None:
        padded = (cell.replace("|", "/").ljust(width) for cell, width in zip(cells, widths, strict=True))
        print(f"| {' | '.join(padded)} |", flush=True)

    print()
    print_row("implementation", "check", "result", "seconds", "note")
    print_row(*("-" * width for width in widths))
    counts: Counter[str] = Counter()
    with Worker(device) as worker:
        for check in checks:
            start = time.monotonic()
            result, note = worker.judge(check)
            print_row(check.implementation, check.title, result, f"{time.monotonic() - start:.1f}", note)
            counts[result] += 1
    print(f"\n{counts[PASSED]} passed, {counts[FAILED]} failed, {counts[SKIPPED]} skipped")
    return 0 if counts[PASSED] and not counts[FAILED] else 1
