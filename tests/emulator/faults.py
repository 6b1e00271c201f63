"""Plants a fault in a kernel, to prove that the tests would notice one."""

import faulthandler
import os
import signal
import warnings

from tests.emulator.build import BuildError

NOTICED, PASSED, NOT_PLANTED, DOES_NOT_BUILD = range(100, 104)  # any other exit is a crash


def assert_noticed(emulator, check, old, new, occurrence=0):
    """`check()` must pass, and must fail or crash once that occurrence of `old` in a kernel is replaced by `new`."""
    check()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the child needs none of the parent's threads
        child = os.fork()  # a broken kernel may write anywhere
    if not child:
        os._exit(_outcome(emulator, check, old, new, occurrence))
    outcome = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert outcome != NOT_PLANTED, f"no kernel that ran holds {old!r}"
    assert outcome != DOES_NOT_BUILD, f"{new!r} does not compile"
    assert outcome != PASSED, f"replacing {old!r} by {new!r} went unnoticed"


def _outcome(emulator, check, old, new, occurrence):
    planted = []

    def edit(source):
        parts = source.split(old)
        if len(parts) < occurrence + 2:
            return source
        planted.append(True)
        return old.join(parts[: occurrence + 1]) + new + old.join(parts[occurrence + 1 :])

    faulthandler.disable()
    signal.alarm(120)
    emulator.edit = edit
    try:
        check()
    except BuildError:
        return DOES_NOT_BUILD
    except BaseException:
        return NOTICED if planted else NOT_PLANTED
    return PASSED if planted else NOT_PLANTED
