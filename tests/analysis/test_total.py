"""A job's total, from records of the monitor that are written out by hand."""

import pytest
from support.evidence import sealed
from support.programs import KIB, MIB

from devprof.analysis.ledger.total import read_total
from devprof.capture.hooks import Capture

MOMENTS = ("least", "likely", "most")


def moment(name, resident=2 * MIB, shares=(), **keys):
    """Returns the records of a moment. A share is its pool, and its least, likely, most and released MiB."""
    zeros = dict.fromkeys(("hooks", "tables", "beyond", "earlier", "mapped", "threads", "pipes", "sockets", "file"), 0)
    figures = dict.fromkeys(MOMENTS, resident) | zeros | keys
    lines = [f"total moment={name} " + " ".join(f"{key}={value}" for key, value in figures.items())]
    for pool, *amounts in shares:
        words = (f"{key}={round(mib * MIB)}" for key, mib in zip((*MOMENTS, "released"), amounts, strict=True))
        lines.append(f"share moment={name} pool={pool} " + " ".join(words))
    return "\n".join(lines) + "\n"


def total_of(*moments, hooks_bytes=0, **missed):
    return read_total(Capture.parse(sealed("".join(moments))), hooks_bytes, **missed)


def steady(**given):
    return [moment(name, **given) for name in MOMENTS]


def test_the_named_parts_and_the_rest_add_up_to_the_total():
    shares = [("ram-files", 9, 9, 9, 0), ("kernel", 20, 20, 20, 0), ("huge", 4, 4, 4, 0), ("pinned", 3, 3, 3, 0)]
    names = {"pipes": 12 * MIB, "threads": MIB, "file": 7 * MIB, "path": "/memfd:frames%20(deleted)"}
    total = total_of(*steady(shares=shares, tables=100 * KIB, hooks=1, mapped=MIB, **names), hooks_bytes=60 * KIB)
    assert [(part.kind, part.name, part.bytes) for part in total.outside_rss] == [
        ("kernel", "pipes", 12 * MIB),
        ("ram-files", "memfd:frames", 7 * MIB),
        ("kernel", "other kernel memory", 7 * MIB),
        ("huge-pages", "huge pages", 4 * MIB),
        ("kernel", "pinned pages", 3 * MIB),
        ("ram-files", "other files in RAM and shared memory", 2 * MIB),
        ("kernel", "threads' kernel stacks", MIB),
        ("kernel", "page tables", 100 * KIB),
    ]
    assert (total.bytes, total.bounds, total.ram_files) == (38 * MIB + 40 * KIB, None, 10 * MIB)


def test_a_name_never_has_more_than_its_pool():
    total = total_of(*steady(shares=[("kernel", 5, 5, 5, 0)], pipes=4 * MIB, sockets=4 * MIB))
    assert [(part.name, part.bytes) for part in total.outside_rss] == [("pipes", 4 * MIB), ("sockets", MIB)]


@pytest.mark.parametrize("lost", MOMENTS)
def test_there_is_no_total_if_a_record_is_lost(lost):
    assert total_of(*(moment(name) for name in MOMENTS if name != lost)) is None


@pytest.mark.parametrize(
    ("share", "total_mib", "bounds_mib"),
    [
        (("kernel", 0, 0, 30, 0), 2, (2, 32)),
        (("kernel", 0, 0, 30, 1.5), 2, (2, 32)),
        (("pinned", 0, 0, 30, 10), 2, (2, 32)),
        (("kernel", 0, 0, 30, 10), 12, (12, 32)),
        (("kernel", 0, 0, 30, 50), 32, None),
        (("kernel", 0, 0, 0.4, 0), 2, None),
        (("held-slab", 0, 0, 30, 0), 2, None),
        (("held-slab", 0, 0, 30, 10), 12, None),
    ],
)
def test_a_doubt_is_the_jobs_as_far_as_its_end_gave_it_back(share, total_mib, bounds_mib):
    total = total_of(moment("least"), moment("likely"), moment("most", shares=[share]))
    assert total.bytes == total_mib * MIB
    bounds = total.bounds
    assert (bounds and (bounds.least_bytes / MIB, bounds.most_bytes / MIB)) == bounds_mib


