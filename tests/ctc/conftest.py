import pytest

from cuseq._ops.ctc import lattice
from cuseq._ops.table import forget_choices


@pytest.fixture
def narrow_strips(monkeypatch):
    """Two warps, so that short targets take several strips."""
    monkeypatch.setattr(lattice, "STRIP_PAIRS", 64)
    forget_choices()
    yield
    forget_choices()
