"""The rule for growth, on series whose shape is known. Each property is tried on seeded variations."""

import math
import random

import pytest

from devprof.analysis.growth.rise import Resolution, rise_of
from devprof.base.units import KIB, MIB
from devprof.model.verdicts import Verdict

GROWS, LEVEL, INCONCLUSIVE = Verdict.FAIL, Verdict.PASS, Verdict.UNKNOWN
EXACT = Resolution(least_gain=2 * KIB, noise=KIB)


def judged(shape, first=0, last=100, ticks=3):
    """Judges the last 75 s of 100, from so many readings a second between `first` and `last`."""
    moments = [tick / ticks for tick in range(round(first * ticks), round(last * ticks) + 1)]
    return rise_of([(moment, round(shape(moment))) for moment in moments], 25, 100, EXACT)


def variations(count=30):
    return map(random.Random, range(count))


SHAPES = {
    "a ramp": (lambda t, noise: 500 * t, GROWS),
    "small steps": (lambda t, noise: 5000 * (t // 10), GROWS),
    "a ramp under a buffer that comes and goes": (lambda t, noise: 500 * t + 9e6 * (noise > 0.5), GROWS),
    "a ramp with one low reading": (lambda t, noise: 500 * t - 90000 * (t == 30), GROWS),
    "level": (lambda t, noise: 9e6, LEVEL),
    "a buffer that comes and goes": (lambda t, noise: 9e6 * (noise > 0.5), LEVEL),
    "a cache that has filled": (lambda t, noise: 9000 * min(t, 55), LEVEL),
    "a slow start": (lambda t, noise: 9e6 * (t > 30), LEVEL),
    "a sawtooth": (lambda t, noise: 9000 * (round(t, 1) % 10), LEVEL),
    "a cache that has only just filled": (lambda t, noise: 9000 * min(t, 75), INCONCLUSIVE),
    "one late step": (lambda t, noise: 9e6 * (t > 80), INCONCLUSIVE),
    "a late step below an early peak": (lambda t, noise: 9e7 * (30 < t < 32) + 9e6 * (t > 80), INCONCLUSIVE),
    "steps beside a large buffer": (lambda t, noise: 4e6 * (t // 45) + 2e8 * (noise > 0.5), INCONCLUSIVE),
    "a curve that flattens": (lambda t, noise: 9e6 * (1 - math.exp(-t / 20)), INCONCLUSIVE),
}


@pytest.mark.parametrize("name", SHAPES)
def test_only_a_rise_that_goes_on_is_steady(name):
    shape, expected = SHAPES[name]
    noise = random.Random(name)
    rise = judged(lambda t: shape(t, noise.random()), ticks=10)
    assert rise.verdict == expected
    assert expected != GROWS or rise.bytes_per_second == pytest.approx(500, rel=0.1)


def test_a_level_series_with_noise_never_grows_and_mostly_passes():
    verdicts = [judged(lambda t, rng=rng: rng.randrange(MIB)).verdict for rng in variations(60)]
    assert GROWS not in verdicts and verdicts.count(LEVEL) >= 54


def test_a_steady_rise_through_noise_has_its_rate():
    for rng in variations():
        rate = 10 ** rng.uniform(2, 7)
        rise = judged(lambda t, rng=rng, rate=rate: rate * (t + rng.uniform(0, 5)))
        assert (rise.verdict, rise.bytes_per_second) == (GROWS, pytest.approx(rate, rel=0.05))


def test_steps_never_pass_and_four_of_them_have_their_rate():
    for period in range(2, 99, 2):
        rise = judged(lambda t, period=period: 4 * MIB * ((t + 0.5) // period))
        assert rise.verdict != LEVEL, period
        if period <= 18:
            assert (rise.verdict, rise.bytes_per_second) == (GROWS, pytest.approx(4 * MIB / period, rel=0.07))


def test_a_sawtooth_never_grows_unless_its_teeth_rise():
    for rng in variations():
        period, phase = rng.uniform(2, 30), rng.uniform(0, 30)

        def tooth(t, rng=rng, period=period, phase=phase):
            return MIB * ((t + phase + rng.uniform(0, 0.1)) % period)  # no reading is exactly on time

        assert judged(tooth).verdict != GROWS
        assert judged(lambda t, tooth=tooth: tooth(t) + MIB * t / 3).verdict != LEVEL


def test_a_rise_that_starts_late_never_passes():
    for begins in range(25, 99, 3):
        assert judged(lambda t, begins=begins: 9000 * max(0, t - begins)).verdict != LEVEL


def test_a_series_that_starts_late_or_ends_early_shows_nothing():
    for missing in range(8, 75, 6):
        assert judged(lambda t: MIB, last=100 - missing).verdict == INCONCLUSIVE
        assert judged(lambda t: MIB, first=25 + missing).verdict == INCONCLUSIVE
    assert rise_of([], 25, 100, EXACT).verdict == INCONCLUSIVE


def test_a_rise_while_nothing_was_read_is_not_level():
    assert rise_of([(0, MIB), (26, MIB), (100, 9 * MIB)], 25, 100, EXACT).verdict is INCONCLUSIVE
    assert rise_of([(0, MIB), (26, MIB), (100, MIB)], 25, 100, EXACT).verdict is LEVEL


def test_a_rate_goes_by_the_times_of_the_readings_where_those_thin_out():
    moments = [*range(60), 62, 69, 74, 81, 88, 100]
    rise = rise_of([(moment, 500 * moment) for moment in moments], 25, 100, EXACT)
    assert rise.bytes_per_second == pytest.approx(500, rel=0.01)
