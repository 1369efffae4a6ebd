"""Growth inside one process, from the checkpoints of a leak test that are written out by hand."""

import pytest
from support.evidence import execution, names_for, profile, sealed, site

from devprof.analysis.growth.checkpoints import growth_by_site

PATHS = {1: "main;log_frame", 2: "main;cache", 3: "main;left;xrealloc", 4: "main;right;xrealloc", 5: "thread;log_frame"}


def growth_of(held, *, kernel=("", "", ""), moment="checkpoint", more=""):
    """`held` gives each stack's bytes after 2, 6 and 10 inferences."""
    capture = ""
    for index, done in enumerate((2, 6, 10)):
        capture += f"checkpoint work=inference done={done} {kernel[index]}\n"
        capture += "".join(site(moment, stack, sizes[index]) for stack, sizes in held.items() if sizes[index])
    return growth_by_site(execution(capture=sealed(capture + more), stacks=profile(PATHS), names=names_for(PATHS)))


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
        ((0, 16380, 32768), (0, 16384, 32768), []),
        ((0, 16384, 32768), (9, 9, 9), []),
        ((0, 20000, 90000), (0, 20000, 90000), []),
    ],
    ids=["steady", "too little", "a buffer that fills", "one step"],
)
def test_growth_that_no_site_explains_is_taken_from_the_kernel(resident, virtual, growth):
    kernel = [f"resident={one} virtual={other}" for one, other in zip(resident, virtual, strict=True)]
    assert figures(growth_of({}, kernel=kernel)) == growth
    assert figures(growth_of({1: (1, 5, 9)}, kernel=kernel)) == [("log_frame", 1, 9)]
