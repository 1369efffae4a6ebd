"""What a program does alike in every run is held against other runs, and the rest is not."""

import pytest

from devprof.analysis.repeatable import Behaviour, Repeatable


def run(output, ending="exited with 0", **files):
    return Behaviour(ending, output, files)


def difference(given, other, *, is_service=False):
    return Repeatable(list(map(run, given)), is_service=is_service).difference(run(other))


TIMED = ["sum=17 in 0.31 s\n", "sum=17 in 0.29 s\n"]
THREADS = ["a 1\nb 2\na 3\n", "b 2\na 3\na 1\n"]
NAMES = ["made /tmp/xkq\nok\n", "made /tmp/pwd\nok\n"]


@pytest.mark.parametrize(
    ("given", "other"), [(TIMED, "sum=17 in 12.5 s\n"), (THREADS, "a 3\na 1\nb 2\n"), (NAMES, "made /tmp/new\nok\n")]
)
def test_what_varies_by_itself_may_vary(given, other):
    assert difference(given, other) is None


@pytest.mark.parametrize(
    ("given", "other"),
    [
        (TIMED, "sum=18 in 0.31 s\n"),
        (TIMED, "sum=-17 in 0.31 s\n"),
        (TIMED, "sum=nan in 0.31 s\n"),
        (TIMED, "sum=17 in 0.31 s\nwarning\n"),
        (TIMED, ""),
        (THREADS, "a 1\nb 2\na 4\n"),
        (NAMES, "made /tmp/new\nfailed\n"),
        (["1\n2\n"] * 2, "2\n1\n"),
        (["x 1\n"] * 2, "x 1"),
        ([""] * 2, "error\n"),
    ],
)
def test_what_was_alike_must_stay(given, other):
    assert difference(given, other)


def test_the_ending_and_the_files_count():
    repeatable = Repeatable([run("", result=b"1", log=b"a"), run("", result=b"1", log=b"b")], is_service=False)
    assert repeatable.difference(run("", result=b"1", log=b"c")) is None
    assert repeatable.difference(run("", result=b"2", log=b"a")) == "it wrote another result"
    assert repeatable.difference(run("", result=b"1")) == "it wrote other files"
    assert repeatable.difference(run("", "exited with 3", result=b"1", log=b"a")) == "it exited with 3"


def test_a_service_may_get_a_little_further_and_may_not_stall_or_complain():
    def ticks(count):
        return "".join(f"tick {number}\n" for number in range(count))

    assert difference([ticks(10)] * 2, ticks(11), is_service=True) is None
    assert difference([ticks(10)] * 2, ticks(3), is_service=True)
    assert difference([ticks(10)] * 2, ticks(10) + "dropped a frame\n", is_service=True)
