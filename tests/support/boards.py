"""Virtual boards, and SSH servers and consoles on this machine."""

import contextlib
import functools
import getpass
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from devprof import api
from devprof.base.progress import Task
from devprof.board.agent.transfer import HostFile
from devprof.board.deploy import deploy
from devprof.board.transport import open_shell
from devprof.target import load_target
from support.cli import wait_until

# The applets of a stock Yocto BusyBox that devprof could have a use for.
YOCTO_APPLETS = (
    "ash awk cat chmod cp cut dd df dmesg echo env expr grep gunzip gzip hexdump id kill ln ls md5sum mkdir mv od "
    "printf rm sed sh sha256sum sleep stat stty test tr uname"
)


class Board:
    def __init__(self, target, running):
        self.target, self.running = str(target), running
        self.env = {"DEVPROF_PASSWORD": running.password}

    @contextlib.contextmanager
    def shell(self):
        with contextlib.closing(
            open_shell(load_target(self.running.ssh), Task("test"), self.running.password)
        ) as shell:
            yield shell

    def sh(self, script):
        with self.shell() as shell:
            return shell.query(script)


@contextlib.contextmanager
def virtual_board(folder, kind, memory=None, swap=None, settings=""):
    """Yields a board that is up. `settings` is more TOML for its file, such as `cma` and a [virtual] table."""
    target = folder / f"{folder.name}.toml"
    target.write_text(f'extends = "{kind}"\nswap = "{swap or 0}"\n{settings}')
    try:
        yield Board(target, api.board_up(target, memory=memory))
    finally:
        api.board_down(target)


def send(session, contents):
    """Deploys files that hold the given bytes."""
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for number, (name, data) in enumerate(contents.items()):
            Path(folder, str(number)).write_bytes(data)
            files[name] = HostFile.of(Path(folder, str(number)))
        return deploy(session, files)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(command, port, **options):
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            wait_until(lambda: port is None or listening(port))
            yield process
        finally:
            process.kill()


SER2NET_MODES = {"raw": "tcp", "telnet": "telnet,tcp", "rfc2217": "telnet(rfc2217),tcp"}


def _is_listening(port):
    """Whether a port is open. It does not connect, which would take the console."""
    with open("/proc/net/tcp") as table:
        return f"0100007F:{port:04X} 00000000:0000 0A" in table.read()


@contextlib.contextmanager
def ser2net(folder, mode, device):
    """Serves a serial device on loopback, and yields the port."""
    port = free_port()
    (folder / "ser2net.yaml").write_text(
        "connection: &board\n"
        f"  accepter: {SER2NET_MODES[mode]},127.0.0.1,{port}\n"
        f"  connector: serialdev(nouucplock),{device},9600n81,local\n"
        "  options:\n"
        "    mdns: false\n"
        "    banner: '\\r\\nser2net port \\p device \\d [\\B] (Debian GNU/Linux)\\r\\n\\r\\n'\n"
    )
    with serving(["/usr/sbin/ser2net", "-n", "-u", "-c", folder / "ser2net.yaml"], None):
        wait_until(lambda: _is_listening(port))
        yield port


def make_key(path, kind="ed25519"):
    for stale in (path, path.with_suffix(".pub")):
        stale.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", path], check=True)
    return path


@functools.cache
def no_penalties():
    """The settings that keep sshd from shutting out loopback after failed logins, as it does from OpenSSH 9.8 on."""
    setting = "PerSourcePenalties=no"
    trial = subprocess.run(["/usr/sbin/sshd", "-t", "-f", os.devnull, f"-o{setting}"], capture_output=True, text=True)
    return () if "Bad configuration option" in trial.stderr else (setting,)


class Sshd:
    """OpenSSH on loopback, with no SFTP. It admits the present user with `self.key`."""

    def __init__(self, folder):
        self.folder, self.port, self.key = folder, free_port(), make_key(folder / "user_key")
        self.url = f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"

    def running(self, *options, host_key="ed25519"):
        """Runs the server during a block, with a new host key each time."""
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        settings = [
            f"AuthorizedKeysFile={self.key}.pub",
            "StrictModes=no",
            "PidFile=none",
            "ListenAddress=127.0.0.1",
            "MaxStartups=200",
        ]
        settings += [
            "PasswordAuthentication=no",
            "KbdInteractiveAuthentication=no",
            "UsePAM=yes" if os.geteuid() == 0 else "UsePAM=no",
        ]
        # An empty home keeps the user's own start-up files, which can be slow, out of each command.
        settings += [f"SetEnv=HOME={self.folder}", *options, *no_penalties()]
        key = make_key(self.folder / "host_key", host_key)
        return serving(
            ["/usr/sbin/sshd", "-D", "-f", os.devnull, "-h", key, "-p", str(self.port), *(f"-o{s}" for s in settings)],
            self.port,
        )

    def target(self, name="board", ssh=""):
        path = self.folder / f"{name}.toml"
        path.write_text(
            f'url = "{self.url}"\nwork_root = "{self.folder}/{name}"\n[ssh]\nidentity_file = "user_key"\n{ssh}'
        )
        return str(path)


# As getty does. Tests that were started in the background would otherwise pass on an ignored SIGINT.
_LAUNCH = """
import fcntl, os, signal, sys, termios
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGPIPE):
    signal.signal(number, signal.SIG_DFL)
if {takes_terminal}:
    fcntl.ioctl(0, termios.TIOCSCTTY)
os.execvp(sys.argv[1], sys.argv[1:])
"""
SHELLS = {"ash": ["busybox", "ash", "-i"], "dash": ["dash", "-i"], "bash": ["bash", "--norc", "-i"]}


@contextlib.contextmanager
def console(command, folder, *, takes_terminal=True, **env):
    """A program on a pty, with a PATH of stock Yocto applets alone. Yields the pty's other end."""
    tools = folder / "applets"
    if not tools.exists():
        tools.mkdir()
        for name in YOCTO_APPLETS.split():
            (tools / name).symlink_to(shutil.which("busybox"))
    near, far = pty.openpty()
    variables = {
        "PATH": str(tools),
        "HOME": str(folder),
        "TERM": "xterm",
        "PS1": "\033[1;32mboard\033[0m \u2192 ",
    } | env
    script = _LAUNCH.format(takes_terminal=takes_terminal)
    launch = [sys.executable, "-S", "-c", script, shutil.which(command[0]), *command[1:]]
    process = subprocess.Popen(
        launch, stdin=far, stdout=far, stderr=far, cwd=folder, env=variables, start_new_session=True
    )
    os.close(far)
    try:
        time.sleep(0.1)
        yield near
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
        os.close(near)
