import shutil

import pytest

from tests.sweeps.builders import Lab


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A finished study, not to be changed."""
    lab = Lab(tmp_path_factory.mktemp("finished"))
    assert lab.compare() == 0
    return lab.out


@pytest.fixture
def study(tmp_path, finished):
    """A copy of it, beside a copy of its data."""
    lab = Lab(tmp_path)
    shutil.copytree(finished, lab.out)
    return lab
