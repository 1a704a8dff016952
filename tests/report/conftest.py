import pytest

from tests.report.builders import everything, write_report


@pytest.fixture(scope="session")
def full_report(tmp_path_factory):
    """A drawn report with every figure and table in it. Drawing is slow, so tests share this."""
    out = tmp_path_factory.mktemp("report")
    write_report(everything(), out)
    return out
