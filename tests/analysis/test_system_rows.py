"""Every byte of a board gets one label, and no page is counted twice."""

import urllib.parse

import pytest
from msgspec.structs import replace
from support.system_samples import BOARD, TOTAL, process, sizes, system_of

from devprof.analysis.system.processes import service_of


def counter(path, text):
    return [f"counter {path}", *(f"line {urllib.parse.quote(line)}" for line in text.splitlines())]


def test_mapped_files_are_the_processes_and_the_rest_is_cache_or_files_in_ram():
    system = system_of(
        process(10, "camera", 6000, 1000, 4000),
        process(11, "detector", 20000, 3000, 4000),
        *("mount 22 tmpfs 45000 /dev/shm", "file 22:5 12000 /dev/shm/frames", "mapped 22:5 8000"),
        *("file 22:6 30000 /dev/shm/a%20b%0Ac", "deleted 500 1 /memfd:x%20(deleted) 7", "file sysv:3 200 -2"),
        AnonPages=26000,
        Cached=100000,
        Shmem=46000,
    )
    assert sizes(system, "process", "ram-files", "cache") == {
        "camera": 11000,
        "detector": 27000,
        "/dev/shm/frames": 4000,
        "/dev/shm/a b\nc": 30000,
        "memfd:x": 500,
        "System V segment 0xfffffffe": 200,
        "other files in /dev/shm": 3000,
        "other files and shared memory": 300,
        "cached files": 50000,
    }


def test_ramfs_is_no_cache():
    system = system_of(
        *("mount 30 ramfs 9000 /", "file 30:2 8000 /model", "mapped 30:2 3000", process(10, "app", 0, 3000)),
        Cached=10000,
        Unevictable=9000,
    )
    expected = {"/model": 5000, "other files in /": 1000, "app": 3000, "cached files": 1000}
    assert sizes(system, "process", "ram-files", "cache") == expected


def test_a_ramfs_that_cannot_be_listed_is_no_cache_either():
    system = system_of(Cached=10000, Unevictable=9000, **{"Inactive(file)": 1000})
    assert system.in_use_bytes == 9000 * 1024


def test_the_shares_that_the_kernel_does_not_bear_out_are_unexplained():
    assert sizes(system_of(process(10, "app", 5000), AnonPages=4000), "process") == {"app": 5000, "unexplained": -1000}


def test_devprofs_own_processes_count_as_free():
    system = system_of(
        *("shell 31", "host 50", "agent 41"),
        process(20, "dropbear", 100),
        *(
            process(30, "dropbear", 200, parent=20),
            process(31, "sh", 50, parent=30),
            process(32, "awk", 300, parent=31),
        ),
        *(process(40, "dropbear", 200, parent=20), process(41, "agent-12345678", 400, parent=40)),
        *(process(42, "job", 7000, parent=41), process(50, "python", 30000), process(51, "child", 900, parent=50)),
        process(60, "dropbear", 200, parent=20),
        AnonPages=39350,
    )
    assert sizes(system, "process", "free") == {"dropbear": 300, "job": 7000, "child": 900, "free": TOTAL - 8200}


@pytest.mark.parametrize(
    ("cgroup", "service"),
    [
        ("system.slice/camera.service", "camera.service"),
        ("system.slice/camera.service/workers", "camera.service"),
        ("user.slice/user-0.slice/user@0.service/app.slice/sync.service", "sync.service"),
        ("system.slice/docker-4f2a.scope", "docker-4f2a.scope"),
        ("services/camera", "services/camera"),
        ("user.slice/user-0.slice/session-c1.scope", None),
        ("system.slice/system-getty.slice/serial-getty@ttyS0.service", None),
        ("init.scope", None),
        ("", None),
    ],
)
def test_a_cgroup_tells_the_service(cgroup, service):
    assert service_of(cgroup) == service


