"""What the demo says about its run."""

import contextlib
import logging
import time
from collections.abc import Iterator


class Summary(logging.Handler):
    """Counts the work, and hears from the `cuseq` logger which kernels did it."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self._kernels: dict[str, None] = {}
        self._rows = self._padded_rows = 0
        self._seconds = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if kernel := getattr(record, "kernel", None):
            self._kernels[kernel] = None

    @contextlib.contextmanager
    def counting(self, texts: list[str]) -> Iterator[None]:
        """Surrounds the tagging of one batch."""
        logger = logging.getLogger("cuseq")
        level, start = logger.level, time.perf_counter()
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)
        self._seconds += time.perf_counter() - start
        self._rows += sum(map(len, texts))
        self._padded_rows += len(texts) * max(map(len, texts))

    def __str__(self) -> str:
        avoided = self._padded_rows - self._rows
        return (
            f"device: {self._device}\n"
            f"kernels: {', '.join(self._kernels) or 'none'}\n"
            f"speed: {self._rows / (self._seconds or 1):,.0f} rows a second ({self._rows:,} in {self._seconds:.2f} s)\n"
            f"padding avoided: {avoided:,} rows, {avoided / (self._padded_rows or 1):.0%} of the padded batches"
        )
