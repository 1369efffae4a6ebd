"""Reading a kernel's watermarks and cgroups, from this machine and from files that are written out."""

import contextlib
import os

import pytest

from devprof.base.progress import Task
from devprof.board.headroom import host_headroom, host_process_limits, read_headroom
from devprof.board.session import open_session
from devprof.capture.headroom import CgroupLimit, ProcessLimits
from devprof.target import load_target

ZONE = """Node 0, zone      DMA
  pages free     900
        boost    2048
        min      2367
        low      2446
        high     2525
  pagesets
              high:  199
"""
V1_STAT = "active_file 1\ninactive_file 1\ntotal_inactive_file 30\ntotal_active_file 10\n"


def headroom_of(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return host_headroom(root)


@pytest.mark.compiler
def test_the_agent_and_the_host_read_this_machine_alike(here):
    with contextlib.ExitStack() as stack:
        through_agent = read_headroom(stack.enter_context(open_session(load_target(here), Task("test"))))
    direct = host_headroom()
    assert through_agent.watermarks == direct.watermarks and 0 < direct.watermarks.least < direct.watermarks.high
    assert [group.limit_bytes for group in through_agent.cgroups] == [group.limit_bytes for group in direct.cgroups]


def test_a_boost_of_the_moment_is_taken_out_of_the_watermarks(tmp_path):
    files = {"proc/zoneinfo": ZONE, "proc/buddyinfo": "Node 0, zone DMA" + " 1" * 12 + "\n"}
    marks, page = headroom_of(tmp_path, files).watermarks, os.sysconf("SC_PAGESIZE")
    assert (marks.least, marks.high, marks.block_bytes, marks.boost_factor) == (319 * page, 477 * page, 2048 * page, 0)


@pytest.mark.parametrize(("mode", "reserve"), [(0, None), (2, 30 << 10)])
def test_only_strict_overcommit_has_a_reserve(tmp_path, mode, reserve):
    settings = {"overcommit_memory": mode, "admin_reserve_kbytes": 10, "user_reserve_kbytes": 20}
    files = {f"proc/sys/vm/{name}": f"{value}\n" for name, value in settings.items()}
    assert headroom_of(tmp_path, files).commit_reserve_bytes == reserve


def test_the_pool_of_huge_pages_counts_as_far_as_it_is_free(tmp_path):
    meminfo = "HugePages_Total:  10\nHugePages_Free:   4\nHugepagesize:  2048 kB\nHugetlb:  53248 kB\n"
    assert headroom_of(tmp_path, {"proc/meminfo": meminfo}).free_pool_bytes == (8 + 32) << 20


def test_a_logins_soft_limits_and_stack(tmp_path):
    files = {
        "proc/self/limits": "Max data size   unlimited   unlimited   bytes\nMax address space   5000   9000   bytes\n",
        "proc/self/stat": "7 (a) b) " + " ".join(map(str, range(3, 53))),
    }
    headroom_of(tmp_path, files)
    assert host_process_limits(tmp_path) == ProcessLimits(address_bytes=5000, stack_start=28)


def test_a_kernel_that_tells_nothing(tmp_path):
    headroom = host_headroom(tmp_path)
    assert (headroom.meminfo, headroom.watermarks, headroom.unused_dentries, headroom.cgroups) == ({}, None, None, ())


@pytest.mark.parametrize("unlimited", [(1 << 63) - 4096, (1 << 43) - 4096])
@pytest.mark.parametrize(("folder", "listed"), [("sys/fs/cgroup/memory", ""), ("dev/mem cg", "/dev/mem\\040cg")])
def test_version_1_wherever_it_is_mounted(tmp_path, folder, listed, unlimited):
    files = {
        "proc/self/cgroup": "5:cpu:/other\n4:blkio,memory:/app/worker\n0::/session\n",
        "proc/self/mountinfo": "8 1 0:2 / /dev/cpu rw - cgroup none rw,cpu\n"
        f"9 1 0:3 / {listed} rw shared:4 - cgroup none rw,blkio,memory\n",
        f"{folder}/app/worker/cgroup.procs": "7\n",
        f"{folder}/app/worker/memory.limit_in_bytes": f"{unlimited}\n",
        f"{folder}/app/memory.limit_in_bytes": "1000\n",
        f"{folder}/app/memory.usage_in_bytes": "100\n",
        f"{folder}/app/memory.stat": V1_STAT,
    }
    expected = CgroupLimit(path="/app", limit_bytes=1000, used_bytes=100, cache_bytes=40)
    assert headroom_of(tmp_path, files).cgroups == (expected,)


@pytest.mark.parametrize("own", ["/", "/docker/1f"])
def test_a_containers_limit_is_at_the_root_of_its_mount(tmp_path, own):
    files = {
        "proc/self/cgroup": f"0::{own}\n",
        "proc/self/mountinfo": f"9 1 0:3 {own} /sys/fs/cgroup ro - cgroup2 none rw\n",
        "sys/fs/cgroup/memory.max": "max\n",
        "sys/fs/cgroup/memory.high": "1000\n",
        "sys/fs/cgroup/memory.current": "100\n",
        "sys/fs/cgroup/memory.stat": "file 70\ninactive_file 30\nactive_file 10\n",
    }
    expected = CgroupLimit(path=own, limit_bytes=1000, used_bytes=100, cache_bytes=40)
    assert headroom_of(tmp_path, files).cgroups == (expected,)
