import pytest


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    return tmp_path_factory.mktemp("traces")


@pytest.fixture
def shared_traces(home, recorded):
    """The real target answers each prompt once for all tests."""
    (home / "traces").symlink_to(recorded)
