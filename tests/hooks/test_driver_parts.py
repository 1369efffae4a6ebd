"""How the agent reads drivers' accounts, on made-up files, and how it follows CMA, on made-up counters."""

import ctypes
import os
import time

import pytest

pytestmark = pytest.mark.compiler

DRM_MAJOR, MISC_MAJOR = 226, 10
SOURCES = ("exporter", "device", "drm", "nvmap")
# Above the kernel's largest pid, so that no real process is meant.
PID = 5_000_001


class Part(ctypes.Structure):
    _fields_ = (("kib", ctypes.c_long), ("source", ctypes.c_int), ("name", ctypes.c_char * 28))


class Drivers(ctypes.Structure):
    """The agent's `struct drivers`."""

    _fields_ = (
        ("parts", Part * 6),
        *((name, ctypes.c_long) for name in ("in_dma_bufs", "in_mappings", "in_accounts", "maybe_empty", "of_memfds")),
        ("has_device", ctypes.c_bool),
        ("may_have_unseen", ctypes.c_bool),
    )

    @property
    def kib_by_name(self):
        return {(SOURCES[part.source], part.name.decode()): part.kib for part in self.parts if part.kib > 0}


@pytest.fixture
def read(agent, tmp_path):
    """Reads a process with these `mappings`, each a path, an inode, a size and a Pss; and these `descriptors`."""

    def read_drivers(*descriptors, mappings=(), debugfs=None):
        for name, text in (debugfs or {}).items():
            path = tmp_path / "sys/kernel/debug" / name
            path.parent.mkdir(parents=True)
            path.write_text(text)
        folder = tmp_path / str(PID)
        folder.mkdir()
        (folder / "stat").write_text(f"{PID} (a) S" + " 1" * 49 + "\n")
        (folder / "status").write_text("VmRSS: 4 kB\n")
        (folder / "smaps").write_text(
            "".join(
                f"{at << 28:x}-{(at << 28) + (kib << 10):x} rw-s 00000000 00:0b {inode}  {path}\n"
                f"Rss: {pss * 2} kB\nPss: {pss} kB\n"
                for at, (path, inode, kib, pss) in enumerate(mappings)
            )
        )
        agent.claim_slot(ctypes.c_long(PID))
        agent.sample_processes((ctypes.c_long * 512)())
        agent.read_job(True, (ctypes.c_uint64 * 5)())
        for name, major, inode, is_new, fdinfo in descriptors:
            (tmp_path / "fdinfo").write_text(fdinfo)
            agent.add_driver_descriptor(
                name.encode(), major, ctypes.c_uint64(inode), is_new, bytes(tmp_path / "fdinfo")
            )
        agent.drivers_finish.restype = ctypes.POINTER(Drivers)
        return agent.drivers_finish().contents

    return read_drivers


def dma_buf(inode, kib, exporter, *, is_new=True, name="/dmabuf:"):
    return name, 0, inode, is_new, f"pos:\t0\nino:\t{inode}\nsize:\t{kib << 10}\ncount:\t1\nexp_name:\t{exporter}\n"


def drm(client, figures):
    lines = "".join(f"drm-{key}:\t{value}\n" for key, value in figures.items())
    return "/dev/dri/renderD128", DRM_MAJOR, 1, False, f"drm-driver:\tpanfrost\ndrm-client-id:\t{client}\n{lines}"


def test_each_dma_buf_counts_once_under_its_exporter_and_without_its_rss(read):
    descriptors = [dma_buf(1, 4096, "system"), dma_buf(1, 4096, "system"), dma_buf(2, 1024, "linux,cma")]
    found = read(*descriptors, mappings=[("/dmabuf:", 1, 4096, 500), ("/dmabuf:", 1, 4096, 500)])
    assert found.kib_by_name == {("exporter", "system"): 3096, ("exporter", "linux,cma"): 1024}
    assert found.in_dma_bufs == 5120


def test_a_buffer_of_drm_may_have_no_pages_until_it_is_mapped(read):
    descriptors = [dma_buf(1, 4096, "drm"), dma_buf(2, 1024, "drm"), dma_buf(3, 512, "system")]
    assert read(*descriptors, mappings=[("/dmabuf:", 1, 4096, 0)]).maybe_empty == 1024


