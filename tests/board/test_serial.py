"""Whole sessions over a console whose line is slow, noisy or interrupted."""

import contextlib
import os
import random
import select
import shutil
import signal
import socket
import sys
import termios
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import serial
import serial.rfc2217
from support.boards import SHELLS, console, send
from support.cli import codes, measure, start, wait_until
from support.relay import Relay, connect
from support.side_by_side import Cases, side_by_side

from devprof.base.progress import Progress, Task
from devprof.board.agent.transfer import download
from devprof.board.transport import open_shell
from devprof.board.transport.local import SocketChannel
from devprof.target import load_target

pytestmark = [pytest.mark.board, pytest.mark.compiler]


# These mostly wait, and run side by side.
CASES = Cases()
case, table = CASES.case, CASES.table
SIGNALS = (signal.SIGKILL, signal.SIGINT)


def scripted(folder, script):
    return console([sys.executable, "-S", "-c", "import os, select, sys, time\n" + script], folder)


def make_it_bin_sh(shell, folder, monkeypatch):
    (folder / "sh").symlink_to(shutil.which(SHELLS[shell][0]))
    monkeypatch.setattr("devprof.board.transport.serial.console.POSIX_SHELL", "./sh")


def transfer_through_a_noisy_line(tmp_path, shell):
    """Sends and fetches 67 files, with a fault in about 4,000 bytes."""
    with (
        console(SHELLS[shell], tmp_path) as board,
        Relay(board, fault_every=4000, seed=len(shell) + 7) as relay,
        connect(relay, tmp_path) as session,
    ):
        data = b""
        for seed in range(67):
            generator = random.Random(seed)
            data = (
                data[: generator.randrange(9000)]
                + b"\ntouch escaped\n"
                + generator.randbytes(generator.randrange(6000))
            )
            send(session, {"bin/file": data})
            assert (tmp_path / f"devprof-{os.getuid()}/bin/file").read_bytes() == data
            assert download(session.agent, f"{session.folder}/bin/file", 1 << 20) == data
        assert all(faults.count > 40 for faults in relay.faults)
    assert not (tmp_path / "escaped").exists()


def test_seeded_transfers_through_a_noisy_line(tmp_path, monkeypatch):
    for shell in SHELLS:
        (tmp_path / shell).mkdir()
        make_it_bin_sh(shell, tmp_path / shell, monkeypatch)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda shell: transfer_through_a_noisy_line(tmp_path / shell, shell), SHELLS))


def test_only_changed_or_missing_blocks_are_sent(tmp_path):
    old = random.Random(0).randbytes(3 << 19)  # more than one segment
    new = old[:1000] + b"inserted" + old[1000:90000] + random.Random(1).randbytes(10000) + old[100000:]

    class Stop(Progress):
        def advance(self, target, done, total, unit):
            if total > len(old) and done > total / 2:
                raise KeyboardInterrupt

    with console(SHELLS["dash"], tmp_path) as board, Relay(board) as relay:
        with pytest.raises(KeyboardInterrupt), connect(relay, tmp_path, Stop()) as session:
            send(session, {"bin/file": old})
        with connect(relay, tmp_path) as session:
            assert send(session, {"bin/file": old}).bytes_sent < 0.55 * len(old)
            assert send(session, {"bin/file": new}).bytes_sent < 30000
    assert (tmp_path / f"devprof-{os.getuid()}/bin/file").read_bytes() == new


