"""Lists the public names, for the tests that hold each of them to a rule."""

import importlib
import inspect
from typing import NamedTuple

MODULES = ("cuseq", "cuseq.hmm", "cuseq.torch", "cuseq.paddle", "cuseq.bert", "cuseq.distributed")
RETURNED_ONLY = {"Route"}  # their constructors are private


class Entry(NamedTuple):
    name: str
    signature: str
    value: object


def entries():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(set(module.__all__) - {"__version__"}, key=lambda name: (name.lower(), name)):
            value = getattr(module, name)
            signature = "" if name in RETURNED_ONLY else _signature(value)
            yield Entry(f"{module.__name__}.{name}", signature, value)
            if inspect.isclass(value):
                yield from _members(f"{module.__name__}.{name}", value)


def _members(owner, cls):
    """What a class inherits from a public one is listed there. scikit-learn adds the `set_..._request` methods."""
    bases = [base for base in cls.__mro__[1:] if base.__module__.startswith("cuseq") and base.__module__ not in MODULES]
    ours = {name for base in (cls, *bases) for name in vars(base) if not name.endswith("_request")}
    for name in sorted(ours - set(cls._fields if issubclass(cls, tuple) else ())):
        if name == "__call__" or not name.startswith("_"):
            value = getattr(cls, name)
            if not isinstance(value, bool):  # an attribute's default, which the class's own docstring describes
                yield Entry(f"{owner}.{name}", _signature(value), value)


def _signature(value):
    """The parameters and their defaults. Annotations are left out: they print differently in each Python."""
    if not callable(value):
        return ""
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))