@pytest.mark.parametrize(("in_files", "left"), [(0, 4096), (3072, 1024), (8192, 0)])
def test_a_udmabuf_is_left_out_as_far_as_the_jobs_memfds_have_its_pages(agent, read, in_files, left):
    found = read(dma_buf(1, 4096, "udmabuf"), dma_buf(2, 512, "system"))
    agent.driver_shares_leave_out_files(ctypes.byref(found), ctypes.c_long(in_files))
    assert (found.in_dma_bufs, found.kib_by_name.get(("exporter", "udmabuf"), 0)) == (512 + left, left)


def test_a_dma_buf_from_before_the_job_is_not_the_jobs(read):
    found = read(dma_buf(1, 4096, "system", is_new=False), mappings=[("/dmabuf:", 1, 4096, 0)])
    assert (found.kib_by_name, found.in_dma_bufs, found.has_device) == ({}, 0, True)


@pytest.mark.parametrize("path", ["/dmabuf:", "/dmabuf:frame 7", "anon_inode:dmabuf"])
def test_a_dma_buf_that_is_only_mapped_has_no_exporter(read, path):
    assert read(mappings=[(path, 9, 2048, 0)]).kib_by_name == {("exporter", ""): 2048}


def test_debugfs_names_a_dma_buf_that_is_only_mapped(read):
    bufinfo = (
        "\nDma-buf Objects:\nsize    \tflags   \tmode    \tcount   \texp_name\tino     \tname\n"
        "02097152\t00000002\t00080007\t00000001\tvideobuf2_dma_contig\t00000019\t<none>\n"
        "\tAttached Devices:\nTotal 0 devices attached\n\n"
        "08388608\t00000002\t00080007\t00000001\tanother programs\t00000020\t<none>\n"
        "\nTotal 2 objects, 10485760 bytes\n"
    )
    found = read(mappings=[("/dmabuf:", 19, 2048, 0)], debugfs={"dma_buf/bufinfo": bufinfo})
    assert found.kib_by_name == {("exporter", "videobuf2_dma_contig"): 2048}


@pytest.mark.parametrize(
    ("figures", "kib"),
    [
        ({"total-memory": "90 MiB", "shared-memory": "0", "resident-memory": "36 MiB"}, 36 << 10),
        ({"total-memory": "90 MiB", "resident-memory": "0"}, 0),
        ({"total-memory": "2304 KiB", "total-cycles-rcs": "7655183225"}, 2304),
        ({"resident-system": "8192", "resident-gtt": "4 MiB", "resident-vram0": "900 MiB"}, 4104),
        ({"memory-gtt": "2048 KiB", "memory-vram": "65536 KiB"}, 2048),
        ({}, 0),
    ],
)
def test_a_drm_client_holds_what_is_resident_in_the_boards_ram(read, figures, kib):
    found = read(drm(3, figures), drm(3, figures), drm(4, figures))
    assert (found.kib_by_name.get(("drm", "panfrost"), 0), found.in_accounts) == (2 * kib, 2 * kib)


def test_nvmap_gives_the_rows_of_the_jobs_processes(read):
    clients = (
        "CLIENT                        PROCESS      PID        SIZE\n"
        f"user                      my camera 2  {PID}       5800K\n"
        "user                             Xorg      412      90000K\n"
        f"user                              gst  {PID}        200K\n"
        "total                                               96000K\n"
    )
    found = read(("/dev/nvmap", MISC_MAJOR, 1, False, ""), debugfs={"nvmap/iovmm/clients": clients})
    assert (found.kib_by_name, found.in_accounts) == ({("nvmap", ""): 6000}, 6000)


@pytest.mark.parametrize(("name", "major"), [("/dev/null", 1), ("/dev/pts/0", 136), ("/dev/i2c-1", 89)])
def test_a_terminal_or_a_bus_has_no_buffers(read, name, major):
    assert not read((name, major, 1, False, "")).has_device


