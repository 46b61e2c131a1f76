import pytest

from support.checkout import Checkout
from support.desk import desk  # noqa: F401 - a fixture


@pytest.fixture
def checkout(tmp_path, capfd):
    checkout = Checkout(tmp_path.resolve() / "project", tmp_path, capfd)
    yield checkout
    checkout.close()
