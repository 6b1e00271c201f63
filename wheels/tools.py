"""Runs the packaging tools of this virtual environment."""

import subprocess
import sys
from pathlib import Path


def run_tool(module: str, *arguments: str | Path, env: dict[str, str] | None = None) -> str:
    """Return what it prints. Its errors are shown, and raise."""
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=env).stdout
