"""adb:// addresses, with a stand-in for `adb` and with the real adbd in a virtual board."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest
from support.adb import OldAdbd, adbd_board, own_server
from support.boards import send
from support.cli import devprof, measure, sizes, start, wait_for_line

from devprof.base.progress import Task
from devprof.board.execute import BoardProcess, Launch
from devprof.board.session import open_session
from devprof.board.transport import open_shell
from devprof.board.transport.adb import devices
from devprof.errors import AccessError, BoardError, BuildError, InputError
from devprof.target import Target, load_target
from devprof.target.address import parse_address

# Its devices are the lines of a file, and its board is this machine. A file named after a command replaces that.
STAND_IN = """#!/bin/sh
cd "${0%/*}"
[ "$1" = -s ] && { echo "$2" >chosen; shift 2; }
echo "$1" >>commands
[ -e "$1.sh" ] && . "./$1.sh"
case $1 in
devices) echo "* daemon started successfully"; echo "List of devices attached"; cat listed ;;
shell) PATH=$PWD:$PATH TMPDIR=/data/none exec sh -c "$2" ;;
esac
"""
# Runs a command as an old adbd does: on a terminal, with no end of input and no exit status.
ON_A_TERMINAL = """
import os, select, sys
assert len(sys.argv[1]) < 4090
pid, terminal = os.forkpty()
if not pid:
    os.execlp("sh", "sh", "-c", sys.argv[1])
onward = {0: terminal, terminal: 1}
try:
    while True:
        for source in select.select(list(onward), [], [])[0]:
            data = os.read(source, 4096)
            os.write(onward[source], data) if data else onward.pop(source)
except OSError:
    pass
