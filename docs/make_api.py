"""Prints docs/api.md from the public docstrings."""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

MODULES = ("cuseq", "cuseq.torch", "cuseq.paddle", "cuseq.bert", "cuseq.distributed")
RETURNED_ONLY = {"Route"}  # their constructors are private


class Entry(NamedTuple):
    name: str
    signature: str
    text: str
    member: bool = False


def entries() -> Iterator[Entry]:
    for module in map(importlib.import_module, MODULES):
        for name in sorted(set(module.__all__) - {"__version__"}, key=lambda name: (name.lower(), name)):
            value = getattr(module, name)
            signature = "" if name in RETURNED_ONLY else _signature(value)
            yield Entry(f"{module.__name__}.{name}", signature, inspect.getdoc(value) or "")
            if inspect.isclass(value):
                yield from _members(f"{module.__name__}.{name}", value)


def page() -> str:
    lines = ["# API", "", "Made from the docstrings by `make docs`. Every other name is private."]
    module = None
    for entry in entries():
        if not entry.member and module != (module := entry.name.rpartition(".")[0]):
            lines += ["", f"## {module}"]
        title = entry.name.removeprefix(f"{module}.") + entry.signature
        lines += ["", f"{'####' if entry.member else '###'} `{title}`", "", _markdown(entry.text)]
    return "\n".join(lines) + "\n"


def _members(owner: str, cls: type) -> Iterator[Entry]:
    ours = {name for base in cls.__mro__ if base.__module__.startswith("cuseq") for name in vars(base)}
    for name in sorted(ours - set(cls._fields if issubclass(cls, tuple) else ())):
        if name == "__call__" or not name.startswith("_"):
            value = getattr(cls, name)
            yield Entry(f"{owner}.{name}", _signature(value), inspect.getdoc(value) or "", member=True)


def _signature(value: Any) -> str:
    """The parameters and their defaults. Annotations are left out: they print differently in each Python."""
    if not callable(value):
        return ""
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def _markdown(text: str) -> str:
    """The docstring, with each section of arguments or attributes as a list."""
    lines, listing = [], False
    for line in text.splitlines():
        listing = listing and (not line or line.startswith(" "))
        if line in ("Args:", "Attributes:"):
            listing = True
        elif listing and line and not line.startswith(" " * 5):
            names, _, meaning = line.strip().partition(": ")
            lines.append(f"- `{names}`: {meaning}")
        else:
            lines.append(f"  {line.strip()}" if listing and line else line)
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
