"""One line on standard error that says how far a long load has come. A short load prints nothing."""

import sys
import time

QUIET_SECONDS = 2.0
_SECONDS_BETWEEN = 0.5


class Progress:
    def __init__(self, name: str, is_shown: bool) -> None:
        self.total = 0
        self._name, self._done, self._has_printed = name, 0, False
        self._due = time.monotonic() + QUIET_SECONDS if is_shown else float("inf")

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._has_printed:
            self._print(end="\n")

    def add(self, count: int) -> None:
        self._done += count
        if time.monotonic() >= self._due:
            self._due, self._has_printed = time.monotonic() + _SECONDS_BETWEEN, True
            self._print(end="")

    def _print(self, end: str) -> None:
        line = f"{self._name}: {self._done:,} of {self.total:,} n-grams ({self._done / max(self.total, 1):.0%})"
        print(f"\r{line}", end=end, file=sys.stderr, flush=True)
