import pytest


@pytest.fixture
def survey(emulator):
    from tests.assembly.shapes import Survey

    return Survey(emulator)
