"""Real labgrid labs of both releases, with real SSH servers as their boards and proxies."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.boards import SHELLS, console, free_port, make_key, no_penalties, ser2net, serving
from support.cli import devprof, wait_until
from support.farm import place, running_lab
from support.progress import RecordingProgress
from support.relay import Relay
from support.ssh_accounts import PASSWORD, Accounts, take_offered

from devprof.base.folders import state_dir
from devprof.base.progress import Progress, Task
from devprof.board.providers.labgrid.acquire import acquire_place
from devprof.board.providers.labgrid.board import PlaceBoard
from devprof.board.providers.labgrid.client import LabgridClient, lab_variables
from devprof.board.providers.labgrid.proxy import LabProxy
from devprof.board.providers.labgrid.route import Route
from devprof.board.session import open_session
from devprof.errors import AccessError, BoardError, DevprofError
from devprof.jobs.trust import trust_target
from devprof.target import Target

pytestmark = pytest.mark.board

# The name that an exporter gives as its proxy. The SSH configuration below leads it to loopback.
EXPORTER = socket.getfqdn()


class Server:
    """An sshd whose log tells where it has forwarded to. Its one account admits `key` and PASSWORD."""

    def __init__(self, stack, accounts, folder, name):
        self.port, self.log, self.key = free_port(), folder / f"{name}.log", make_key(folder / f"{name}.key")
        self.user = accounts.new("plain")
        self.home = accounts.home(self.user)
        settings = ["ListenAddress=127.0.0.1", "PidFile=none", "StrictModes=no", "UsePAM=yes", "LogLevel=DEBUG1"]
        settings += ["KexAlgorithms=curve25519-sha256@libssh.org", f"SetEnv=PATH={folder}/remote:/usr/bin:/bin"]
        settings += no_penalties()
        command = ["/usr/sbin/sshd", "-D", "-f", os.devnull, "-E", self.log, "-h", self.key, "-p", str(self.port)]
        stack.enter_context(serving([*accounts.enter, *command, *(f"-o{line}" for line in settings)], self.port))

    @contextlib.contextmanager
    def forwarding_to(self, *ports):
        """Checks that it forwards to just these during the block."""
        start = len(self.log.read_text())
        yield
        found = re.findall(r"direct_tcpip: .* target \S+ port (\d+)", self.log.read_text()[start:])
        assert set(map(int, found)) == set(ports)

    def host_entry(self, name, key):
        return f"Host {name}\n HostName 127.0.0.1\n Port {self.port}\n User {self.user}\n IdentityFile {key}\n"


def write_program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


class Site(contextlib.ExitStack):
    """A board with SSH and two consoles, the exporters' host `rack`, and the lab's `gate`."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.key = folder, make_key(folder / "key")
        accounts = Accounts(folder / "accounts", self.key)
        self.board, self.rack, self.gate = (Server(self, accounts, folder, name) for name in ("board", "rack", "gate"))
        self.raw = self.enter_context(Relay(self.enter_context(console(SHELLS["dash"], folder)))).port
        self.rfc2217 = self._ser2net()
        self._labs = {}

    def _ser2net(self):
        line = self.enter_context(Relay(self.enter_context(console(SHELLS["dash"], self.folder)), device=True))
        return self.enter_context(ser2net(self.folder, "rfc2217", re.search(r"/dev/[^?]*", line.url)[0]))

    def lab(self, release):
        if release not in self._labs:
            service = {"address": "127.0.0.1", "port": self.board.port, "username": self.board.user}
            groups = {
                "ssh": f"NetworkService: {json.dumps(service | {'password': PASSWORD})}",
                "raw": f"NetworkSerialPort: {{host: 127.0.0.1, port: {self.raw}, protocol: raw}}",
                "rfc2217": f"NetworkSerialPort: {{host: 127.0.0.1, port: {self.rfc2217}}}",
            }
            isolated = {f"far-{name}": text for name, text in groups.items()}
            places = {name: place(name, kind="board") for name in (*groups, *isolated)}
            places["not-connect"] = place("ssh", aliases=["ann:desk"])
            places["not-connected"] = place("unplugged")
            (folder := self.folder / str(release)).mkdir()
            self._labs[release] = self.enter_context(running_lab(folder, places, groups, isolated, release))
        return self._labs[release]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as made:
        yield made


ACCEPT_NEW = "StrictHostKeyChecking accept-new\n"


