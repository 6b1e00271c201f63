"""The batches that every performance figure is stated on."""

import numpy as np

# name: (sequences, median length, sigma of log length, longest)
WORKLOADS = {
    "queries": (4096, 5, 0.6, 32),
    "sentences": (256, 15, 0.7, 128),
    "documents": (64, 200, 0.8, 512),
    "speech": (32, 700, 0.5, 1600),
}


def lengths(name: str) -> np.ndarray:
    """Unsorted log-normal lengths, the same on every call."""
    count, median, sigma, longest = WORKLOADS[name]
    drawn = np.random.RandomState(0).lognormal(np.log(median), sigma, count)
    return np.clip(drawn.round(), 1, longest).astype(np.int64)
