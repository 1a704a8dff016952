import pytest

from tests.sweeps.builders import Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)
