"""Real ARM kernels, over SSH and over their UART."""

import fcntl
import json
import os
import re
import signal
import tempfile
import time
from pathlib import Path

import pytest
from support import projects
from support.boards import YOCTO_APPLETS, virtual_board
from support.cli import codes, devprof, finding, ledger, measure, one, sizes, start, wait_for_line, wait_until
from support.overruns import check_every_kind
from support.relay import board_relay

from devprof import api
from devprof.board.providers.virtual.identity import identity_in
from devprof.board.providers.virtual.packages import Archive
from devprof.errors import InputError

pytestmark = [pytest.mark.board, pytest.mark.compiler]

HELLO = (
    "#include <iostream>\n#include <omp.h>\nint main() { char *p = new char[5000]; std::cout << "
    'omp_get_max_threads() << "\\n"; return !p; }'
)
ARM_CXX = "arm-linux-gnueabihf-g++"


def serial(board):
    return f"serial://{board.running.serial_socket}?baud=3000000"


def in_ram(board):
    """Returns the board's URL with a work folder in RAM. With its code on disk, a full board thrashes for a minute."""
    return f"{board.running.ssh}?work_root=/tmp"


def children_of(pid):
    return [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]


def test_ssh_and_a_noisy_uart_give_the_same_figures(arm_board):
    over_ssh = measure("--example", "-t", arm_board.running.ssh, "--deep", env=arm_board.env)
    assert (over_ssh["run"]["output_check"], over_ssh["board"]["emulation"], over_ssh["board"]["abi"]) == (
        "passed",
        "system",
        "armhf",
    )
    assert abs(ledger(over_ssh)["unexplained"]) < over_ssh["rss"]["peak_bytes"] / 50
    assert over_ssh["savings"][-1]["name"] == "padded_input" and "no-overrun" in codes(over_ssh)
    devprof("clean", "-t", arm_board.target)
    with board_relay(arm_board.running.serial_socket, fault_every=4000, seed=5) as relay:
        over_uart = measure("--example", "-t", relay.url, env=arm_board.env)
        assert sum(faults.count for faults in relay.faults) > 10
    assert sizes(over_uart, "measured") == sizes(over_ssh, "measured") == sizes(over_ssh, "estimated")
    assert over_uart["heap"]["peak_bytes"] == over_ssh["heap"]["peak_bytes"]


def test_overruns_on_armv7(arm_board, tmp_path):
    check_every_kind(tmp_path / "p", lambda root: measure(root, "-t", arm_board.target, "--deep", code=None))


def test_a_repeat_sends_little_and_logs_out(arm_board):
    measure("--example", "-t", arm_board.target)
    with board_relay(arm_board.running.serial_socket) as relay:
        assert measure("--example", "-t", relay.url, env=arm_board.env)["transfer"]["bytes_sent"] == 0
        assert len(relay.sent) < 8192
        assert b" exit\n" in relay.sent[-20:]


def test_a_wrong_password_is_refused_and_never_shown(arm_board, tmp_path):
    for url in (arm_board.running.ssh, serial(arm_board)):
        done = devprof(
            "flash-and-measure", "--example", "-t", url, "--out", tmp_path, env={"DEVPROF_PASSWORD": "hunter2"}, code=2
        )
        assert "wrong user or password" in done.stderr
        assert not any(
            "hunter2" in text for text in (done.stdout, done.stderr, *(p.read_text() for p in tmp_path.rglob("*.json")))
        )


def test_the_systems_ssh_with_a_password(arm_board, tmp_path):
    (tmp_path / "t.toml").write_text(
        f'url = "{arm_board.running.ssh}"\npassword_env = "LAB_PASS"\n[ssh]\nclient = "system"'
    )
    assert measure("--on-board", "/bin/true", "-t", tmp_path / "t.toml", env={"LAB_PASS": arm_board.running.password})[
        "heap"
    ]


def test_check_gives_the_facts_and_a_baseline(arm_board):
    board = one("targets check", arm_board.target)["board"]
    assert (board["cores"], board["page_bytes"], board["work_in_ram"], "neon" in board["cpu_features"]) == (
        2,
        4096,
        False,
        True,
    )
    assert board["libraries"]["libstdc++.so.6"].startswith("GLIBCXX_3.4")
    predicted = one("estimate", "--example", "-t", arm_board.target)
    estimate, result = predicted["estimate"], measure("--example", "-t", arm_board.target)
    assert [part["name"] for part in predicted["fit"]["gives"]] == [part["name"] for part in result["fit"]["gives"]]
    assert predicted["fit"]["margin_bytes"] == pytest.approx(result["fit"]["margin_bytes"], abs=4 << 20)
    assert estimate["baseline"] == "measured"
    assert estimate["rss_bytes"] == pytest.approx(result["rss"]["peak_bytes"], rel=0.1)


