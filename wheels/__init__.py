"""Builds, audits and tests the wheels of every platform, on one Linux machine with an x86-64 processor."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
DIST = ROOT / "dist"
WORK = ROOT / "build" / "wheels"
