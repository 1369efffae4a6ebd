"""The choice among settings, on a rig whose figures are known."""

from hypothesis import given
from hypothesis import strategies as st

from devprof.engines.model_file.engine import Move
from devprof.engines.model_file.search import Attempt, SettingSearch

MIB = 1 << 20


def move(name, group=None):
    return Move(name, group or name, {name: "on"}, "")


class KnownRig:
    """`effect` gives an attempt's fields from the names of its moves."""

    def __init__(self, effect, noise=0):
        self._effect, self._noise = effect, noise

    def attempt(self, moves):
        figures = {"rss_bytes": 100 * MIB, "seconds": 1.0} | self._effect({made.name for made in moves})
        return Attempt(moves, {}, **figures)

    def noise(self):
        return Attempt((), {}, deviation=self._noise)


def searched(moves, effect, slowdown=0.05, noise=0):
    rig = KnownRig(effect, noise)
    search = SettingSearch(rig, rig.attempt(()), slowdown)
    search.run(moves)
    return search


def one_move(slowdown=0.05, noise=0, **figures):
    search = searched([move("a")], lambda names: {"rss_bytes": 50 * MIB, **figures} if names else {}, slowdown, noise)
    return search.tried[0].outcome


def test_each_reason_for_leaving_a_move():
    assert one_move() == one_move(seconds=1.05) == "taken"
    assert one_move(seconds=1.06) == "too-slow"
    assert one_move(rss_bytes=100 * MIB - 1000) == "no-gain"
    assert one_move(deviation=101) == "differs"
    assert one_move(failure="it crashed") == "failed"


def test_times_that_cannot_be_trusted_do_not_decide():
    assert one_move(seconds=9.0, slowdown=None) == "taken"


def test_noise_in_the_input_excuses_only_so_much():
    assert one_move(deviation=600, noise=400) == "taken"
    assert one_move(deviation=601, noise=400) == "differs"
    assert one_move(deviation=1501, noise=10**6) == "differs"


def test_a_board_that_slows_down_does_not_count_against_a_move():
    class SlowingRig(KnownRig):
        def attempt(self, moves):
            return super().attempt(moves)._replace(seconds=3.0)

    effect = lambda names: {"rss_bytes": 50 * MIB} if names else {}  # noqa: E731
    search = SettingSearch(SlowingRig(effect), KnownRig(effect).attempt(()), 0.05)
    search.run([move("a")])
    assert search.gains == {"a": 50 * MIB}


def test_a_move_that_helps_only_after_another_gets_a_second_try():
    sizes = {"": 100, "a": 100, "b": 80, "ab": 60}
    search = searched([move("a"), move("b")], lambda names: {"rss_bytes": sizes["".join(sorted(names))] * MIB})
    assert search.gains == {"b": 20 * MIB, "a": 20 * MIB}


EFFECTS = st.tuples(st.sampled_from("xyz"), st.integers(-10, 15), st.floats(0.9, 1.1), st.sampled_from([0, 50, 400]))


@given(st.lists(EFFECTS, max_size=6))
def test_what_is_chosen_is_in_time_agrees_and_saves_what_its_steps_say(effects):
    moves = [move(str(number), group) for number, (group, *_) in enumerate(effects)]

    def effect(names):
        rss, seconds, deviation = 100, 1.0, 0
        for name in sorted(names):
            _, saved, slower, off = effects[int(name)]
            rss, seconds, deviation = rss - saved, seconds * slower, max(deviation, off)
        return {"rss_bytes": rss * MIB, "seconds": seconds, "deviation": deviation}

    search = searched(moves, effect)
    truth = effect({made.name for made in search.best.moves})
    assert truth["seconds"] <= 1.05 and truth["deviation"] <= 100
    assert sum(search.gains.values()) == 100 * MIB - truth["rss_bytes"] >= 0
    assert len({made.group for made in search.best.moves}) == len(search.best.moves)