@pytest.fixture
def ssh_config(site, tmp_path, monkeypatch):
    """The user's own folders, in which `ssh` logs in to both proxies. The board is left to its password."""
    (config := tmp_path / ".ssh/config").parent.mkdir()
    known = tmp_path / "known_hosts"
    known.write_text(
        "".join(f"[127.0.0.1]:{at.port} {Path(f'{at.key}.pub').read_text()}" for at in (site.rack, site.gate))
    )
    hosts = site.rack.host_entry(EXPORTER, site.key) + site.gate.host_entry("gate", site.key)
    config.write_text(f"UserKnownHostsFile {known}\nIdentityFile none\n{ACCEPT_NEW}{hosts}")
    # labgrid-client runs ssh too, which would not look in $HOME.
    write_program(tmp_path / "bin/ssh", f'exec {shutil.which("ssh")} -F {config} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    for name, value in {"HOME": tmp_path, "XDG_STATE_HOME": tmp_path / "state", "LG_USERNAME": "ann"}.items():
        monkeypatch.setenv(name, str(value))
    return config


@pytest.fixture
def lab(request, site, ssh_config, monkeypatch):
    farm = site.lab(request.param)
    for name, value in farm.env.items():
        monkeypatch.setenv(name, value)
    return farm


def in_releases(*releases):
    """Runs a test in these releases of labgrid. CI has time only for the first."""
    later = [pytest.param(release, marks=pytest.mark.matrix) for release in releases[1:]]
    return pytest.mark.parametrize("lab", [releases[0], *later], indirect=True)


def acquired(url, progress=None, seconds=120):
    with acquire_place(Target(url=url, lock_timeout=seconds), Task("test", progress)) as lease:
        return lease.name


def log_in(name, progress=None):
    """To the board of a place, without acquiring it."""
    with (
        contextlib.closing(PlaceBoard(LabgridClient(lab_variables("ann")), name)) as board,
        contextlib.closing(board.connect(Target(url=f"labgrid://{name}"), Task("test", progress))) as shell,
    ):
        assert shell.query("echo $((6 * 7))").strip() == "42"


def records():
    return list((state_dir() / "labgrid").iterdir())


def after_waiting(url, obstacle, remove_it):
    progress = RecordingProgress()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(acquired, url, progress)
        wait_until(lambda: progress.notes or job.done())
        assert obstacle in progress.notes[0] and not job.done()
        remove_it()
        return job.result()


@in_releases(25, 26)
def test_a_place_that_the_user_holds_by_hand_is_waited_for_under_its_alias(lab):
    lab.client("-p", "not-connect", "acquire", user="ann")
    # This release would fail if devprof had released the place.
    name = after_waiting("labgrid://desk", "held by you", lambda: lab.client("-p", "desk", "release", user="ann"))
    assert (name, lab.holder(name), records()) == ("not-connect", None, [])


@in_releases(25)
def test_a_job_that_gives_up_names_the_obstacle_and_leaves_all_as_it_was(lab):
    token = lab.client("reserve", "--shell", "name=raw", user="bob").strip().rpartition("=")[2]
    with pytest.raises(BoardError, match=f"raw is held by the reservation {token}"):
        acquired("labgrid://raw", seconds=0)
    assert re.findall(r"owner: .*/(.*)", lab.client("reservations")) == ["bob"] and records() == []
    lab.client("cancel-reservation", token)


_HOLD_PLACE = """
import time
from devprof.base.progress import Task
from devprof.board.providers.labgrid.acquire import acquire_place
from devprof.target import Target
with acquire_place(Target(url="labgrid://not-connect"), Task("")):
    print("acquired", flush=True)
    time.sleep(300)
"""


@in_releases(26)
def test_a_resource_that_another_place_has_is_waited_for_until_that_job_is_killed(lab):
    with subprocess.Popen([sys.executable, "-c", _HOLD_PLACE], stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline() == b"acquired\n"
            assert after_waiting("labgrid://ssh", "held by the place not-connect", other.kill) == "ssh"
        finally:
            other.kill()
    assert records() == []


@in_releases(25)
def test_a_place_that_labgrid_refuses_is_not_waited_for(lab):
    with pytest.raises(BoardError, match=r"Cannot acquire .* not-connected: .*no matching remote resource"):
        acquired("labgrid://not-connected")
    assert records() == []


@in_releases(25)
def test_old_records_are_settled_and_release_only_their_own_places(lab, monkeypatch):
    lab.client("-p", "not-connect", "acquire", user="ann-devprof-1")
    lab.client("-p", "raw", "acquire", user="ann")
    (folder := state_dir() / "labgrid").mkdir(parents=True)
    for job, name in enumerate(["raw", "not-conn"]):
        variables = {"LG_USERNAME": f"ann-devprof-{job}", "LG_COORDINATOR": lab.env["LG_COORDINATOR"]}
        (folder / f"{job}.json").write_text(json.dumps({"variables": variables, "name": name, "token": ""}))
    (folder / "2.json").write_text("{")
    monkeypatch.setenv("LG_COORDINATOR", f"127.0.0.1:{free_port()}")
    with pytest.raises(BoardError, match="Check LG_COORDINATOR"):
        acquired("labgrid://raw")
    assert lab.holder("not-connect") is None and records() == []
    lab.client("-p", "raw", "release", user="ann")


@in_releases(25, 26)
def test_an_isolated_exporter_is_reached_through_its_host(lab, site):
    with site.rack.forwarding_to(site.board.port, site.raw, site.rfc2217), ThreadPoolExecutor() as pool:
        list(pool.map(log_in, ["far-ssh", "far-raw", "far-rfc2217"]))
    assert take_offered(site.board.home) == [PASSWORD] and take_offered(site.rack.home) == []


@pytest.mark.parametrize(("lab", "serial"), [(25, "raw"), (26, "rfc2217")], indirect=["lab"])
def test_lg_proxy_carries_the_console_and_the_exporter_carries_ssh(lab, serial, site, monkeypatch):
    monkeypatch.setenv("LG_PROXY", "gate")
    coordinator = int(lab.env["LG_COORDINATOR"].rpartition(":")[2])
    with (
        site.gate.forwarding_to(coordinator, getattr(site, serial)),
        site.rack.forwarding_to(site.board.port),
        ThreadPoolExecutor() as pool,
    ):
        list(pool.map(log_in, ["ssh", serial]))
    assert (state_dir() / "known_hosts").read_text().split()[0] == f"[127.0.0.1]:{site.board.port}"


@in_releases(26)
def test_a_dead_lg_proxy_is_named(lab, ssh_config, monkeypatch):
    ssh_config.write_text(f"Port {free_port()}\n{ssh_config.read_text()}")
    monkeypatch.setenv("LG_PROXY", "gate")
    with pytest.raises(BoardError, match=r"proxy gate \(LG_PROXY\).*Connection refused"):
        acquired("labgrid://ssh")


@pytest.mark.parametrize(("lab", "name"), [(25, "ssh"), (26, "far-ssh")], indirect=["lab"])
def test_a_reflashed_board_is_refused_until_its_place_is_trusted(lab, name, site):
    """Its key is kept under the same name from one connection to the next."""
    key_name = {"ssh": f"[127.0.0.1]:{site.board.port}", "far-ssh": f"{EXPORTER.lower()}/127.0.0.1:{site.board.port}"}
    state_dir().mkdir(parents=True)
    (state_dir() / "known_hosts").write_text(f"{key_name[name]} {Path(f'{site.key}.pub').read_text()}")
    take_offered(site.board.home)
    with pytest.raises(AccessError, match=f"has changed.*devprof targets trust labgrid://{name}$"):
        log_in(name)
    devprof("targets", "trust", f"labgrid://{name}")
    assert take_offered(site.board.home) == []
    with open_session(Target(url=f"labgrid://{name}?work_root={site.folder}/work"), Task("test")) as session:
        assert session.folder.startswith(f"{site.folder}/work/")


@pytest.mark.parametrize(("lab", "name"), [(26, "ssh"), (26, "far-ssh")], indirect=["lab"])
def test_a_places_password_waits_until_its_key_is_trusted(lab, name, site, ssh_config):
    ssh_config.write_text(ssh_config.read_text().replace(ACCEPT_NEW, ""))
    take_offered(site.board.home)
    with pytest.raises(AccessError, match=f"No password was sent.*devprof targets trust labgrid://{name}$"):
        log_in(name)
    devprof("targets", "trust", f"labgrid://{name}")
    assert take_offered(site.board.home) == []
    log_in(name)
    assert take_offered(site.board.home) == [PASSWORD]


@in_releases(26)
@pytest.mark.parametrize(("url", "words"), [("?kind=board", "6 labgrid places"), ("raw", "not reached over SSH")])
def test_what_cannot_be_trusted(lab, url, words):
    with pytest.raises(DevprofError, match=words) as caught:
        trust_target(Target(url=f"labgrid://{url}"), Task("test"))
    assert caught.value.exit_code == 2


def through(url, *proxies, progress=None, password=PASSWORD, **more):
    route = Route(url, password, proxies, is_console="serial" in url, **more)
    with (
        contextlib.closing(LabProxy(route, Target(url=url), Task("test", progress))) as proxy,
        contextlib.closing(proxy.connect()) as shell,
    ):
        return shell.query("echo $((6 * 7))").strip()


def board_url(site):
    return f"ssh://{site.board.user}@127.0.0.1:{site.board.port}"


def test_a_proxy_that_wants_a_password_never_gets_the_boards(site, ssh_config, monkeypatch):
    ssh_config.write_text(ssh_config.read_text().replace(str(site.key), "none"))
    monkeypatch.setenv("DEVPROF_PASSWORD", PASSWORD)
    with pytest.raises(AccessError, match=r"labgrid proxy gate.*DEVPROF_JUMP_PASSWORD"):
        through(board_url(site), "gate")
    assert take_offered(site.gate.home) == []


def test_a_wrong_password_is_tried_once_behind_each_exporter(site, ssh_config):
    take_offered(site.board.home)
    run = Progress()
    for key_name in ("one/board", "two/board", "one/board"):
        with pytest.raises(AccessError, match="through the labgrid proxy gate"):
            through(board_url(site), "gate", progress=run, password="wrong", key_name=key_name)
    assert take_offered(site.board.home) == ["wrong"] * 2


@pytest.mark.parametrize("scheme", ["ssh", "serial+socket"])
def test_a_proxy_that_cannot_reach_the_board_is_named(ssh_config, scheme):
    port = free_port()
    with pytest.raises(BoardError, match=f"proxy gate cannot reach 127.0.0.1:{port}: Connection refused"):
        through(f"{scheme}://127.0.0.1:{port}", "gate")


def test_a_dead_proxy_is_named_and_never_bypassed(site, ssh_config):
    dead, progress = f"127.0.0.1:{free_port()}", RecordingProgress()
    with pytest.raises(BoardError, match=f"Cannot use the labgrid proxy {dead}"):
        through(board_url(site), dead)
    with site.gate.forwarding_to(site.board.port):
        assert through(board_url(site), dead, "gate", progress=progress) == "42"
    assert "Trying gate" in progress.notes[0]


def test_an_address_on_one_interface_goes_through_labgrids_helper(site, ssh_config):
    """The real helper needs root, so this one only notes what it was asked."""
    asked = site.rack.home / "asked"
    write_program(site.folder / "remote/sudo", f'echo "$@" >{asked}; exec busybox nc "$4" "$5"')
    assert through(board_url(site), EXPORTER, interface="usb0") == "42"
    assert asked.read_text() == f"--non-interactive labgrid-bound-connect usb0 127.0.0.1 {site.board.port}\n"


_HOLD_TUNNELS = """
import sys, time
from devprof.base.progress import Task
from devprof.board.providers.labgrid.proxy import LabProxy
from devprof.board.providers.labgrid.route import Route
from devprof.target import Target
routes = [Route(url, sys.argv[1], ("gate",), is_console="serial" in url) for url in sys.argv[2:]]
proxies = [LabProxy(route, Target(url=route.url), Task("")) for route in routes]
shells = [proxy.connect() for proxy in proxies]
print("connected", flush=True)
time.sleep(100)
"""


def programs_with(variable):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if variable.encode() in (process / "environ").read_bytes():
                found.append((process / "comm").read_text().strip())
    return found


def test_tunnels_end_when_devprof_is_killed(site, ssh_config, tmp_path):
    command = [sys.executable, "-c", _HOLD_TUNNELS, PASSWORD, board_url(site), f"serial+socket://127.0.0.1:{site.raw}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"MARK": str(tmp_path)}) as process:
        try:
            assert process.stdout.readline() == b"connected\n"
            assert programs_with(f"MARK={tmp_path}").count("ssh") >= 4
        finally:
            process.kill()
    wait_until(lambda: programs_with(f"MARK={tmp_path}") == [], 20)