@table({f"{how.name} after {sent} bytes": {"how": how, "sent": sent} for how in SIGNALS for sent in (8000, 90000)})
def a_console_is_restored_or_recovered_after_an_interrupted_transfer(tmp_path, how, sent):
    """The smaller count stops it while the agent is sent, and the larger while the data is."""
    (tmp_path / "data").write_bytes(random.Random(0).randbytes(150000))
    osc = r'printf "\033]3008;start=1\033\\"'
    with console(SHELLS["bash"], tmp_path, PROMPT_COMMAND=osc) as board, Relay(board, baud=921600) as relay:
        wait_until(lambda: b"board" in relay.received)  # bash has set the terminal up once it prompts
        before = termios.tcgetattr(board)
        arguments = ["/bin/true", "-t", f"{relay.url}&work_root={tmp_path}", "--file", tmp_path / "data"]
        process = start("flash-and-measure", *arguments)
        wait_until(lambda: len(relay.sent) > sent)
        process.send_signal(how)
        process.communicate(timeout=30)
        if how == signal.SIGINT:
            wait_until(lambda: termios.tcgetattr(board) == before, 5)
        assert measure(*arguments)["status"] == "ok"
        wait_until(lambda: termios.tcgetattr(board) == before, 5)
        os.write(board, b'echo "$PWD:$SHLVL:$a" >state\n')
        assert (
            wait_until(lambda: (tmp_path / "state").exists() and (tmp_path / "state").read_text(), 5)
            == f"{tmp_path}:1:\n"
        )


@case
def a_board_that_stalls_is_not_sent_the_same_again(tmp_path):
    data = random.Random(0).randbytes(3000)
    with (
        console(SHELLS["dash"], tmp_path) as board,
        Relay(board, stall_every=1500) as relay,
        contextlib.closing(open_shell(load_target(relay.url), Task("test"))) as shell,
    ):
        shell.put(str(tmp_path / "file"), data)
    assert (tmp_path / "file").read_bytes() == data
    assert relay.sent.count(b"#1:1:") == relay.sent.count(b"#12:12:") == 1


@pytest.mark.parametrize(
    ("sent", "arrives", "echoed"),
    [
        pytest.param(b"\n#0:", b"\n\0\n#0:", None, id="a null byte, which bash warns of"),
        pytest.param(b'"${a%', b'"x${a%', None, id="a byte before the script"),
        pytest.param(b'%?}"', b'%?}x"', None, id="a byte after the script"),
        pytest.param(b"#0:0:\\37\\213", b"#0:0:\\37\\212", b"\\37\\213", id="a fault that its echo undoes"),
    ],
)
def test_unlucky_faults_at_first_contact(tmp_path, monkeypatch, sent, arrives, echoed):
    make_it_bin_sh("bash", tmp_path, monkeypatch)
    faults, write, read = [], SocketChannel.write, SocketChannel.read

    def damaging(line, data):
        if sent in data and not (echoed and faults):
            faults.append(data := data.replace(sent, arrives))
        write(line, data)

    monkeypatch.setattr(SocketChannel, "write", damaging)
    if echoed:
        monkeypatch.setattr(SocketChannel, "read", lambda *wait: read(*wait).replace(arrives[5:], echoed))
    with (
        console(SHELLS["bash"], tmp_path) as board,
        Relay(board) as relay,
        contextlib.closing(open_shell(load_target(relay.url), Task("test"))) as shell,
    ):
        shell.put(str(tmp_path / "file"), b"data")
        assert shell.query(f"cat {tmp_path}/file") == "data"
        assert shell.query("stty -a").count("eof = ^D") == 1
    assert faults


@case
def a_booting_board_is_left_alone_until_its_login(tmp_path):
    script = """
print("U-Boot 2020.01\\nHit any key to stop autoboot:  4 ", end="", flush=True)
for left in (3, 2, 1, 0):
    os.system("stty -icanon")
    if select.select([0], [], [], 1)[0]: sys.exit("stopped")
    print(f"\\b\\b\\b {left} ", end="", flush=True)
os.system("stty icanon")
print("\\nStarting kernel ...\\n[    0.000000] Booting Linux\\n[    1.000000] ready", flush=True)
while input("board login: ") != "pi": pass
os.system("stty -echo")
if input("Password: ") != "p a$s": sys.exit("refused")
os.system("stty echo")
print("\\nLast login: today\\n\\033[999;999H\\033[6n", end="", flush=True)
if select.select([0], [], [], 3)[0]: os.read(0, 100)  # as resize does
os.execvp("ash", ["ash", "-i"])"""
    with scripted(tmp_path, script) as board, Relay(board, device=True) as relay:
        assert (
            measure("/bin/true", "-t", f"{relay.url}&user=pi&work_root={tmp_path}", env={"DEVPROF_PASSWORD": "p a$s"})[
                "status"
            ]
            == "ok"
        )


