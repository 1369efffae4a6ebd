"""The environment that `shrink` tries keeps what the user has set."""

from devprof.engines.plain.environment import ALLOCATOR_CHANGES, is_decided, thread_changes, variables_for

CHANGES = {change.name: change for change in ALLOCATOR_CHANGES}


def test_a_variable_or_its_tunable_decides_a_setting():
    assert is_decided(CHANGES["one-arena"], {"MALLOC_ARENA_MAX": "4"})
    given = {"GLIBC_TUNABLES": "glibc.malloc.arena_max=4:glibc.malloc.mxfast=64"}
    decided = [name for name, change in CHANGES.items() if is_decided(change, given)]
    assert decided == ["one-arena", "two-arenas", "no-tcache-or-fastbins"]


def test_the_users_tunables_come_first_and_nothing_else_of_theirs_is_handed_over():
    given = {"GLIBC_TUNABLES": "glibc.malloc.perturb=7:hunter2", "TOKEN": "secret"}
    assert variables_for([CHANGES["one-arena"]], given) == {"MALLOC_ARENA_MAX": "1"}
    assert variables_for([CHANGES["no-tcache"]], given) == {
        "GLIBC_TUNABLES": "glibc.malloc.perturb=7:glibc.malloc.tcache_count=0"
    }


def test_thread_counts_are_below_the_cores():
    def counts(cores):
        return [change.settings["OMP_NUM_THREADS"] for change in thread_changes(cores) if change.group == "openmp"]

    assert (counts(1), counts(2), counts(8)) == ([], ["1"], ["1", "4"])
