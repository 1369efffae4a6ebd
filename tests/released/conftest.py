import pytest
from support import releases


@pytest.fixture(scope="session")
def code_of(tmp_path_factory):
    """The folder of each release's own code, to put on PYTHONPATH."""
    return {release: releases.extract(release, tmp_path_factory.mktemp(release)) for release in releases.RELEASES}


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    """`python -m` looks in the working folder before PYTHONPATH."""
    monkeypatch.chdir(tmp_path)
