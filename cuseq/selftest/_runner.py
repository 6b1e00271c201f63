"""Runs the checks, and prints a row of a Markdown table as each finishes.

They run in another process, since a faulty kernel may hang its process or corrupt its CUDA context.
"""

import multiprocessing
import signal
import time
from collections import Counter
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from cuseq.selftest._checks import Check
from cuseq.selftest._judge import FAILED, PASSED, SKIPPED, Outcome, judge

TIMEOUT_SECONDS = 45  # for starting, compiling and running one check
_SPAWN = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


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


class Worker:
    """Runs checks in one child process until a check fails, and then starts a fresh process."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._process: BaseProcess | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    def judge(self, check: Check) -> Outcome:
        process = self._process or self._start()
        try:
            self._pipe.send(check)
            answered = self._pipe.poll(TIMEOUT_SECONDS)
            outcome = self._pipe.recv() if answered else Outcome(FAILED, f"no answer in {TIMEOUT_SECONDS} s")
        except (EOFError, ConnectionError):
            process.join()
            outcome = Outcome(FAILED, f"its process died with status {process.exitcode}")
        if outcome.result == FAILED:
            self._stop()
        return outcome

    def _start(self) -> BaseProcess:
        self._pipe, far_end = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_run_checks, args=(far_end, self._device))
        self._process.start()
        far_end.close()  # or the pipe would stay open when the process dies
        return self._process

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _run_checks(pipe: Connection, device: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    while True:
        pipe.send(judge(pipe.recv(), device))
