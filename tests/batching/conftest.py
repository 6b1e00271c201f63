import numpy as np
import pytest


@pytest.fixture
def wikipedia(shared):
    """Draws lengths from the histogram of BERT's Wikipedia samples."""
    counts = np.loadtxt(shared / "data/graphcore_histograms/wikipedia_512.txt")
    generator = np.random.default_rng(0)
    return lambda size: generator.choice(len(counts), size, p=counts / counts.sum()) + 1
