"""A diff names the function that grew, on results made by hand."""

import pytest
from msgspec.structs import replace

from devprof.compare.runs.growth import Allowance, diff_runs
from devprof.model import Buffer, Heap, JobMemory, Process, Result, Run, Site
from devprof.report.content.verdict import verdict_of
from devprof.store.migrations import result_to_format_2

KIB = 1 << 10


def site(function, kibibytes, line=1, module="radio"):
    source = f"/src/radio.c:{line}" if function and "+0x" not in function else None
    return Site(function=function, source=source, module=module, bytes=kibibytes * KIB, blocks=1)


def job(*sites, mappings=(), **fields):
    heap = Heap(peak_bytes=sum(site.bytes for site in sites), sites=sites, mappings=mappings)
    return Result(heap=heap, job=JobMemory(heap_bytes=heap.peak_bytes), **{"stacks_file": "stacks.json"} | fields)


def diff(old, new, allowance="0%"):
    (result,) = diff_runs(Run(results=(old,)), Run(results=(new,)), Allowance.parse(allowance))
    return result


def gains(old, new):
    changes = [change for change in diff(old, new).changes if change.scope == "site"]
    return {change.name: (change.new_bytes - change.old_bytes) // KIB for change in changes}


def test_the_verdict_and_the_finding_name_the_site_first():
    old, new = job(site("fill", 3600, 15), site("log", 50)), job(site("fill", 4381, 17), site("log", 50, 9))
    result = diff(old, new)
    assert verdict_of(result).as_sentence.startswith("fill grew 781.0 KiB, radio.c:17; peak heap went from")
    assert result.findings[0].message.startswith("fill grew 781.0 KiB, radio.c:17. Grew by more than 0%: peak heap")
    assert gains(old, new) == {"fill": 781}


def test_only_the_totals_gate():
    result = diff(job(site("a", 900), site("b", 100)), job(site("a", 100), site("b", 900)))
    assert result.exit_code == 0 and str(result) == "WITHIN ALLOWANCE  b grew 800.0 KiB, radio.c:1"


@pytest.mark.parametrize(
    ("now", "line"),
    [
        ([(900, 10), (300, 11)], 11),
        ([(900, 11), (300, 12)], 12),  # all moved down, the first to where the second was
        ([(1000, 20), (150, 21)], 20),  # nothing matches, so the largest
        ([(900, 10), (100, 11), (50, 30)], 30),
    ],
)
def test_a_functions_lines_are_summed_and_the_one_that_grew_is_given(now, line):
    result = diff(job(site("f", 900, 10), site("f", 100, 11)), job(*(site("f", *pair) for pair in now)))
    (change,) = [change for change in result.changes if change.scope == "site"]
    assert (change.old_bytes, change.new_bytes) == (1000 * KIB, sum(held for held, _ in now) * KIB)
    assert change.source == f"/src/radio.c:{line}"


def test_noise_and_the_compilers_clones_are_no_change():
    assert gains(job(site("f", 100), site("g.isra.0", 99)), job(site("f", 108), site("g [clone .part.1]", 99))) == {}


def test_addresses_are_compared_as_one():
    old = job(site("radio+0x1234", 500), site("radio+0x2000", 100))
    assert gains(old, job(site("radio+0x1240", 500), site("radio+0x200c", 100))) == {}
    assert gains(old, job(site("v2+0x1240", 700, module="v2"))) == {"code without symbols": 100}
    assert gains(old, job(site("fill", 500), site("log", 100))) == {}


def test_a_site_that_a_cut_list_lacks_held_at_most_its_smallest():
    cut = job(site("big", 900), site("last", 100), site(None, 400))
    assert gains(cut, job(site("big", 900), site("last", 100), site("new", 95), site(None, 305))) == {}
    larger = job(site("big", 900), site("new", 300), site("last", 100), site(None, 400))
    assert (gains(cut, larger), gains(larger, cut)) == ({"new": 200}, {"new": -200})
    assert gains(job(site("big", 900), site("last", 100)), larger) == {"new": 300}


def test_sites_of_the_earlier_release_are_compared_only_with_their_own_kind():
    old, new = job(site("grab", 100), stacks_file=None), job(site("fill", 900))
    assert gains(old, new) == gains(new, old) == {} and diff(old, new).exit_code == 1
    assert gains(old, job(site("grab", 900), stacks_file=None)) == {"grab": 800}


def test_the_first_release_cut_its_sites_at_twelve_without_saying_so():
    def released(*sites):
        return result_to_format_2(Result(heap=Heap(peak_bytes=1300 * KIB, sites=sites)))

    twelve = [site(f"f{number}", 100) for number in range(12)]
    assert gains(released(*twelve), released(*twelve[1:], site("g", 100))) == {}
    assert gains(released(*twelve[1:]), released(*twelve[1:], site("g", 100))) == {"g": 100}


def test_mappings_and_other_processes_count():
    def with_worker(held):
        processes = (Process(pid=1, command="sh", sites=(site("main", held),)), Process(pid=2, command="worker"))
        worker = replace(processes[1], sites=(site("work", held),))
        return job(site("main", held), mappings=(site("map", held),), processes=(processes[0], worker))

    assert gains(with_worker(100), with_worker(300)) == {"main": 200, "map": 200, "work": 200}


@pytest.mark.parametrize("place", ["src/radio.c:25", None])
def test_a_buffer_is_not_blamed_again_as_a_site(place):
    def project(buffer, own):
        buffers = (Buffer(name="output", site=place, measured_bytes=buffer * KIB),)
        return job(site("init", buffer, 25), site("main", own, 3), buffers=buffers)

    assert gains(project(100, 100), project(164, 300)) == {"main": 200}
    assert "output grew 64.0 KiB" in verdict_of(diff(project(100, 100), project(164, 100))).sentence
