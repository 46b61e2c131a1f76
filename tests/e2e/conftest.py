"""End-to-end tests: the real command, engine and agents. Only the model is scripted."""

import pytest


@pytest.fixture(autouse=True)
def _needs_engine(engine):
    pass