@table(
    {
        "U-Boot": {"script": 'while True: input("=> ")', "words": "bootloader"},
        "U-Boot with another prompt": {
            "script": """while True: input("acme# ") and print("Unknown command 'x' - try 'help'")""",
            "words": "bootloader",
        },
        "noise": {
            "script": 'os.system("stty raw -echo")\nwhile True: os.write(1, bytes(b | 0x80 for b in os.read(0, 99)))',
            "words": "baud rate",
        },
        "silence": {"script": 'os.system("stty raw -echo"); time.sleep(99)', "words": "silent"},
    }
)
def a_console_that_is_no_linux_shell(tmp_path, script, words):
    with scripted(tmp_path, script) as board, Relay(board) as relay:
        (tmp_path / "t.toml").write_text(f'url = "{relay.url}"\nconnect_timeout = 4')
        assert words in measure("/bin/true", "-t", tmp_path / "t.toml", code=4)["error"]["message"]


def test_a_missing_or_busy_port(tmp_path):
    assert "does not exist" in measure("/bin/true", "-t", f"serial://{tmp_path}/ttyUSB9", code=4)["error"]["message"]
    with (
        console(SHELLS["dash"], tmp_path) as board,
        Relay(board, device=True) as relay,
        serial.Serial(load_target(relay.url).address.path, exclusive=True),
    ):
        assert "busy" in measure("/bin/true", "-t", relay.url, code=4)["error"]["message"]


def test_a_reboot_in_mid_run_is_named_and_nothing_more_is_typed(tmp_path):
    with console(SHELLS["dash"], tmp_path) as board, Relay(board) as relay:
        script = (
            r'echo before; sleep 1.5; printf "\r\nU-Boot 2020.01 (Jan 01)\r\n" >$(readlink /proc/$PPID/fd/1); sleep 9'
        )
        result = measure(
            "--on-board",
            "/bin/sh",
            "-t",
            f"{relay.url}&work_root={tmp_path}",
            "--env",
            "PATH=/usr/bin:/bin",
            "--",
            "-c",
            script,
            code=4,
        )
        assert (result["run"]["output"], "board-rebooted" in codes(result)) == ("before\n", True)
        assert relay.sent.endswith(b"#") and b"\n" not in relay.sent[-200:]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_rfc2217_console_server(tmp_path):
    with console(SHELLS["ash"], tmp_path) as board, socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                manager = serial.rfc2217.PortManager(
                    serial.serial_for_url("loop://"),
                    type("Writer", (), {"write": lambda _, data: client.sendall(data)})(),
                )
                while True:
                    for ready in select.select([client, board], [], [])[0]:
                        if ready == board:
                            client.sendall(b"".join(manager.escape(os.read(board, 4096))))
                        elif data := client.recv(1024):
                            os.write(board, b"".join(manager.filter(data)))
                        else:
                            return

        (thread := threading.Thread(target=serve, daemon=True)).start()
        url = f"serial+rfc2217://127.0.0.1:{server.getsockname()[1]}?work_root={tmp_path}"
        assert measure("/bin/echo", "-t", url, "--", "hello")["run"]["output"] == "hello\n"
        thread.join(5)


@case
def an_ash_that_inherited_an_ignored_sigint_survives_a_noisy_first_contact(tmp_path):
    """A script that starts a console in the background leaves it so, and Ctrl-C then ends the shell."""
    command = ["dash", "-c", f"trap '' INT; exec {shutil.which('busybox')} ash -i"]
    with console(command, tmp_path) as board, Relay(board, fault_every=4000, seed=3) as relay:
        assert measure("/bin/true", "-t", f"{relay.url}&work_root={tmp_path}")["status"] == "ok"


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    with side_by_side(CASES, request, tmp_path_factory) as futures:
        yield futures


@pytest.mark.parametrize("case", CASES)
def test_console(outcomes, case):
    outcomes[case].result()
