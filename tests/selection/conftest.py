import pytest

from support.checkout import Checkout
from support.desk import desk  # noqa: F401 - a fixture


@pytest.fixture
def checkout(tmp_path):
    checkout = Checkout(tmp_path.resolve() / "project", tmp_path)
    yield checkout
    checkout.close()
