"""Drivers' memory in the ledger, among the sites and among the owners, from evidence written out by hand."""

import pytest
from msgspec.structs import replace
from support.evidence import PAGE, analyse, names_for, profile, sealed, site, snapshot_text
from support.programs import MIB

from devprof.analysis.ledger.drivers import owners_outside_rss
from devprof.analysis.stacks.frame_filter import is_skipped
from devprof.model import Frame, OutsideRss, RowId, Site

RECORDS = sealed("start version=1 page=4096 emulated=0\nend peak=0 count=0 mapped=0 overflowed=0")
PATHS = {1: "main;open_camera", 2: "main;retry;open_camera", 3: "main;open_display"}


def measured(snapshot, sites="", devices=()):
    """Returns the result of a program whose stacks, from the first on, have mapped these devices."""
    lines = [f"device id={number} path={path}" for number, path in enumerate(devices, 1)]
    lines += [f"stack id={number} kind=5 device={number} calls=" for number in range(1, len(devices) + 1)]
    stacks = profile(PATHS, "\n".join([*lines, sites]))
    return analyse(capture=RECORDS, snapshot=snapshot_text(snapshot), stacks=stacks, names=names_for(PATHS))


def two_pages(path, flags=""):
    pages = "" if "device=1" in flags else "pages runs=2f"
    words = ["map start=0x10000 size=8192 mode=rw-s rss=8192", *flags.split(), f"path={path.replace(' ', '%20')}"]
    return f"{' '.join(words)}\n{pages}\n"


@pytest.mark.parametrize(
    ("path", "flags", "kind", "name"),
    [
        ("/dev/video0", "inserted=1", RowId.DRIVER, "driver memory of /dev/video0"),
        ("/dev/fb1", "", RowId.DRIVER, "driver memory of /dev/fb1"),
        ("/dev/rknpu", "device=1", RowId.DRIVER, "driver memory of /dev/rknpu"),
        ("/run/box/camera", "inserted=1", RowId.DRIVER, "driver memory of /run/box/camera"),
        ("/dmabuf:", "inserted=1", RowId.DRIVER, "driver memory of dma-bufs"),
        ("/dmabuf:frame (deleted)", "", RowId.DRIVER, "driver memory of dma-bufs"),
        ("anon_inode:dmabuf", "", RowId.DRIVER, "driver memory of dma-bufs"),
        ("/drm mm object (deleted)", "", RowId.DRIVER, "driver memory of /drm mm object"),
        ("anon_inode:[io_uring]", "inserted=1", RowId.KERNEL_PAGES, "kernel pages"),
        ("[vvar]", "device=1", RowId.KERNEL_PAGES, "kernel pages"),
        ("/dev/zero (deleted)", "", RowId.SHARED_MEMORY, "shared memory"),
        ("/dev/shm/ring", "", RowId.SHARED_MEMORY, "shared memory"),
        ("/dev/ashmem/ring (deleted)", "", RowId.SHARED_MEMORY, "shared memory"),
        ("/dev/hugepages/ring", "", RowId.SHARED_MEMORY, "shared memory"),
        ("/dev/mmcblk0p3", "cached=1", RowId.MAPPED_FILE, "mapped file mmcblk0p3"),
    ],
)
def test_a_mapping_is_a_drivers_by_its_name_or_its_flags(path, flags, kind, name):
    rows = measured(two_pages(path, flags)).rss.ledger
    assert [(row.id, row.name, row.bytes) for row in rows if row.bytes] == [(kind, name, 2 * PAGE)]


def test_raw_frames_are_in_no_row_and_are_summed_by_device():
    frames = "".join(
        f"map start={start:#x} size={MIB} mode=rw-s rss=0 device=1 path={path}\n"
        for start, path in [(1 << 30, "anon_inode:dmabuf"), (2 << 30, "anon_inode:dmabuf"), (3 << 30, "/dev/mem")]
    )
    rss = measured(two_pages("/dev/shm/ring") + frames).rss
    assert rss.row(RowId.DRIVER) is None
    assert [(share.name, share.bytes) for share in rss.device_mappings] == [("dma-bufs", 2 * MIB), ("/dev/mem", MIB)]


