"""Programs that were written against a release keep working."""

from pathlib import Path

import pytest
from support.surface import surface

RELEASES = sorted((Path(__file__).parents[1] / "data/released").glob("*.txt"))

# The defaults that gave wrong verdicts, and what each is now. The changelog has the step for each.
CHANGED_DEFAULTS = {
    "(budget_on): keyword, default 'rss'": "(budget_on): keyword, default 'total'",
    "(rerun): keyword, default True": "(rerun): keyword, default None",
}
# The arguments that take all that they took, and more.
WIDENED = {"estimate argument 0: optional, nargs 1": "estimate argument 0: optional, nargs -1"}
# The keys of stored files that are now worked out from others. The changelog has the step for each.
PROPERTIES = {"Stacks.stacks: optional": "Stacks.stacks"}


def as_it_is_now(line):
    for old, new in (CHANGED_DEFAULTS | WIDENED | PROPERTIES).items():
        line = line.replace(old, new)
    return line


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return set(map(as_it_is_now, request.param.read_text().splitlines()))


def test_every_release_is_pinned():
    assert [path.stem for path in RELEASES] == ["0d009ab", "c6919f7"]


def test_every_released_name_flag_and_key_is_still_there(released):
    assert sorted(released - surface()) == []


def test_nothing_released_has_gained_a_part_that_callers_must_give(released):
    def owner(line):
        name = line.partition(":")[0]
        for mark in ("(", " argument", " -"):
            if mark in name:
                return name.partition(mark)[0]
        return name.rpartition(".")[0]

    assert [line for line in surface() - released if "required" in line and owner(line) in released] == []
