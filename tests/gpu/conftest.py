import pytest

from convlet import ConvletError
from convlet.backends.gpu import adapter


@pytest.fixture(scope="session")
def gpu():
    """Any adapter will do, also Mesa's software one."""
    try:
        return adapter.find()
    except ConvletError as error:
        pytest.skip(str(error))