@pytest.mark.parametrize("flags", ["inserted=1", "device=1"])
def test_buffers_in_rss_are_one_owner_with_the_site_that_mapped_them(flags):
    snapshot = two_pages("/dev/video0", flags) + "range owner=device start=0x10000 size=8192 stack=1"
    result = measured(snapshot, site("devices", 1, 2 * PAGE), ["/dev/video0"])
    assert [(owner.kind, owner.source, owner.bytes) for owner in result.owners] == [
        ("driver", "open_camera, open_camera.c:1", 2 * PAGE)
    ]
    assert [(one.function, one.bytes, one.resident_bytes) for one in result.heap.mappings] == [
        ("open_camera", 2 * PAGE, 2 * PAGE)
    ]


def test_stacks_that_mapped_one_after_the_other_are_not_added_up():
    sites = site("devices", 3, 9 * MIB) + site("devices-off-peak", 1, 4 * MIB) + site("devices-off-peak", 2, 3 * MIB)
    result = measured(two_pages("/dev/shm/ring"), sites, ["/dev/video1", "/dev/video1", "/dev/dri/card0"])
    assert [(one.function, one.device, one.bytes) for one in result.heap.mappings] == [
        ("open_display", "/dev/dri/card0", 9 * MIB),
        ("open_camera", "/dev/video1", 4 * MIB),
    ]


def mapped(function, device, mib):
    return Site(function=function, source="a.c:1", module=None, bytes=mib * MIB, blocks=1, device=device)


def shares(rows, *sites):
    """Returns the MiB of each row and site, given the MiB of each row by its device."""
    outside = [OutsideRss(kind="drivers", name=str(key), bytes=mib * MIB, device=key) for key, mib in rows.items()]
    owners = owners_outside_rss([OutsideRss(kind="kernel", name="pipes", bytes=MIB), *outside], sites)
    assert sum(owner.bytes for owner in owners) == sum(rows.values()) * MIB
    return {(owner.name, owner.source and owner.source.partition(",")[0]): owner.bytes / MIB for owner in owners}


def test_a_row_is_divided_among_the_sites_of_its_device():
    sites = mapped("a", "/dev/video1", 8), mapped("b", "/dev/video1", 4), mapped("c", "dmabuf:vgem", 2)
    assert shares({"/dev/video1": 16, "dmabuf:vgem": 2, None: 5}, *sites) == {
        ("/dev/video1", "a"): 8,
        ("/dev/video1", "b"): 4,
        ("/dev/video1", None): 4,
        ("dmabuf:vgem", "c"): 2,
        ("None", None): 5,
    }


def test_a_buffer_that_is_mapped_twice_has_one_owner():
    twice = mapped("a", "dmabuf:vgem", 8), mapped("b", "dmabuf:vgem", 8)
    assert shares({"dmabuf:vgem": 8, None: 5}, *twice) == {("dmabuf:vgem", "a"): 8, ("None", None): 5}


def test_a_site_finds_its_buffers_under_another_name():
    assert shares({"dmabuf:vb2": 8}, mapped("a", "/dev/video1", 8)) == {("dmabuf:vb2", "a"): 8}
    assert shares({"dmabuf:": 8}, mapped("a", "dmabuf:vb2", 8)) == {("dmabuf:", "a"): 8}
    assert shares({None: 8}, mapped("a", "/dev/galcore", 8)) == {("None", "a"): 8}
    assert shares({"dmabuf:vgem": 8}, mapped("a", "dmabuf:vb2", 8)) == {("dmabuf:vgem", None): 8}


def test_registers_and_pages_in_rss_own_nothing_outside_it():
    in_rss = replace(mapped("b", "/dev/video0", 8), resident_bytes=8 * MIB)
    assert shares({None: 8}, mapped("a", "/dev/mem", 64), in_rss) == {("None", None): 8}


def test_a_library_that_wraps_a_driver_names_no_site():
    assert is_skipped(Frame(function="libv4l2.so.0+0x3f10", module="libv4l2.so.0.0.0"))
    assert is_skipped(Frame(function="etna_bo_map", module="libdrm_etnaviv.so.1"))
    assert not is_skipped(Frame(function="open_camera", module="libdrmaa.so.1"))
