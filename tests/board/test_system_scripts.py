"""The scripts of `meminfo` read made-up folders of /proc alike under every awk, with a stock BusyBox's applets."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.boards import YOCTO_APPLETS

from devprof.board.system.scripts import END, LONGEST_SCRIPT, sample_scripts
from devprof.capture.driver_counters import driver_counts
from devprof.capture.system_sample import parse_sample

KIB = 1024
FILES, DESCRIPTORS, COUNTERS, PROCESSES = sample_scripts()
STATUS = "Name:\t{name}\nState:\tS (sleeping)\nPid:\t{pid}\nPPid:\t1\nVmRSS:\t900 kB\nVmSwap:\t8 kB\nThreads:\t1\n"
ROLLUP = "00400000-7fff0000 ---p 00000000 00:00 0 [rollup]\nPss: 600 kB\nPss_Anon: 100 kB\nPss_File: 200 kB\n"
MAPPINGS = {
    "00400000-00500000 r-xp 00000000 b3:02 77 /usr/bin/app": (200, 10),
    "00600000-00700000 rw-p 00000000 00:00 0 [heap]": (90, 180),
    "10000000-10100000 rw-s 00000000 00:16 5 /dev/shm/frames": (300, 0),
    "20000000-20100000 rw-s 00000000 00:05 9 /dev/video0": (1024, 0),
}
SMAPS = "".join(
    f"{line}\nRss: 999 kB\nPss: {pss} kB\nAnonymous: {own} kB\nVmFlags: rd wr mr mw\n"
    for line, (pss, own) in MAPPINGS.items()
)


class FakeBoard:
    """A folder that stands for a board's /proc and /sys."""

    def __init__(self, root, path):
        self.root, self.path = root, path
        self.write({"proc/uptime": "12.5 9\n", "proc/mounts": f"debugfs {root}/debug debugfs rw 0 0\n"})
        self.write({"proc/self/mountinfo": "30 1 0:22 / /dev/shm rw - tmpfs shm rw\n"})

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def process(self, pid, name="app", **files):
        files = {"status": STATUS.format(pid=pid, name=name)} | files
        self.write({f"proc/{pid}/{file}": text for file, text in files.items()})

    def open(self, pid, number, target, fdinfo):
        self.write({f"proc/{pid}/fdinfo/{number}": fdinfo})
        (self.root / f"proc/{pid}/fd").mkdir(exist_ok=True)
        (self.root / f"proc/{pid}/fd/{number}").symlink_to(target)

    def run(self, script):
        moved = script.replace("/proc/", "proc/").replace(r"\\/proc\\/", r"proc\\/").replace(" /sys/", " sys/")
        done = subprocess.run(
            ["sh", "-c", moved], cwd=self.root, env={"PATH": self.path}, capture_output=True, text=True
        )
        assert (done.stderr, done.stdout.endswith(f"{END}\n")) == ("", True)
        return done.stdout

    def sample(self, script):
        return parse_sample(self.run(script))


@pytest.fixture(params=["busybox", "this machine's"])
def board(request, tmp_path):
    if request.param != "busybox":
        return FakeBoard(tmp_path, os.environ["PATH"])
    (tmp_path / "bin").mkdir()
    for name in YOCTO_APPLETS.split():
        (tmp_path / "bin" / name).symlink_to(shutil.which("busybox"))
    return FakeBoard(tmp_path, str(tmp_path / "bin"))


@pytest.mark.parametrize("script", sample_scripts(), ids=range(4))
def test_a_script_fits_on_a_serial_consoles_line(script):
    assert len(script) <= LONGEST_SCRIPT
    assert not set(script) & set("'\n\t")


