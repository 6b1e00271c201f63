"""`make test-oldest` has neither pandas nor polars."""

import pytest


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def pl():
    return pytest.importorskip("polars")
