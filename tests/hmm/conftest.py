"""scikit-learn is too large for the GPU bundle. Where it is missing, the estimators are built on stand-ins.

No stand-in computes anything. A test that needs k-means, or more of scikit-learn, still fails to import it.
"""

import importlib
import importlib.util
import sys
from types import SimpleNamespace

import numpy as np


def check_random_state(seed):
    return seed if isinstance(seed, np.random.RandomState) else np.random.RandomState(seed)


STAND_INS = {
    "sklearn": SimpleNamespace(),
    "sklearn.base": SimpleNamespace(BaseEstimator=object),
    "sklearn.exceptions": SimpleNamespace(NotFittedError=AttributeError),
    "sklearn.utils": SimpleNamespace(check_random_state=check_random_state),
}

if not importlib.util.find_spec("sklearn"):
    sys.modules.update(STAND_INS)
    importlib.import_module("cuseq.hmm")
    for name in STAND_INS:
        del sys.modules[name]