def test_each_process_is_read_from_the_best_file_that_it_has(board):
    board.process(10, smaps_rollup=f"{ROLLUP}Pss_Shmem: 300 kB\nSwapPss: 4 kB\n")
    board.process(11, smaps_rollup="Pss: 1614 kB\n", smaps=SMAPS)
    board.process(12, smaps=SMAPS)
    board.process(13, status=STATUS.format(pid=13, name="app") + "RssAnon: 500 kB\nRssShmem: 100 kB\n")
    board.process(14, statm="999 225 75 1 0 9 0\n")
    board.process(2, status="Name:\tkthreadd\nPid:\t2\nPPid:\t0\n")
    sample = board.sample(PROCESSES)
    read = {one.pid: (one.is_exact, *(size // KIB for size in one[5:])) for one in sample.processes}
    assert read == {
        10: (True, 100, 200, 300, 0, 4),
        11: (True, 100, 1214, 300, 1024, 8),
        12: (True, 100, 1214, 300, 1024, 8),
        13: (False, 500, 300, 100, 0, 8),
        14: (False, 600, 300, 0, 0, 8),
    }
    assert (sample.sees_kernel_threads, sample.mapped) == (True, {("22", "5"): 600 * KIB})


def test_a_process_whose_first_thread_has_ended_still_counts(board):
    board.process(10, status="Name:\tapp\nState:\tZ (zombie)\nPid:\t10\nPPid:\t1\nThreads:\t2\n")
    board.write({"proc/10/task/11/statm": "999 225 0 1 0 9 0\n"})
    board.write({"proc/10/task/10/status": "", "proc/10/task/11/status": STATUS.format(pid=11, name="worker")})
    assert [(one.pid, one.name, one.anonymous) for one in board.sample(PROCESSES).processes] == [(10, "app", 900 * KIB)]


def test_names_and_cgroups_stay_text_and_no_command_line_is_sent(board):
    name = "a b\\n\033[2J%41é"
    board.process(10, name, cgroup="4:memory:/limited\n1:name=systemd:/system.slice/a b.service\n0::/\n")
    board.process(
        11, "agent-0123abcd", cgroup="4:cpu,memory:/limited\n0::/\n", cmdline="/tmp/devprof-0/agent-01\0serve"
    )
    board.process(12, "agent-0123abcd", cmdline="/usr/bin/agent-0123abcd\0--token=hunter2")
    text = board.run(PROCESSES)
    sample = parse_sample(text)
    assert {one.pid: one.cgroup for one in sample.processes} == {10: "system.slice/a b.service", 11: "limited", 12: ""}
    assert name in [one.name for one in sample.processes]
    assert (sample.agent_pids, "hunter2" in text, text.isascii(), "\033" in text) == ([11], False, True, False)


def test_very_many_processes_make_a_short_reply_that_loses_nothing(board):
    for pid in range(1000, 1450):
        board.process(pid, smaps_rollup=f"Pss_Anon: {pid} kB\nPss_File: 0 kB\nPss_Shmem: 0 kB\n")
    found = board.sample(PROCESSES).processes
    assert len(found) <= 401
    assert sum(one.anonymous for one in found) == sum(range(1000, 1450)) * KIB


def test_files_in_ram_are_listed_once_whatever_their_names(board):
    names = ["plain", ".hidden/a 'b' $(exit) `c` \"d\" \\e/*", "x\n/1 2 99999 81a4 forged\n", "-f"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for name in names:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(bytes(128 * KIB))
        Path(folder, "second name").hardlink_to(Path(folder, "plain"))
        Path(folder, "loop").symlink_to(folder)
        with Path(folder, "sparse").open("wb") as sparse:
            sparse.truncate(1 << 30)
        board.write({"proc/self/mountinfo": f"30 1 0:{os.minor(os.stat(folder).st_dev)} / {folder} rw - tmpfs a rw\n"})
        board.write({"proc/sysvipc/shm": f"key shmid\n77 5 {'0 ' * 12}409600 0\n"})
        found = {file.name.removeprefix(f"{folder}/"): file.bytes for file in board.sample(FILES).files}
    assert found == dict.fromkeys(names, 128 * KIB) | {"77": 400 * KIB}


def test_each_buffer_and_each_client_counts_once(board):
    client = "drm-driver:\tpanfrost\ndrm-client-id:\t{}\ndrm-total-memory:\t9 MiB\ndrm-resident-memory:\t{}\n"
    maps = (
        "10000000-10400000 rw-s 00000000 00:0a 18 /dmabuf:\n"
        "20000000-20200000 rw-s 00000000 00:0a 19 /dmabuf:frame\n"
        "30000000-30100000 rw-s 00000000 00:05 9 /dev/video1\n"
        "30100000-30200000 rw-s 00000000 00:05 9 /dev/video1\n"
        "40000000-40100000 rw-s 3f000000 00:05 4 /dev/mem\n"
    )
    for pid in (10, 11):
        board.process(pid, maps=maps)
        board.open(pid, 3, "/dev/dri/renderD128", client.format(7, "2 MiB"))
    board.open(11, 4, "/dev/dri/renderD128", client.format(8, "512 KiB") + "drm-resident-vram0:\t90 MiB\n")
    rows = ("04194304\t00000002\t00080007\t00000003\tsystem\t00000018\t<none>", "01048576\t0\t0\t1\tsystem\t00000020\t")
    board.write({"debug/dma_buf/bufinfo": "\n".join(("size\tflags", *rows, "Total 2 objects, 5242880 bytes\n"))})
    sample = board.sample(DESCRIPTORS)
    assert sample.dma_bufs == {"system": 5120 * KIB, "": 2048 * KIB}
    assert sample.device_mappings == {"/dev/video1": 2048 * KIB}
    assert sample.drm_clients == {"panfrost": 2560 * KIB}


def test_the_drivers_counters_are_sent(board):
    board.write(
        {
            "debug/mali0/gpu_memory": "mali0                  1000\n" + "  kctx-0xffff0000 10\n" * 100,
            "debug/nvmap/iovmm/clients": "CLIENT    PROCESS   PID   SIZE\nuser   gst   412   5800K\ntotal  5800K\n",
            "debug/gc/meminfo": "VIDEO MEMORY:\n    gcvPOOL_SYSTEM:\n        Used  :    2048 B\n",
            "sys/class/udmabuf/udmabuf0/size": "8192\n",
            "proc/vmallocinfo": "0x1-0x2 9 f pages=3 vmalloc\n0x3-0x4 9 g [vb2] pages=8 vmalloc user\n0x5 ioremap\n",
        }
    )
    sample = board.sample(COUNTERS)
    counts = {count.name: count.bytes for count in driver_counts(sample.counters, 4096)}
    assert counts == {"Mali GPU": 4096000, "nvmap: gst": 5800 * KIB, "Vivante GPU": 2048, "u-dma-buf: udmabuf0": 8192}
    assert (sample.pages["vmalloc"], sample.pages["user-vmalloc"]) == (11, 8)