def cma_after(agent, steps, requests=1):
    counters = (-7000, 128, -900, 500, requests, 70)
    taken = agent.cma_after(*map(ctypes.c_long, counters))
    for step in steps:
        counters = tuple(map(sum, zip(counters, step, strict=True)))
        taken = agent.cma_after(*map(ctypes.c_long, counters))
    return taken


@pytest.mark.parametrize(
    ("steps", "held"),
    [
        ([(40, -40, 40)], 40),
        ([(40, 0, 40)], 40),
        ([(0, -90, 0)], 0),
        ([(0, 0, 40)], 0),
        ([(40, 0, 0)], 0),
        ([(40, -40, 40), (0, 30, -30)], 10),
        ([(0, 0, 50), (4, -4, 4), (0, 0, -4), (4, 0, 4), (0, 0, -4), (4, 0, 4)], 4),
        ([(40, -40, 40), (0, 0, 20), (0, 0, -20)], 40),
        ([(40, -40, 40), (0, -30, 0), (0, 30, 0)], 40),
    ],
    ids=[
        "from free CMA",
        "while CmaFree stays",
        "plain memory in CMA",
        "pipes",
        "compaction",
        "given back",
        "given back by way of the cores' lists",
        "pipes come and go beside it",
        "plain memory comes and goes beside it",
    ],
)
def test_what_drivers_hold_in_cma(agent, steps, held):
    """A step is the change of what bypassed the count of allocations, of CmaFree, and of what no one owns."""
    assert cma_after(agent, [(*step, 0, 0, 0) for step in steps]) == held


@pytest.mark.parametrize(
    ("requests", "steps", "held"),
    [
        (1, [(0, 0, 40, 80, 1, 0)], 40),
        (1, [(8, -8, 18, 10, 0, 0), (0, 0, 0, 0, 0, 0), (0, 0, 22, 62, 1, 0)], 40),
        (1, [(0, 0, 40, 80, 1, 0), (0, 40, -40, 0, 0, 0)], 0),
        (1, [(40, -40, 60, 40, 1, 0)], 40),
        (1, [(0, 0, 20, 40, 0, 0), (0, 0, 20, 40, 0, 9), (4, -4, 4, 4, 1, 0)], 4),
        (0, [(0, 0, 40, 80, 0, 0), (0, 0, 0, 0, 0, 0)], 40),
        (0, [(0, 0, 20, 40, 0, 0), (0, 0, 0, 0, 0, 9), (0, 0, 0, 0, 0, 0)], 0),
    ],
    ids=[
        "at once",
        "over several readings",
        "given back",
        "pipes beside free CMA",
        "pipes beside compaction",
        "no count of requests",
        "no count of requests, and pipes beside compaction",
    ],
)
def test_what_drivers_hold_of_cma_that_was_in_use(agent, requests, steps, held):
    """A step also has the change of the isolated pages, of CMA's requests, and of what compaction has scanned."""
    assert cma_after(agent, steps, requests) == held


@pytest.fixture
def kernel_pages(agent, tmp_path):
    """Returns the pages that the kernel has gained, once so many have left free CMA and so many were isolated."""

    def read(taken, isolated):
        counters = {"pgalloc_dma": 7000, "pgfree": 9000, "nr_free_pages": 5000 - taken, "nr_free_cma": 3000 - taken}
        lines = (f"{name} {count}\n" for name, count in (counters | {"compact_isolated": 64 + isolated}).items())
        (tmp_path / "vmstat").write_text("".join(lines))
        return agent.kernel_pool() * 1024 // os.sysconf("SC_PAGESIZE")

    start = read(0, 0)
    return lambda taken, isolated: read(taken, isolated) - start


def test_a_buffer_counts_if_free_cma_falls_by_just_what_was_isolated(kernel_pages):
    assert kernel_pages(256, 256) == 256


def test_pages_that_cma_has_only_set_aside_do_not_count(kernel_pages):
    assert [kernel_pages(*step) for step in ((2048, 0), (2048, 256), (256, 256))] == [0, 256, 256]


def test_pages_that_stay_away_count_though_they_were_never_isolated(kernel_pages):
    kernel_pages(2048, 0)
    time.sleep(1)
    assert kernel_pages(2048, 0) == 2048