def test_rows_are_services_and_programs_with_their_workers():
    system = system_of(
        *("cgroup 1 system.slice/camera.service", "cgroup 2 login", "shell 9", process(9, "sh", cgroup=2)),
        *(process(10, "camera", 100, cgroup=1), process(11, "encoder", 200, cgroup=1), process(0, "", 5, cgroup=1)),
        *(process(20, "python3", 50, cgroup=2), process(21, "python3", 10, parent=20, cgroup=2)),
        process(30, "python3", 40, cgroup=2),
    )
    rows = [(row.name, row.bytes // 1024, [one.pid for one in row.processes]) for row in system.rows if row.processes]
    assert rows == [("camera.service", 305, [11, 10]), ("python3", 60, [20, 21]), ("python3", 40, [30])]


def test_without_smaps_only_forked_workers_lose_what_rss_counts_twice():
    system = system_of(
        process(10, "camera", 6000, 1000, 12000, exact=False),
        process(11, "detector", 20000, 1000, 12000, exact=False),
        process(12, "detector", 20000, 1000, 12000, exact=False, parent=11),
        "file 22:5 12000 /dev/shm/frames",
        AnonPages=26000,
        Mapped=13500,
        Cached=20000,
        Shmem=12000,
    )
    assert sizes(system, "process", "ram-files") == {"camera": 6500, "detector": 21000, "/dev/shm/frames": 12000}


def test_hidden_processes_are_one_row():
    system = system_of(process(10, "mine", 100, 50), hidden=True, AnonPages=9100, Mapped=2050, Cached=5000)
    assert sizes(system, "process") == {"mine": 150, "processes that this login cannot see": 11000}


def test_the_kernels_rows_and_the_per_cpu_lists_with_large_pages():
    system = system_of(
        "pages per-cpu 100",
        *counter("/sys/block/zram0/mm_stat", "9000000 2000000 3072000 0 0"),
        board=replace(BOARD, page_bytes=16384),
        unowned=4600,
        Slab=9000,
        SReclaimable=7000,
        VmallocUsed=5000,
        KernelStack=1000,
        PageTables=300,
        Hugetlb=65536,
        HugePages_Free=1,
        Hugepagesize=32768,
    )
    assert sizes(system, "kernel", "huge-pages", "cache", "drivers") == {
        "slab": 2000,
        "vmalloc": 4000,
        "kernel stacks": 1000,
        "page tables": 300,
        "zram": 3000,
        "huge pages in use": 32768,
        "huge pages set aside": 32768,
        "the kernel's caches": 7000,
    }


def test_an_old_kernels_vmalloc_is_addresses():
    system = system_of(board=replace(BOARD, kernel="3.10.0"), VmallocUsed=0, unowned=500, MemFree=TOTAL - 500)
    assert system.available_bytes == (TOTAL - 500) * 1024
    old = system_of("meminfo VmallocUsed: 300000", board=replace(BOARD, kernel="3.10.0"))
    assert sizes(old, "kernel") == {}


def test_swap_is_in_use_and_a_page_in_both_counts_once():
    system = system_of(
        process(10, "app", 4000, swap=9000),
        unowned=1000,
        AnonPages=4000,
        SwapTotal=50000,
        SwapFree=39000,
        SwapCached=3000,
        Inactive=5000,
    )
    assert sizes(system, "process", "cache", "drivers") == {"app": 4000, "cached files": 1000}
    assert system.in_use_bytes == 13000 * 1024


@pytest.mark.parametrize("as_root", [True, False])
def test_a_drivers_vmalloc_pages_leave_the_process_and_the_kernel(as_root):
    listed = ["pages vmalloc 9000", "pages user-vmalloc 8000"] if as_root else []
    system = system_of(
        *(process(10, "camera", 0, 33000, driver=32000), "device 32000 /dev/video0", *listed),
        VmallocUsed=36000,
        Cached=5000,
    )
    expected = {"camera": 1000, "buffers of /dev/video0": 32000, "vmalloc": 4000, "cached files": 4000}
    assert sizes(system, "process", "drivers", "kernel", "cache") == expected


def test_a_buffer_counts_once_and_only_if_the_board_has_lost_it():
    system = system_of(
        *("dma-buf 32000 videobuf2_dma_contig", "device 32000 /dev/video1", "dma-buf 20000 vgem"),
        unowned=33000,
        CmaTotal=128000,
        CmaFree=4000,
    )
    expected = {"dma-bufs of videobuf2_dma_contig": 32000, "other pages of drivers and the kernel": 1000}
    assert sizes(system, "drivers") == expected


def test_a_gpus_buffer_that_is_exported_and_mapped_takes_no_other_drivers_pages():
    system = system_of(
        *("dma-buf 24000 virtio_gpu", "device 24000 /dev/dri/card1", "dma-buf 30000 drm", "device 16000 /dev/video0"),
        *("mount 9 tmpfs 2000 /run", "file 9:1 2000 /run/libc.so.6", process(10, "app", shmem=900)),
        unowned=17000,
        Cached=26000,
        Shmem=26000,
        Unevictable=24000,
    )
    drivers = sizes(system, "drivers")
    assert (drivers["buffers of /dev/video0"], sum(drivers.values())) == (16000, 41000)
    assert "buffers of /dev/dri/card1" not in drivers


def test_a_gpus_shared_memory_is_the_drivers():
    system = system_of(
        *("drm 20000 panfrost", "dma-buf 8000 drm", "device 6000 /dev/dri/renderD128"),
        **{"Cached": 25000, "Shmem": 25000, "Unevictable": 24000, "Inactive(anon)": 1000},
    )
    assert sizes(system, "drivers", "ram-files") == {
        "dma-bufs of drm": 8000,
        "DRM clients of panfrost": 12000,
        "pinned shared memory, as of a GPU": 4000,
        "other files and shared memory": 1000,
    }


V3D = "allocated bos: 12\nallocated bo size (kb): 4000"
VC4 = "V3D: 3000kb BOs (4)\ndumb: 1000kb BOs (1)\nuserspace BO cache: 500kb BOs (1)\ntotal purged BO: 900kb BOs (2)"
VIVANTE = "VIDEO MEMORY:\nPOOL SYSTEM:\nFree : 9000000 B\nUsed : 4096000 B\nMaxUsed : 8000000 B\nTotal : 13096000 B"
NVMAP = "CLIENT PROCESS PID SIZE\nuser gst launch 412 3000K\nuser gst launch 413 1000K\ntotal 4000K"


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ([*counter("/d/nvmap/iovmm/clients", NVMAP), "meminfo NvMapMemUsed: 4000"], "nvmap: gst launch"),
        (["meminfo NvMapMemUsed: 4000"], "nvmap"),
        ([*counter("/d/mali0/gpu_memory", "mali0 1000"), "device 3000 /dev/mali0"], "Mali GPU"),
        ([*counter("/d/dri/0/bo_stats", V3D), *counter("/d/dri/128/bo_stats", V3D), "drm 3000 v3d"], "v3d GPU"),
        (counter("/d/dri/0/bo_stats", VC4), "vc4 GPU"),
        (counter("/d/gc/meminfo", VIVANTE), "Vivante GPU"),
        ([*counter("/sys/class/u-dma-buf/in0/size", "4096000"), "device 4000 /dev/in0"], "u-dma-buf: in0"),
        (
            counter("/sys/class/hailo/0/cma_in_use", "3072000")
            + counter("/sys/class/hailo/0/desc_cma_in_use", "1024000"),
            "Hailo",
        ),
        (counter("/d/cma/cma-reserved/used", "1000"), "other buffers in CMA"),
    ],
)
def test_a_drivers_own_counter_names_its_memory_once(lines, name):
    expected = {name: 4000, "other pages of drivers and the kernel": 6000}
    assert sizes(system_of(*lines, unowned=10000), "drivers") == expected


@pytest.mark.parametrize(("unowned", "expected"), [(50000, {"balloon, lent to the hypervisor": 50000}), (0, {})])
def test_a_balloon_counts_only_if_it_is_part_of_the_total(unowned, expected):
    assert sizes(system_of(Balloon=50000, unowned=unowned), "kernel", "drivers") == expected
