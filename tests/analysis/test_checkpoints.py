"""Growth inside one process, from the checkpoints of a leak test that are written out by hand."""

import pytest
from support.evidence import execution, names_for, profile, sealed, site

from devprof.analysis.growth.checkpoints import growth_by_site

PATHS = {1: "main;log_frame", 2: "main;cache", 3: "main;left;xrealloc", 4: "main;right;xrealloc", 5: "thread;log_frame"}


def growth_of(held, *, kernel=("", "", ""), moment="checkpoint", more="", holdings=("", "", ""), outside=0):
    """`held` gives each stack's bytes after 2, 6 and 10 inferences."""
    capture = ""
    for index, done in enumerate((2, 6, 10)):
        capture += f"checkpoint work=inference done={done} {kernel[index]}\n"
        capture += "".join(site(moment, stack, sizes[index]) for stack, sizes in held.items() if sizes[index])
        capture += f"holdings {holdings[index]}\n" if holdings[index] else ""
    saved = execution(capture=sealed(capture + more), stacks=profile(PATHS), names=names_for(PATHS))
    return growth_by_site(saved, outside)


def figures(found):
    return [(each.site.function, each.bytes_each, each.site.bytes) for each in found.growth]


@pytest.mark.parametrize("moment", ["checkpoint", "mapped"])
def test_growth_is_what_rises_between_every_two_checkpoints(moment):
    held = {1: (200, 600, 1000), 2: (0, 512, 512), 5: (0, 40, 80)}
    found = growth_of(held, moment=moment, more="checkpoint work=cycle done=1")
    assert (figures(found), found.tested) == ([("log_frame", 110, 1080)], {"inference"})


def test_a_block_that_moves_between_stacks_grows_only_if_their_sum_does():
    assert figures(growth_of({3: (800, 400, 0), 4: (0, 400, 800)})) == []
    assert figures(growth_of({3: (100, 500, 0), 4: (0, 0, 900)})) == [("right", 100, 900)]


@pytest.mark.parametrize(
    ("resident", "virtual", "growth"),
    [
        ((0, 16384, 32768), (0, 16384, 32768), [(None, 4096, 32768)]),
        ((0, 16380, 32768), (0, 16380, 32768), []),
        ((9, 9, 9), (0, 16384, 32768), [(None, 4096, 32768)]),
        ((0, 16384, 32768), (9, 9, 9), []),
        ((0, 20000, 90000), (0, 20000, 90000), []),
    ],
    ids=["steady", "too little", "untouched", "a buffer that fills", "one step"],
)
def test_growth_that_no_site_explains_is_taken_from_the_kernel(resident, virtual, growth):
    kernel = [f"resident={one} virtual={other}" for one, other in zip(resident, virtual, strict=True)]
    assert figures(growth_of({}, kernel=kernel)) == growth
    explained = growth_of({1: (0, 16000, 32000)}, kernel=kernel)
    assert figures(explained) == [("log_frame", 4000, 32000)]


def outcome(sites=(), outside=0, **changed):
    """Returns what grows, as a resource or a function with its rate, and whether anything is in doubt."""
    names = ("resident", "virtual", "descriptors", "held", "threads", "files", "before", "unused")
    values = dict.fromkeys(names, (9, 9, 9)) | changed
    values.setdefault("after", values["before"])

    def written(names):
        return [" ".join(f"{name}={values[name][index]}" for name in sorted(names)) for index in range(3)]

    kernel = {"resident", "virtual"}
    found = growth_of(dict(sites), kernel=written(kernel), holdings=written(values.keys() - kernel), outside=outside)
    grown = [(item.resource or item.site.function, item.count_each or item.bytes_each) for item in found.growth]
    return grown, bool(found.doubts)


MIB = 1 << 20
RISING, CLEAN, IN_DOUBT = (0, 4 * MIB, 8 * MIB), ([], False), ([], True)


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        pytest.param({}, CLEAN, id="level"),
        pytest.param({"descriptors": (5, 13, 21)}, ([("descriptors", 2)], False), id="pipes"),
        pytest.param({"descriptors": (5, 6, 6)}, CLEAN, id="a file opened once"),
        pytest.param({"descriptors": (5, 5, 6)}, IN_DOUBT, id="a file opened late"),
        pytest.param({"threads": (3, 7, 11)}, ([("threads", 1)], False), id="threads"),
        pytest.param({"threads": (3, 4, 5)}, CLEAN, id="threads that are still ending"),
        pytest.param({"children": (2, 6, 10)}, ([("children", 1)], False), id="zombies"),
        pytest.param({"files": (50, 54, 58)}, ([("ram-files", 1)], False), id="files in RAM"),
        pytest.param({"files": (50, 55, 59)}, IN_DOUBT, id="files in RAM on a busy board"),
        pytest.param({"files": (50, 90, 51)}, CLEAN, id="another program's files"),
        pytest.param({"held": (0, 4096, 8192)}, ([(None, 1024)], False), id="one memfd that grows"),
        pytest.param({"before": RISING, "outside": 8 * MIB}, ([(None, MIB)], False), id="a closed file that grows"),
        pytest.param({"before": RISING}, IN_DOUBT, id="shared memory that may be another's"),
        pytest.param({"before": RISING, "after": (4 * MIB, 8 * MIB, 12 * MIB)}, CLEAN, id="the records themselves"),
        pytest.param({"resident": RISING}, IN_DOUBT, id="an arena that fills"),
        pytest.param({"resident": (0, 0, MIB), "virtual": (0, 0, MIB)}, IN_DOUBT, id="a late step"),
        pytest.param({"resident": RISING, "virtual": RISING, "unused": RISING}, CLEAN, id="fragmentation"),
        pytest.param({"virtual": (MIB, 0, 8 * MIB), "unused": (MIB, 0, 8 * MIB)}, CLEAN, id="fragmentation in a step"),
        pytest.param(
            {"virtual": (MIB, 32768, MIB + 65536), "unused": (MIB, 0, MIB)},
            ([(None, 8192)], False),
            id="a leak beside fragmentation",
        ),
        pytest.param({"sites": {1: (0, 0, 5000)}}, IN_DOUBT, id="a late step of the heap"),
        pytest.param({"sites": {1: (0, 5000, 5000)}}, CLEAN, id="a cache that has filled"),
    ],
)
def test_all_that_the_process_holds_is_judged(changed, expected):
    assert outcome(**changed) == expected


def test_stacks_that_move_into_or_out_of_a_cut_list_are_no_growth():
    """Stack 0 is the rest of the list."""
    assert outcome({0: (9000, 8400, 7700), 1: (0, 600, 1300), 2: (512,) * 3}) == CLEAN
    assert outcome({0: (9000, 9600, 10300), 1: (1300, 700, 0), 2: (512,) * 3}) == CLEAN


def test_a_leak_beside_a_cut_list_is_found_and_named_if_it_can_be():
    assert outcome({0: (9000, 9400, 9800), 2: (512,) * 3}) == ([(None, 100)], False)
    assert outcome({0: (9000,) * 3, 1: (600, 1000, 1400), 2: (512,) * 3}) == ([("log_frame", 100)], False)
