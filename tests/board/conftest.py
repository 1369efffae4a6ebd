import pytest
from support.ssh_lab import SshLab
from support.ssh_table import Row, prepare


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """Real SSH servers."""
    with SshLab(tmp_path_factory.mktemp("lab")) as servers:
        yield servers


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The home folder of a user who has never run ssh or devprof."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / ".ssh").mkdir()
    return tmp_path


@pytest.fixture
def configure(lab, home, monkeypatch):
    """Sets up what a row of the table would. Returns the home folders of the board's account and the guest's."""

    def apply(config="", **more):
        trial = prepare(lab, home, Row(None, config, **more))
        for name, value in trial.variables.items():
            monkeypatch.setenv(name, value)
        return trial.accounts

    return apply
