import pytest

from skyspeck.imagery.notices import forget_notes


@pytest.fixture(autouse=True)
def fresh_notes():
    forget_notes()
