"""The choice among settings, on trials whose figures are known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devprof.engines.setting_search import SettingChange, SettingSearch, Trial
from devprof.model import Shrink
from devprof.report.content.shrink import shrink_clauses, shrink_tables

MIB = 1 << 20


def change(name, group=None):
    return SettingChange(name, group or name, {name: "on"}, "")


class KnownTrials:
    """A trial runner whose `effect` gives a trial's fields from the names of its changes."""

    def __init__(self, effect):
        self._effect = effect

    def run(self, changes):
        figures = {"rss_bytes": 100 * MIB, "seconds": 1.0} | self._effect({made.name for made in changes})
        return Trial(changes, {}, **figures)

    def timed_run(self, changes):
        return self.run(changes)


def searched(changes, effect, slowdown=0.05, **options):
    trials = KnownTrials(effect)
    search = SettingSearch(trials, trials.run(()), slowdown, **options)
    search.check_repeatable()
    search.run(changes)
    return search


def one_change(slowdown=0.05, **figures):
    search = searched([change("a")], lambda names: {"rss_bytes": 50 * MIB, **figures} if names else {}, slowdown)
    return search.tried[0].outcome


def test_each_reason_for_leaving_a_change():
    assert one_change() == one_change(seconds=1.05) == "taken"
    assert one_change(seconds=1.06) == "too-slow"
    assert one_change(rss_bytes=100 * MIB - 1000) == "no-gain"
    assert one_change(deviation=101) == "differs"
    assert one_change(failure="it crashed") == "failed"


def test_times_that_cannot_be_trusted_do_not_decide():
    assert one_change(seconds=9.0, slowdown=None) == "taken"


def test_times_that_cannot_be_trusted_are_not_shown():
    changes = [change("a")]
    search = searched(changes, lambda names: {"rss_bytes": 50 * MIB, "seconds": 0.4} if names else {}, slowdown=None)
    shrink = search.described(Shrink(), changes, {})
    assert [(tried.seconds, tried.seconds_before) for tried in shrink.tried] == [(None, None)] * 2
    assert "time" not in str(shrink_clauses(shrink)) + str(shrink_tables(shrink))


def with_a_rounding_change(names):
    """`a` keeps the output. `b` saves more, does not keep it, and takes twice as long."""
    figures = {"rss_bytes": (100 - 10 * ("a" in names) - 30 * ("b" in names)) * MIB}
    return figures | ({"deviation": 350, "agreement": "y is off by 14", "seconds": 2.0} if "b" in names else {})


@pytest.mark.parametrize(("group", "saved"), [("b", 30), ("a", 20)])
def test_a_changed_output_is_offered_with_what_it_saves_beyond_the_choice(group, saved):
    changes = [change("b", group), change("a")]
    search = searched(changes, with_a_rounding_change)
    shrink = search.described(Shrink(), changes, {})
    assert (search.gains, shrink.output_change) == ({"a": 10 * MIB}, None)
    assert [(offer.name, offer.bytes, offer.slowdown) for offer in shrink.offers] == [("b", saved * MIB, 1.0)]
    (offered,) = search.findings()
    assert all(words in offered.message for words in ("off by 14", "--allow-changed-output", "--max-slowdown"))


def test_a_changed_output_is_taken_on_request_if_it_is_in_time():
    changes = [change("b"), change("a")]
    assert searched(changes, with_a_rounding_change, allow_changed_output=True).gains == {"a": 10 * MIB}
    search = searched(changes, with_a_rounding_change, slowdown=2, allow_changed_output=True)
    shrink = search.described(Shrink(), changes, {})
    assert search.best.bytes == 60 * MIB and "off by 14" in shrink.output_change and not shrink.offers
    assert [finding.code for finding in search.findings()] == ["output-changed"]
    assert "the output agrees" not in shrink_clauses(shrink)


@pytest.mark.parametrize("deviation", [0, None])
def test_no_comparison_clears_a_change_that_is_known_to_change_the_output(deviation):
    changes = [change("a")._replace(changes_output="the cache is rounded")]
    effect = lambda names: {"rss_bytes": 50 * MIB, "deviation": deviation} if names else {}  # noqa: E731
    assert "the cache is rounded" in searched(changes, effect).offers["a"].output_change
    assert searched(changes, effect, allow_changed_output=True).gains == {"a": 50 * MIB}


def test_no_change_is_blamed_for_a_model_that_differs_from_itself():
    effect = lambda names: {"rss_bytes": (50 if names else 100) * MIB, "deviation": 900}  # noqa: E731
    search = searched([change("a")], effect)
    assert (search.tried[0].outcome, search.gains) == ("not-compared", {})
    assert [finding.code for finding in search.findings()] == ["differs-from-itself", "changed-output-offered"]
    assert searched([change("a")], effect, allow_changed_output=True).gains == {"a": 50 * MIB}


