"""A progress bar on standard error, which redraws one line in a terminal or a notebook."""

import sys
import time

_WIDTH = 20
_SECONDS_BETWEEN = 0.2


class Progress:
    """It prints nothing for its first `quiet_seconds`. If it has printed, `close` shows the last state."""

    def __init__(self, quiet_seconds: float) -> None:
        self._due = time.monotonic() + quiet_seconds
        self._state = 0, 0, ""
        self._printed = 0  # characters

    def update(self, done: int, total: int, text: str) -> None:
        """`text` follows the two numbers, so it starts with what they count."""
        self._state = done, total, text
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN
            self._print(end="")

    def close(self) -> None:
        if self._printed:
            self._print(end="\n")

    def _print(self, end: str) -> None:
        done, total, text = self._state
        bar = "#" * (_WIDTH * done // max(total, 1))
        line = f"[{bar:-<{_WIDTH}}] {done:,} of {total:,} {text}".ljust(self._printed)
        self._printed = len(line)
        print(f"\r{line}", end=end, file=sys.stderr, flush=True)
