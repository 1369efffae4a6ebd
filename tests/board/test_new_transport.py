"""A transport is added by one module and one line."""

import shutil
from pathlib import Path

import pytest
from support.cli import devprof, measure

from devprof.base.progress import Task
from devprof.board.transport import open_shell
from devprof.errors import InputError
from devprof.target import Target, parse_address
from devprof.target.schemes import SCHEMES

ROOT = Path(__file__).parents[2]
MODULE = """
from devprof.board.transport.local import ProcessChannel
from devprof.board.transport.shell import CommandShell


class ToyShell(CommandShell):
    kind = "toy"

    def __init__(self, target, task, passwords):
        task.note(f"Playing with {target.address.host}.")

    def spawn(self, script):
        return ProcessChannel(["/bin/sh", "-c", script], {"PATH": "/usr/bin:/bin"})

    def end_input(self, channel):
        channel.end_input()

    def close(self):
        pass
"""
LIST = "SCHEMES: dict[str, Scheme] = {\n"
LINE = '    "toy": Scheme("devprof.board.transport.toy:ToyShell", "toy://box", _names_host),\n'


def test_a_toy_transport(tmp_path):
    copy = tmp_path / "copy"
    for name in ("devprof", "targets", "firmware_hooks"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "devprof/board/transport/toy.py").write_text(MODULE)
    schemes = copy / "devprof/target/schemes.py"
    schemes.write_text(schemes.read_text().replace(LIST, LIST + LINE))
    there, url = {"cwd": copy, "env": {"PYTHONPATH": str(copy)}}, f"toy://box?work_root={tmp_path}"

    result = measure("/bin/true", "-t", url, **there)
    assert (result["status"], result["board"]["transport"]) == ("ok", "toy")
    assert result["rss"]["peak_bytes"] > 0
    assert "toy://box" in devprof("flash-and-measure", "/bin/true", "-t", "toy://", code=2, **there).stderr
    assert "known scheme" in devprof("flash-and-measure", "/bin/true", "-t", url, code=2).stderr


@pytest.mark.parametrize(
    ("url", "words"),
    [("rlogin://board", "known scheme"), ("virtual://", "no transport"), ("labgrid://place", "no transport")],
)
def test_a_scheme_without_a_transport_is_never_a_local_shell(url, words):
    with pytest.raises(InputError, match=words):
        open_shell(Target(name="t", url=url), Task("test"))


@pytest.mark.parametrize("name", SCHEMES)
def test_each_example_is_a_complete_address(name):
    for url in SCHEMES[name].example.split(" or "):
        assert parse_address(url).scheme == name
