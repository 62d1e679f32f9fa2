import pytest


@pytest.fixture(autouse=True)
def own_cache(throwaway_cache):
    """Nearly every test here compiles a model of its own."""
