"""The advice for a program that names its buffers, and what following it gives."""

import pytest
from support.cli import measure
from support.programs import MIB

pytestmark = pytest.mark.compiler

SOURCE = """
#include <devprof.h>
#include <stdlib.h>
#include <string.h>
int main(void) {
  devprof_phase("init");
  char *scratch = ALLOCATE;
  devprof_buffer("scratch", scratch, SIZE);
  devprof_phase("run");
  memset(scratch, 1, 1 << 20);
  LATER;
  devprof_phase("done");
  free(scratch);
  return 0;
}
"""
FILLED = "memset(malloc(SIZE), 0, SIZE)"


@pytest.fixture
def deep(compile_c, here):
    def run(allocate=FILLED, later="", size=8 * MIB):
        return measure(
            compile_c(SOURCE, f"-DALLOCATE={allocate}", f"-DLATER={later}", f"-DSIZE={size}"), "-t", here, "--deep"
        )

    return run


def saved(before, after):
    return before["job"]["anonymous_bytes"] - after["job"]["anonymous_bytes"]


def test_an_idle_tail_can_be_cut_off_at_the_size_that_is_given(deep):
    before = deep()
    (saving,) = before["savings"]
    smaller = 8 * MIB - saving["bytes"] - (8 * MIB - before["buffers"][0]["resident_bytes"])
    assert MIB <= smaller <= MIB + 8192 and "make it that size" in saving["advice"]
    assert saved(before, deep(size=smaller)) == pytest.approx(saving["bytes"], abs=32 * 1024)


@pytest.mark.parametrize("later", ["memset(scratch + SIZE - 8192, 1, 8192)", "scratch[SIZE - 1] = 1"])
def test_a_buffer_with_a_hole_keeps_its_size_and_is_not_filled(deep, later):
    before = deep(later=later)
    (saving,) = before["savings"]
    assert "keep its size" in saving["advice"] and "calloc" in saving["advice"]
    after = deep("calloc(SIZE, 1)", later)
    if not before["rss"]["huge_page_bytes"]:
        assert saved(before, after) == pytest.approx(saving["bytes"], abs=32 * 1024) and after["savings"] == []


def test_what_is_not_resident_is_not_offered(deep):
    result = deep("malloc(SIZE)")
    (buffer,) = result["buffers"]
    assert buffer["touched_bytes"] < 2 * MIB
    assert sum(saving["bytes"] for saving in result["savings"]) <= max(0, buffer["resident_bytes"] - MIB)