def test_memory_that_moves_by_itself_between_two_runs_is_no_gain():
    as_given = iter([100, 70])
    search = searched([change("a")], lambda names: {"rss_bytes": (80 if names else next(as_given)) * MIB})
    assert search.tried[0].outcome == "no-gain"


def test_the_final_measurements_give_the_start_and_the_choice_their_one_figure():
    changes = [change("a"), change("b")]
    search = searched(changes, sized({"": 100, "a": 90, "b": 99, "ab": 60}))
    search.settle(101 * MIB, 66 * MIB)
    shrink = search.described(Shrink(), changes, {})
    assert [tried.rss_bytes // MIB for tried in shrink.tried] == [101, 90, 66]
    assert [step.bytes // MIB for step in shrink.steps] == [10, 25]


def test_a_board_that_slows_down_does_not_count_against_a_change():
    class SlowingTrials(KnownTrials):
        def run(self, changes):
            return super().run(changes)._replace(seconds=3.0)

    effect = lambda names: {"rss_bytes": 50 * MIB} if names else {}  # noqa: E731
    search = SettingSearch(SlowingTrials(effect), KnownTrials(effect).run(()), 0.05)
    search.run([change("a")])
    assert search.gains == {"a": 50 * MIB}


def test_a_change_that_helps_only_after_another_gets_a_second_try():
    sizes = {"": 100, "a": 100, "b": 80, "ab": 60}
    search = searched([change("a"), change("b")], lambda names: {"rss_bytes": sizes["".join(sorted(names))] * MIB})
    assert search.gains == {"b": 20 * MIB, "a": 20 * MIB}


EFFECTS = st.tuples(st.sampled_from("xyz"), st.integers(-10, 15), st.floats(0.9, 1.1), st.sampled_from([0, 50, 400]))


@given(st.lists(EFFECTS, max_size=6))
def test_what_is_chosen_is_in_time_agrees_and_saves_what_its_steps_say(effects):
    changes = [change(str(number), group) for number, (group, *_) in enumerate(effects)]

    def effect(names):
        rss, seconds, deviation = 100, 1.0, 0
        for name in sorted(names):
            _, saved, slower, off = effects[int(name)]
            rss, seconds, deviation = rss - saved, seconds * slower, max(deviation, off)
        return {"rss_bytes": rss * MIB, "seconds": seconds, "deviation": deviation}

    search = searched(changes, effect)
    truth = effect({made.name for made in search.best.changes})
    assert truth["seconds"] <= 1.05 and truth["deviation"] <= 100
    assert sum(search.gains.values()) == 100 * MIB - truth["rss_bytes"] >= 0
    assert len({made.group for made in search.best.changes}) == len(search.best.changes)


def test_a_trial_that_compared_no_output_is_not_taken():
    assert one_change(deviation=None) == "failed"


def test_a_heap_that_still_grows_shows_no_gain():
    assert one_change(doubt="it still grows") == "no-gain"


@pytest.mark.parametrize(("later", "outcome"), [({"failure": "it crashed"}, "failed"), ({"deviation": 900}, "differs")])
def test_a_run_that_goes_wrong_while_it_is_timed_counts(later, outcome):
    runs = iter([{}, later, {}, {}])
    search = searched([change("a")], lambda names: {"rss_bytes": 50 * MIB, **next(runs)} if names else {})
    assert (search.tried[0].outcome, search.best.changes) == (outcome, ())


def sized(sizes):
    return lambda names: {"rss_bytes": sizes["".join(sorted(names))] * MIB}


def test_a_change_that_a_later_one_makes_needless_is_taken_back():
    search = searched(
        [change("a"), change("b"), change("c")], sized({"": 99, "a": 90, "ab": 80, "abc": 50, "bc": 50, "c": 60})
    )
    search.drop_needless()
    assert [made.name for made in search.best.changes] == ["b", "c"] and sum(search.gains.values()) == 49 * MIB


def test_a_gain_within_the_known_noise_is_none():
    trials = KnownTrials(sized({"": 100, "a": 91, "b": 89, "ab": 80}))
    search = SettingSearch(trials, trials.run(()), 0.05, noise_bytes=10 * MIB)
    search.run([change("a"), change("b")])
    assert search.gains == {"b": 11 * MIB}


def test_a_gain_that_does_not_come_again_is_none():
    runs = iter([50, 100, 50])
    search = searched([change("a")], lambda names: {"rss_bytes": next(runs) * MIB} if names else {})
    assert search.tried[0].outcome == "no-gain"


def test_a_run_that_was_not_timed_is_not_the_quickest():
    class UntimedTrials(KnownTrials):
        def timed_run(self, changes):
            return self.run(changes)._replace(seconds=2.0 if changes else 1.0)

    trials = UntimedTrials(lambda names: {"rss_bytes": 50 * MIB, "seconds": 0} if names else {})
    search = SettingSearch(trials, trials.run(()), 0.05)
    search.run([change("a")])
    assert search.tried[0].outcome == "too-slow"