def test_files_in_ram_that_were_mapped_confirm_nothing_outside_rss():
    total = total_of(*steady(resident=32 * MIB, mapped=30 * MIB, shares=[("ram-files", 0, 0, 20, 30)]))
    assert (total.bytes, total.bounds.most_bytes) == (32 * MIB, 52 * MIB)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"beyond": 9 * MIB}, "between two readings"),
        ({"earlier": 9 * MIB}, "may not read its descriptors"),
        ({"most": 11 * MIB}, "page by page"),
        ({"shares": [("kernel", 0, 0, 9, 0)]}, "other programs"),
    ],
)
def test_the_bounds_give_their_reason(keys, reason):
    total = total_of(moment("least"), moment("likely"), moment("most", **keys))
    assert (total.bounds.least_bytes, total.bytes, total.bounds.most_bytes) == (2 * MIB, 2 * MIB, 11 * MIB)
    assert reason in total.bounds.reason


def test_a_peak_that_only_the_kernel_saw_is_sure_by_itself_and_likely_on_top_of_the_rest():
    total = total_of(*steady(shares=[("kernel", 9, 9, 9, 0)]), missed_bytes=18 * MIB, kernel_peak=20 * MIB)
    assert (total.bounds.least_bytes, total.bytes, total.bounds.most_bytes) == (20 * MIB, 29 * MIB, 29 * MIB)


def with_drivers(shares, parts=(), cma=0, names=None, **keys):
    """Returns the total of a steady job that has had a device. A part is its source, its name and its MiB."""
    figures = {"device": 1} | dict.fromkeys(("mapped", "slab", "unevictable", "files", "earlier"), 0) | keys
    lines = [f"cma least={cma} likely={cma} most={cma}\n"]
    for name in MOMENTS:
        lines.append(f"drivers moment={name} " + " ".join(f"{key}={value}" for key, value in figures.items()) + "\n")
        lines += [
            f"driver-part moment={name} source={source} size={mib * MIB}{label and f' name={label}'}\n"
            for source, label, mib in parts
        ]
    return total_of(*steady(shares=[(pool, mib, mib, mib, 0) for pool, mib in shares.items()], **names or {}), *lines)


def mib_by_name(total):
    return {(part.kind, part.name): part.bytes / MIB for part in total.outside_rss}


def test_drivers_have_what_no_slab_or_pipe_explains():
    parts = [("device", "/dev/video1", 8), ("exporter", "vb2", 16), ("exporter", "", 4)]
    total = with_drivers({"kernel": 50}, parts, slab=2 * MIB, names={"pipes": 10 * MIB})
    assert mib_by_name(total) == {
        ("drivers", "dma-bufs of vb2"): 16,
        ("drivers", "dma-bufs"): 4,
        ("drivers", "buffers mapped from /dev/video1"): 8,
        ("drivers", "held by drivers"): 10,
        ("kernel", "pipes"): 10,
        ("kernel", "other kernel memory"): 2,
    }


def test_a_buffer_that_shows_in_three_ways_is_charged_once():
    parts = [("drm", "v3d", 32), ("device", "/dev/dri/card0", 32), ("exporter", "v3d", 32)]
    total = with_drivers({"ram-files": 32}, parts, unevictable=32 * MIB)
    assert (mib_by_name(total), total.bytes, total.ram_files) == ({("drivers", "dma-bufs of v3d"): 32}, 34 * MIB, 0)


def test_a_buffer_that_has_no_pages_costs_nothing():
    assert with_drivers({}, [("exporter", "vgem", 32)]).outside_rss == ()


def test_files_in_ram_stay_files_beside_a_device():
    total = with_drivers({"ram-files": 40}, unevictable=8 * MIB)
    assert mib_by_name(total) == {
        ("drivers", "held by drivers"): 8,
        ("ram-files", "files in RAM and shared memory"): 32,
    }


def test_without_a_device_only_cma_is_a_drivers():
    total = with_drivers({"kernel": 30, "pinned": 5}, device=0, cma=20 * MIB)
    assert total.cma == 20 * MIB
    assert mib_by_name(total) == {
        ("drivers", "held by drivers"): 20,
        ("kernel", "other kernel memory"): 10,
        ("kernel", "pinned pages"): 5,
    }


def test_buffers_from_before_an_attachment_are_in_doubt():
    bounds = with_drivers({}, earlier=40 * MIB).bounds
    assert (bounds.least_bytes, bounds.most_bytes) == (2 * MIB, 42 * MIB)
    assert "has a device open" in bounds.reason
