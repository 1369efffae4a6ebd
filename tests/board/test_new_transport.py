"""A transport is added by one module and one line, and gets each behaviour by stating a capability."""

import ast
import os
import shutil
from pathlib import Path

import pytest
from support import projects
from support.cli import devprof, measure

from devprof.base.progress import Progress, Task
from devprof.board import probe
from devprof.board.execute import BoardProcess, Launch
from devprof.board.providers import Provider
from devprof.board.sample import take_sample
from devprof.board.session import open_session
from devprof.board.stage import Stager, UserData
from devprof.board.transport import open_shell
from devprof.board.transport.local import LocalShell
from devprof.build.toolchain import find_toolchain
from devprof.engines.interface import InstalledProgram
from devprof.errors import BoardError, InputError, LinkLost
from devprof.jobs.clean import clean_target
from devprof.jobs.job import run_job
from devprof.jobs.machine import expected_machine
from devprof.jobs.trust import trust_target
from devprof.model import Code
from devprof.options.request import make_request
from devprof.target import Target, parse_address
from devprof.target.arch import host_arch
from devprof.target.schemes import SCHEMES, Scheme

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


@pytest.mark.compiler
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


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Registers a transport to this machine that states just the given capabilities, and returns a target for it."""

    def register(shell=None, **scheme):
        kind = type("ToyShell", (LocalShell,), {"kind": "toy", **(shell or {})})
        monkeypatch.setattr("devprof.board.transport.toy", lambda *_: kind(), raising=False)
        monkeypatch.setitem(SCHEMES, "toy", Scheme("devprof.board.transport:toy", "toy://", **scheme))
        return Target(name="toy", url="toy://", work_root=str(tmp_path / "root"))

    return register


@pytest.mark.compiler
@pytest.mark.parametrize("stated", [False, True])
class TestEachCapability:
    def test_a_board_is_identified_only_once_if_commands_start_slowly(self, toy, stated):
        scripts = []

        def query(shell, script):
            scripts.append(script)
            return LocalShell.query(shell, script)

        target = toy({"starts_commands_slowly": stated, "query": query})
        for _ in range(2):
            scripts.clear()
            with open_session(target, Task("test")):
                pass
        assert (scripts == []) == stated

    def test_a_reboot_is_recognised_if_it_can_reconnect(self, toy, stated):
        with open_session(toy({"can_reconnect": stated}), Task("test")) as session:
            boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            assert session.explain(LinkLost("Gone."), boot_id).code == Code.LINK_LOST
            assert (session.explain(LinkLost("Gone."), "an earlier boot").code == Code.BOARD_REBOOTED) == stated

    def test_silence_is_allowed_for_if_it_stalls_when_memory_is_low(self, toy, stated, monkeypatch):
        with open_session(toy({"stalls_when_memory_is_low": stated}), Task("test")) as session:
            Path(session.folder, "run").mkdir()
            link, field, allowed = session.agent.link, session.agent.field, []
            monkeypatch.setattr(session.agent, "field", lambda *what: 0 if "MemAvailable:" in what else field(*what))
            monkeypatch.setattr(link, "wait_for_notification", lambda seconds: allowed.append(link.stall_seconds > 0))
            BoardProcess(session, Launch(["/bin/sleep", "0.2"], {}, 20)).run(None)
            assert set(allowed) == {stated} and link.stall_seconds == 0

    def test_an_installed_program_is_fetched_for_its_symbols_over_a_fast_line(self, toy, stated, compile_c):
        program = compile_c("int main(void) { return 0; }")
        with open_session(toy({"rate": None if stated else 1e6}), Task("test")) as session:
            libraries, toolchain = probe.Libraries(session), find_toolchain(session.target.toolchain, session.isa)
            stager = Stager(session, libraries, probe.examine(session, libraries), toolchain, UserData())
            copies = stager.stage(InstalledProgram(str(program))).host_copies
        assert [copy.read_bytes() for copy in copies.values()] == [program.read_bytes()] * stated

    def test_a_dead_board_shows_before_the_build_if_it_connects_cheaply(self, toy, stated, tmp_path):
        def connect():
            raise BoardError("Nothing answers.", "Switch it on.")

        toy(connects_cheaply=stated)
        target = Target(name="toy", url="toy://", arch=host_arch().name)
        project = projects.project(tmp_path / "project", top="#error unfinished")
        result = run_job(make_request(project), target, connect, Task("test"), tmp_path / "out")
        assert result.status == ("unreachable" if stated else "build-failed")

    def test_the_hosts_cpu_and_devprofs_own_memory_count_if_it_runs_on_the_host(self, toy, stated):
        target = toy(runs_on_host=stated)
        machine = expected_machine(target, None)
        assert (machine and machine.cores) == (len(os.sched_getaffinity(0)) if stated else None)
        with open_session(target, Task("test")) as session:
            assert (take_sample(session).own_bytes > 0) == stated


def test_a_host_key_is_trusted_by_the_function_that_the_scheme_names(toy, monkeypatch):
    trusted = []
    with pytest.raises(InputError, match="not an SSH target"):
        trust_target(toy(), Task("test"))
    monkeypatch.setattr("devprof.board.transport.trust", lambda target, task: trusted.append(target), raising=False)
    trust_target(target := toy(trust="devprof.board.transport:trust"), Task("test"))
    assert trusted == [target]


@pytest.mark.compiler
def test_a_toy_provider(toy, monkeypatch):
    events = []

    class Rack(Provider):
        def has_board(self, target):
            return False

        def acquire(self, target, task, stack):
            events.append("acquired")
            stack.callback(events.append, "released")
            return target

        def power_cycle(self):
            events.append("cycled")
            return True

        def lost_link_hint(self):
            return "Check the rack."

    monkeypatch.setattr("devprof.board.providers.Rack", Rack, raising=False)
    target = toy(provider="devprof.board.providers:Rack")
    assert clean_target(target, Progress()).status == "ok" and events == []
    with open_session(target, Task("test"), power_cycle=True) as session:
        assert session.explain(LinkLost("Gone."), None).hint == "Check the rack."
        monkeypatch.setattr(Rack, "console_log", lambda self: "Kernel panic - not syncing\r\n")
        assert session.explain(LinkLost("Gone."), None).code == Code.KERNEL_PANIC
    assert events == ["acquired", "cycled", "released"]


# A transport may tell its own schemes apart.
OWN_FOLDERS = ("board/transport/serial/", "board/transport/ssh/")


def names_a_transport(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and node.value.rstrip(":/") in SCHEMES
    return isinstance(node, ast.Tuple | ast.List | ast.Set) and any(map(names_a_transport, node.elts))


def asks_for_a_name(source):
    """Whether the code compares anything with a scheme's name, which each `Shell.kind` also is."""
    operands = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare():
                operands += [node.left, *node.comparators]
            case ast.MatchValue():
                operands.append(node.value)
            case ast.Call(func=ast.Attribute(attr="startswith")):
                operands += node.args
    return any(map(names_a_transport, operands))


def test_nothing_outside_a_transport_asks_for_its_name():
    for bad in ("s.kind == 'ssh'", "t.scheme not in (None, 'local')", "url.startswith('virtual:')"):
        assert asks_for_a_name(bad)
    package, asking = ROOT / "devprof", set()
    for path in package.rglob("*.py"):
        name, source = path.relative_to(package).as_posix(), path.read_text()
        if not name.startswith(OWN_FOLDERS) and any(f'"{scheme}' in source for scheme in SCHEMES):
            asking |= {name} if asks_for_a_name(source) else set()
    assert asking == set()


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
