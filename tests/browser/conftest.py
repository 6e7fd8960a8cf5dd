import pytest

from scripts.dashboard import Dashboard


@pytest.fixture
def dashboard(browser):
    with Dashboard() as started:
        yield started
        assert "Traceback" not in started.log.read_text()