"""
NO_PERMISSIONS = "no permissions (user in plugdev group; are your udev rules wrong?); see [http://example.org] usb:1-1"


@pytest.fixture(autouse=True)
def no_serial(monkeypatch):
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)


@pytest.fixture
def adb(tmp_path, monkeypatch):
    """The folder of a stand-in for adb, which has one device."""
    (folder := tmp_path / "adb").mkdir()
    (folder / "adb").write_text(STAND_IN)
    (folder / "adb").chmod(0o755)
    (folder / "listed").write_text("one                    device usb:1-1 product:x model:y transport_id:1\n")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


def connect(url="adb://", seconds=0, **keys):
    return open_shell(Target(name="t", url=url, connect_timeout=seconds, **keys), Task("test"))


class TestAddresses:
    @pytest.mark.parametrize(
        "serial",
        ["", "0123AbC", "10.0.0.5:5555", "[fe80::1]:5555", "usb:1-1.2", "????????", "a b#c/d@e", "-x", "$(x)'"],
    )
    def test_a_serial_is_taken_as_it_is(self, serial):
        assert parse_address(f"adb://{serial}").host == serial
        with_option = parse_address(f"adb://{serial}?work_root=/data")
        assert (with_option.host, with_option.option("work_root")) == (serial, "/data")

    @pytest.mark.parametrize(("url", "words"), [("adb://a%00", "control character"), ("adb://?baud=9600", "unknown")])
    def test_a_bad_one_is_refused(self, url, words):
        with pytest.raises(InputError, match=words):
            load_target(url)

    def test_each_way_to_write_a_serial_is_one_board(self, monkeypatch):
        monkeypatch.setenv("ANDROID_SERIAL", "10.0.0.5:5555")
        same = ["adb://", "adb://10.0.0.5", "adb://10.0.0.5:5555/", "adb://10.0.0.5%3A5555"]
        assert len({load_target(url).board_url for url in same}) == 1
        assert load_target("adb://10.0.0.5:5556").board_url != load_target("adb://").board_url


class TestChoosingADevice:
    @pytest.mark.parametrize(
        ("listed", "url", "chosen"),
        [
            ("a\tdevice", "adb://", "a"),
            ("a offline\nmy device  device usb:1-2", "adb://my%20device", "my device"),
            ("a device usb:1-1\na device usb:1-2", "adb://usb:1-2", "usb:1-2"),
            ("(no serial number)     device usb:1-4 transport_id:3", "adb://", "usb:1-4"),
        ],
    )
    def test_it_is_named_to_adb_so_that_no_other_matches(self, adb, listed, url, chosen):
        (adb / "listed").write_text(listed)
        assert connect(url).query("echo hello") == "hello\n"
        assert (adb / "chosen").read_text() == f"{chosen}\n"

    def test_android_serial_chooses_unless_the_address_does(self, adb, monkeypatch):
        (adb / "listed").write_text("a device\nb device")
        monkeypatch.setenv("ANDROID_SERIAL", "b")
        for url, chosen in (("adb://", "b\n"), ("adb://a", "a\n")):
            connect(url)
            assert (adb / "chosen").read_text() == chosen

    @pytest.mark.parametrize(
        ("listed", "url", "kind", "words"),
        [
            ("", "adb://", BoardError, r"adb has no device\. Check the cable"),
            ("a device", "adb://b", BoardError, "no device b, only adb://a"),
            ("a device\nb? offline", "adb://", InputError, "2 devices: adb://a, adb://b%3F"),
            ("a device usb:1-1\na device usb:1-2", "adb://a", InputError, "serial a: adb://usb:1-1, adb://usb:1-2"),
            ("a unauthorized usb:1-1", "adb://", AccessError, "a is unauthorized"),
            ("a offline", "adb://a", BoardError, "a is still offline"),
            (f"a {NO_PERMISSIONS}", "adb://", AccessError, "udev rule"),
        ],
    )
    def test_one_that_cannot_be_used_is_explained(self, adb, listed, url, kind, words):
        (adb / "listed").write_text(listed)
        with pytest.raises(kind, match=words):
            connect(url)
        assert set((adb / "commands").read_text().split()) == {"devices"}

    def test_a_host_without_adb_is_told_the_package(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PATH", str(tmp_path))
        with pytest.raises(BuildError, match="apt-get install adb"):
            connect()

    @pytest.mark.parametrize(("listed", "sent"), [("", ["connect"]), ("offline", ["disconnect", "connect"])])
    def test_a_network_address_is_connected_once(self, adb, monkeypatch, listed, sent):
        monkeypatch.setattr(devices, "_STALE_SECONDS", 0)
        (adb / "listed").write_text(f"127.0.0.1:5555 {listed}")
        (adb / "connect.sh").write_text('echo "$2 device" >listed')
        for _ in range(2):
            connect("adb://127.0.0.1")
        assert [word for word in (adb / "commands").read_text().split() if "connect" in word] == sent

    @pytest.mark.parametrize(
        ("command", "script", "words"),
        [
            ("connect", "echo Connection refused", "cannot connect to 127.0.0.1:1. It said: Connection refused"),
            ("devices", "echo cannot bind; exit 1", "cannot list its devices. It said: cannot bind"),
            ("shell", "echo log in first; exit", "gives no shell. It said: log in first"),
            ("shell", "exec sleep 30", "has not answered"),
        ],
    )
    def test_a_command_that_fails_or_hangs_is_explained(self, adb, monkeypatch, command, script, words):
        monkeypatch.setattr(devices, "_LEAST_SECONDS", 0.2 if "sleep" in script else 20)
        (adb / f"{command}.sh").write_text(script)
        with pytest.raises(BoardError, match=words):
            connect("adb://127.0.0.1:1" if command == "connect" else "adb://")


def test_android_is_refused(adb):
    (adb / "getprop").write_text("#!/bin/sh\necho 33")
    (adb / "getprop").chmod(0o755)
    with pytest.raises(InputError, match="one runs Android"):
        connect()


def test_the_server_inherits_no_password(adb, monkeypatch):
    for name in ("DEVPROF_PASSWORD", "LAB_SECRET", "ADB_VENDOR_KEYS"):
        monkeypatch.setenv(name, name.lower())
    (adb / "devices.sh").write_text('echo "$DEVPROF_PASSWORD$LAB_SECRET$ADB_VENDOR_KEYS" >inherited')
    connect(password_env="LAB_SECRET")
    assert (adb / "inherited").read_text() == "adb_vendor_keys\n"


@pytest.mark.compiler
@pytest.mark.parametrize("is_old", [False, True], ids=["new", "old"])
def test_every_byte_passes_and_no_value_is_on_a_command_line(adb, tmp_path, is_old):
    (adb / "terminal.py").write_text(ON_A_TERMINAL)
    old = f'exec {sys.executable} -S terminal.py "$2"'
    (adb / "shell.sh").write_text(f'printf %s "$2" >>scripts\n{old if is_old else ""}')
    data = bytes(range(256)) * 300
    with open_session(load_target(f"adb://?work_root={tmp_path}/a root"), Task("test")) as session:
        send(session, {"run/data": data})
        assert Path(session.folder, "run/data").read_bytes() == data
        assert session.agent.read(f"{session.folder}/run/data", len(data)) == data
        launch = Launch(["/bin/sh", "-c", 'echo "$TOKEN ${TMPDIR#/data/}"; exit 3'], {"TOKEN": "sesame"}, 20)
        evidence = BoardProcess(session, launch).run(None)
        # As when devprof is killed, the agent is not told to quit.
        session.agent.link.stop()
        session.agent.link.channel.end_input()
        session.agent.link.channel.process.wait(20)
    assert evidence.ending.exit_status == 3 and evidence.output.startswith("sesame ") and "none" not in evidence.output
    assert "sesame" not in (adb / "scripts").read_text()


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with own_server(), adbd_board(tmp_path_factory.mktemp("adbd")) as (board, port):
        yield board, port


@pytest.mark.board
@pytest.mark.compiler
class TestTheRealAdbd:
    @staticmethod
    def check_example(url, board):
        over_adb, over_ssh = (measure("--example", "-t", target) for target in (url, board.target))
        assert (over_adb["board"]["transport"], over_adb["run"]["output_check"]) == ("adb", "passed")
        assert sizes(over_adb, "measured") == sizes(over_ssh, "measured") == sizes(over_ssh, "estimated")
        assert over_adb["heap"]["peak_bytes"] == over_ssh["heap"]["peak_bytes"]
        assert over_adb["job"]["total_bytes"] == pytest.approx(over_ssh["job"]["total_bytes"], abs=512 << 10)

    def test_the_example_has_the_same_figures_as_over_ssh(self, real):
        board, port = real
        self.check_example(f"adb://127.0.0.1:{port}", board)

    @pytest.mark.matrix
    def test_so_it_has_in_the_old_protocol(self, real):
        board, port = real
        devprof("clean", "-t", board.target)
        with contextlib.closing(OldAdbd(port)) as old:
            self.check_example(old.url, board)

    @pytest.mark.matrix
    def test_a_device_that_goes_away_fails_its_job_and_frees_the_board(self, real):
        board, port = real
        sleeping = ("--on-board", "sleep", "--json", "--", "300")
        with contextlib.closing(OldAdbd(port)) as old, start("flash-and-measure", "-t", old.url, *sleeping) as first:
            wait_for_line(first, "running")
            with start("flash-and-measure", "-t", f"adb://127.0.0.1:{port}", "--on-board", "true") as second:
                wait_for_line(second, "aiting for the board")
                old.close()
                (result,) = json.loads(first.communicate(timeout=60)[0])["results"]
                second.communicate(timeout=60)
        assert (first.returncode, result["status"], second.returncode) == (4, "unreachable", 0)
        assert "sleep 300" not in board.sh("ps | grep 'sleep 30[0]'")
