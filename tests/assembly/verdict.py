"""Whether a shape works on a target."""

import signal

from tests.assembly.compilers import assemble
from tests.emulator import nvrtc


def fault_of(shape, target):
    """What is wrong, with the shape's macros, or None."""
    cause = _cause(shape, assemble(shape.source, target))
    return cause and f"{target}: {shape}: {cause}"


def _cause(shape, outcome):
    if outcome.status < 0:
        return f"the compiler crashed with {signal.Signals(-outcome.status).name}"
    if outcome.status:
        return f"it does not compile\n{outcome.log}"
    for function, threads in shape.threads.items():
        needs = nvrtc.resources_in(outcome.log, function)
        if not needs.fit(threads):
            return f"{threads} threads of {function} cannot have {needs.registers} registers each"
    return None
