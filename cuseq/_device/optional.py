"""Packages that only some calls need."""

import importlib
from typing import Any


def require(module: str, install: str | None = None) -> Any:
    """Import `module`, or say in one line what to install; `install` names the package where the two differ."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ModuleNotFoundError(f"this needs {package}: pip install {install or package}", name=package) from None
