"""Build and audit the wheels, into `dist`; or test those that this machine can run."""

import argparse
import sys

from wheels import DIST, ROOT, machines
from wheels.auditing import audit
from wheels.building import build
from wheels.targets import LINUX, LINUX_ON_ARM, OLDEST_PYTHON, PLATFORMS, STABLE_PYTHON, WINDOWS, Platform, targets_of

_MACHINES = {LINUX: machines.natively, WINDOWS: machines.under_wine, LINUX_ON_ARM: machines.under_qemu}
_LATER_PYTHON = "3.14"  # to show that the stable ABI serves it


def _build(platforms: list[Platform]) -> int:
    targets = targets_of(platforms)
    build(targets)
    for target in targets:
        audit(target)
    return 0


def _test(platforms: list[Platform]) -> int:
    """Each Python runs the self-test and the demo, and one of each platform the kernels' tests too."""
    outcomes = {}
    for platform in platforms:
        if platform not in _MACHINES:
            outcomes[platform.tag] = "untested, since it cannot run here"
            continue
        for version in (OLDEST_PYTHON, _LATER_PYTHON, STABLE_PYTHON):
            python = _MACHINES[platform](version)
            options = ["--tests", *python.for_pytest] if version == STABLE_PYTHON else []
            failed = python.run(ROOT / "wheels" / "trial.py", DIST, *options)
            outcomes[f"{platform.tag}, Python {version}"] = "FAILED" if failed else "passed"
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome}")
    return "FAILED" in outcomes.values()


def _main() -> int:
    actions = {"build": _build, "test": _test}
    named = {platform.name: platform for platform in PLATFORMS}
    parser = argparse.ArgumentParser(prog="python -m wheels", description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("--platforms", nargs="+", choices=named, default=named, help="by default, all")
    arguments = parser.parse_args()
    return actions[arguments.action]([named[name] for name in arguments.platforms])


if __name__ == "__main__":
    sys.exit(_main())