def test_aarch64_on_demand_needs_no_ssh_settings_and_leaves_no_emulator_behind(tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("Host *\n PasswordAuthentication no\n BatchMode yes\n")
    process = start("flash-and-measure", "--example", "-t", "aarch64-neon", "--json", env={"HOME": str(tmp_path)})
    wait_for_line(process, "connecting")
    (emulator,) = (pid for child in children_of(process.pid) for pid in children_of(child))
    (result,) = json.loads(process.communicate()[0])["results"]
    assert (result["run"]["output_check"], result["rss"]["source"]) == ("passed", "smaps")
    assert abs(ledger(result)["unexplained"]) < result["rss"]["peak_bytes"] / 50
    assert not Path(f"/proc/{emulator}").exists()


@pytest.fixture(scope="class")
def board(tmp_path_factory):
    with virtual_board(tmp_path_factory.mktemp("small"), "armv7-neon", "128MiB") as board:
        kept = "|".join([*YOCTO_APPLETS.split(), "busybox", "getty", "login", "chroot", "mount", "setsid", "killall"])
        board.sh(f'for a in /bin/*;do case ${{a##*/}} in {kept});;*)rm "$a";;esac;done')
        assert "not found" in board.sh("base64 </dev/null")
        yield board


class TestASmallBareBoard:
    """Each test takes something more away from the board."""

    def test_out_of_memory_names_the_buffer(self, board, tmp_path_factory):
        root = projects.chain(
            tmp_path_factory.getbasetemp() / "large",
            [(1, 8, 8, 8), (1, 1024, 1024, 16), (1, 1024, 1024, 17), (1, 1, 1, 4)],
        )
        result = measure(root, "-t", in_ram(board), env=board.env, code=5)
        found = finding(result, "out-of-memory")
        assert (result["status"], found["buffers"]) == ("out-of-memory", ["layer2_raw"])
        assert "The kernel killed" in found["message"] and 30 << 20 < found["bytes"] < 100 << 20

    @pytest.mark.parametrize("transport", [pytest.param("ssh", marks=pytest.mark.matrix), "serial"])
    def test_out_of_memory_is_traced_to_its_function(self, board, compile_c, transport):
        source = """#include <stdlib.h>
        #include <string.h>
        void *volatile kept;
        __attribute__((noipa)) void *xalloc(size_t size) { return memset(malloc(size), 1, size); }
        __attribute__((noipa)) void load_model(void) { kept = xalloc(20 << 20); }
        __attribute__((noipa)) void queue_frame(void) { kept = xalloc(1 << 20); }
        int main(void) { load_model(); for (;;) queue_frame(); }"""
        program = compile_c(source, "-O2", compiler="arm-linux-gnueabihf-gcc")
        result = measure(program, "-t", board.target if transport == "ssh" else serial(board), env=board.env, code=5)
        assert "queue_frame (program.c:6) held the most" in finding(result, "out-of-memory")["message"]
        assert [site["function"] for site in result["heap"]["sites"]] == ["queue_frame", "load_model"]
        assert ledger(result)["other heap"] > result["job"]["rss_bytes"] / 2 and len(result["timeline"]) > 3

    @pytest.mark.matrix
    def test_without_the_cpp_runtime(self, board, compile_c):
        with_runtime = measure("--example", "-t", board.target)
        board.sh("rm /usr/lib/*/libstdc++* /usr/lib/*/libgomp*")
        static = measure("--example", "-t", board.target)
        assert (static["build"]["runtime"], static["run"]["output_check"]) == ("static", "passed")
        assert sizes(static, "measured") == sizes(with_runtime, "measured")
        assert abs(ledger(static)["unexplained"]) < static["rss"]["peak_bytes"] / 50
        carried = measure(compile_c(HELLO, "-fopenmp", compiler=ARM_CXX), "-t", board.target)
        assert (carried["build"]["runtime"], carried["run"]["output"]) == ("carried", "2\n")
        assert "libgomp.so.1" in finding(carried, "runtime-carried")["message"]

    @pytest.mark.matrix
    def test_a_blank_root_password(self, board):
        board.sh(
            'sed -i s/^root:[^:]*/root:/ /etc/shadow;setsid sh -c "sleep 1;killall dropbear;/usr/sbin/dropbear '
            '-R -B" >/dev/null 2>&1 &'
        )
        wait_until(lambda: measure("--on-board", "/bin/echo", "-t", board.running.ssh, code=None)["status"] == "ok")

    @pytest.mark.matrix
    def test_a_musl_system(self, board, tmp_path, compile_c):
        Archive("armhf", tmp_path / "apt").unpack(["busybox-static", "musl"], tmp_path / "root")
        with board.shell() as shell:
            shell.query(
                "mkdir -p /musl/bin /musl/lib /musl/proc /musl/tmp /musl/dev;mount -t proc p /musl/proc;mount -t "
                "devtmpfs d /musl/dev"
            )
            shell.put("/musl/bin/busybox", next((tmp_path / "root").rglob("bin/busybox")).read_bytes())
            shell.put("/musl/lib/ld-musl-armhf.so.1", next((tmp_path / "root").rglob("libc.so")).read_bytes())
            shell.query("chmod +x /musl/*/*;chroot /musl /bin/busybox --install -s /bin")
            shell.put("/bin/enter", b'#!/bin/sh\nexec chroot /musl /bin/sh "$@"\n')  # every login ends up inside
            shell.query("chmod +x /bin/enter;echo /bin/enter >/etc/shells;sed -i s,/bin/sh,/bin/enter, /etc/passwd")
        result = measure("--example", "-t", board.target)
        assert (result["board"]["libc"], result["build"]["runtime"], result["run"]["output_check"]) == (
            "musl",
            "static",
            "passed",
        )
        carried = measure(
            compile_c(
                "#include <stdlib.h>\nint main(void) { return !malloc(5000); }", compiler="arm-linux-gnueabihf-gcc"
            ),
            "-t",
            board.target,
        )
        assert (carried["build"]["runtime"], carried["heap"]["peak_bytes"]) == ("carried", 5000)

    @pytest.mark.matrix
    def test_a_kernel_panic(self, board):
        result = measure(
            "--on-board",
            "/bin/sh",
            "-t",
            serial(board),
            "--",
            "-c",
            "echo before; sleep 2; echo c >/proc/sysrq-trigger",
            code=4,
        )
        assert (result["run"]["output"], "kernel-panic" in codes(result)) == ("before\n", True)


class TestOnAarch64:
    """The tests share one boot, and the last one ends the board."""

    @pytest.fixture(scope="class")
    @classmethod
    def board(cls, tmp_path_factory):
        with virtual_board(tmp_path_factory.mktemp("aarch64"), "aarch64-neon") as board:
            yield board

    def test_overruns(self, board, tmp_path):
        check_every_kind(tmp_path / "p", lambda root: measure(root, "-t", board.target, "--deep", code=None))

    def test_a_board_that_is_killed_in_mid_run(self, board):
        script = "echo before; touch /tmp/said; sleep 99"
        process = start("flash-and-measure", "--on-board", "/bin/sh", "-t", board.target, "--json", "--", "-c", script)
        # The board does the polling, since each login takes it seconds.
        poll = "for n in $(seq 20);do [ -e /tmp/said ]&&echo yes&&break;sleep 1;done"
        wait_until(lambda: "yes" in board.sh(poll), 120)
        time.sleep(2)  # for the output to be fetched
        os.kill(board.running.pid, signal.SIGKILL)
        (result,) = json.loads(process.communicate(timeout=30)[0])["results"]
        wait_until(lambda: not Path(board.running.folder).exists())
        assert (process.returncode, result["run"]["output"], "link-lost" in codes(result)) == (4, "before\n", True)


class TestKillingABoardAsItBoots:
    @pytest.fixture
    def booting(self, tmp_path):
        """`board up`, the folder of its board, and QEMU's process number."""
        # No board of this size gets as far as being saved. One that dies as it resumes would be booted instead.
        (tmp_path / "t.toml").write_text('extends = "armv7-neon"\nmemory = "203MiB"')
        # A short path, as a board's sockets need.
        with tempfile.TemporaryDirectory(dir="/tmp") as parent:
            with start("board", "up", tmp_path / "t.toml", env={"TMPDIR": parent}) as process:
                (monitor,) = wait_until(lambda: list(Path(parent).glob("*/monitor")), 300)
                (shell,) = children_of(process.pid)
                (emulator,) = children_of(shell)
                yield process, monitor.parent, emulator
                process.kill()
            devprof("board", "down", tmp_path / "t.toml")

    def test_a_killed_devprof_leaves_nothing(self, booting):
        process, folder, emulator = booting
        process.kill()
        wait_until(lambda: not folder.exists() and not Path(f"/proc/{emulator}").exists())

    def test_a_killed_emulator_is_noticed(self, booting):
        process, folder, emulator = booting
        os.kill(emulator, signal.SIGKILL)
        assert "did not boot" in process.communicate(timeout=60)[1]
        wait_until(lambda: not folder.exists())


def test_what_nothing_was_left_to_remove_goes_with_the_next_board_command(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        folders = {name: Path(parent, f"devprof-board-{name}") for name in ("dead", "alive", "recorded", "unknown")}
        for folder in folders.values():
            folder.mkdir()
        (folders["dead"] / "lock").touch()
        # As an earlier devprof, whose folders have no lock, recorded a board.
        record = {"pid": os.getpid(), "folder": str(folders["recorded"]), "port": 1, "password": "", "memory_bytes": 1}
        (tmp_path / "devprof/boards").mkdir(parents=True)
        (tmp_path / "devprof/boards/armv7-neon.json").write_text(json.dumps(record))
        with (folders["alive"] / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            devprof("board", "down", "armv7-neon", env={"TMPDIR": parent, "XDG_STATE_HOME": str(tmp_path)})
        assert [name for name, folder in folders.items() if folder.exists()] == ["alive", "unknown"]
        devprof("clean", env={"TMPDIR": parent, "XDG_CACHE_HOME": str(tmp_path / "cache")})
        assert not folders["alive"].exists()


def test_a_board_says_what_it_is_made_of(arm_board):
    identity = identity_in(arm_board.sh("cat /proc/cmdline"))
    assert re.fullmatch(r"linux \S+, libc6 2\.\S+, libstdc\+\+6 \S+, files \w{8}, QEMU \d+\.\d+", identity)
    assert identity.split(",")[0].removeprefix("linux ") in arm_board.sh("uname -v")
    assert measure("--on-board", "true", "-t", arm_board.running.ssh, env=arm_board.env)["board"]["image"] == identity
    assert "devprof" not in arm_board.sh("cat /proc/1/environ /proc/1/cmdline")


@pytest.mark.matrix
def test_the_example_is_shrunk_on_a_board(arm_board, tmp_path):
    shrink = one("shrink", "--example", "-t", arm_board.running.ssh, "--out", tmp_path, env=arm_board.env)["shrink"]
    assert [check["passed"] for check in shrink["checks"]] == [True] * 5
    assert shrink["before"]["heap_bytes"] - shrink["after"]["heap_bytes"] == 278696
    assert shrink["before"]["rss_bytes"] - shrink["after"]["rss_bytes"] > 150_000


class TestTheDisk:
    def test_files_lie_on_it_but_for_those_in_tmp(self, arm_board):
        kinds = arm_board.sh("stat -f -c %T /usr/lib /var/tmp /tmp").split()
        assert kinds == ["ext2/ext3", "ext2/ext3", "tmpfs"]
        assert "memory" in arm_board.sh("cat /sys/fs/cgroup/cgroup.subtree_control")
        assert "/dev" not in arm_board.sh("cat /proc/swaps")

    def test_it_takes_no_room_in_the_boards_folder(self, arm_board):
        assert sum(path.stat().st_blocks * 512 for path in Path(arm_board.running.folder).iterdir()) < 1 << 20

    @pytest.mark.parametrize(
        ("text", "complaint"),
        [
            ('extends = "armv7-neon"\nswap = 64', "under 1 MiB"),
            ('extends = "armv7-neon"\nswap = "lots"', "not a size"),
            ('extends = "armv7-neon"\nswap = "65GiB"', "cannot have"),
            ('extends = "x86"\nswap = "64MiB"', "only a virtual board"),
        ],
    )
    def test_swap_that_cannot_be_given(self, tmp_path, text, complaint):
        (tmp_path / "t.toml").write_text(text)
        with pytest.raises(InputError, match=complaint):
            api.board_up(tmp_path / "t.toml")
