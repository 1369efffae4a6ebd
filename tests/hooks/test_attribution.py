"""The division of the board's changes between the job and other programs, on made-up readings. Sizes are KiB."""

import ctypes
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from devprof.build import firmware

pytestmark = pytest.mark.compiler

ANY = 1 << 30
# A change of less is taken for the noise of a busy board.
NOISE = 1024


@pytest.fixture(scope="module")
def library_file(tmp_path_factory):
    output = tmp_path_factory.mktemp("attribution") / "attribution.so"
    flags = ["-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-Bsymbolic"]
    source = Path(__file__).with_name("attribution_harness.c")
    subprocess.run(["gcc", *flags, f"-I{firmware.source_folder()}", source, "-o", output], check=True)
    return output


class Pool:
    def __init__(self, library_file, copy):
        self.library = ctypes.CDLL(shutil.copy(library_file, copy))
        self.step(0)

    def step(self, change, *, job=False, others=0, ms=10):
        """Returns the least, the likely and the most of the job's share."""
        share = (ctypes.c_long * 3)()
        self.library.step(ms, change, job, others, share)
        return tuple(share)


@pytest.fixture
def pool(library_file, tmp_path):
    return Pool(library_file, tmp_path / "copy.so")


@pytest.mark.parametrize(
    ("job", "others", "share"),
    [
        (True, 0, (9000, 9000, 9000)),
        (False, ANY, (0, 0, 0)),
        (True, ANY, (0, 0, 9000)),
        (True, 1000, (8000, 9000, 9000)),
        (True, 6000, (3000, 3000, 9000)),
        (False, 0, (0, 0, 9000)),
    ],
    ids=["the job alone", "others alone", "both", "others briefly", "others for long", "no one"],
)
def test_a_gain_goes_to_whoever_can_have_taken_it(pool, job, others, share):
    assert pool.step(9000, job=job, others=others) == share


def test_a_count_that_comes_late_goes_to_the_one_that_ran_lately(pool):
    pool.step(0, job=True)
    assert pool.step(100, ms=1000) == (100, 100, 100)
    pool.step(0, others=ANY, ms=3000)
    assert pool.step(100, ms=1000) == (100, 100, 100)


def test_what_others_give_back_hides_nothing_of_the_jobs(pool):
    pool.step(-50_000, job=True, others=ANY)
    assert pool.step(9000, job=True, others=ANY)[2] >= 9000 - NOISE
    pool.step(-50_000, job=True, others=ANY)
    assert pool.step(9000, job=True, others=ANY)[2] >= 18_000 - 2 * NOISE


def test_the_noise_of_a_busy_board_wears_nothing_down_and_adds_nothing_up(pool):
    pool.step(9000, job=True)
    pool.step(50_000, others=ANY, ms=500)
    for change in (600, -600) * 500:
        least, _, most = pool.step(change, job=True, others=ANY)
    assert 9000 - NOISE <= least <= most <= 9000 + NOISE


def test_memory_that_is_freed_late_does_not_pile_up(pool):
    for _ in range(20):
        highest = pool.step(9000, job=True)
        pool.step(-9000, others=ANY, ms=50)
    assert 9000 - NOISE <= highest[0] <= highest[2] == 9000


def test_descriptors_settle_a_doubt_until_the_memory_is_given_back(pool):
    pool.step(9000, job=True, others=ANY)
    pool.library.name(8500)
    assert pool.step(0) == (8500, 9000, 9000)
    assert pool.step(-9000, job=True, others=ANY) == (0, 0, 0)


def test_only_what_is_freed_as_the_job_ends_counts_as_released(pool):
    pool.step(30_000, job=True, others=ANY)
    pool.step(-20_000, others=ANY, ms=500)
    pool.step(0, job=True, ms=500)
    pool.library.end_job()
    pool.step(-3000, job=True, ms=500)
    pool.step(-4000, ms=500)
    assert pool.library.released() == 7000


@pytest.mark.parametrize("seed", range(40))
def test_the_jobs_true_share_is_always_within_the_range(library_file, tmp_path, seed):
    pool, draw, of_job, of_others = Pool(library_file, tmp_path / "copy.so"), random.Random(seed), 0, 0
    for _ in range(200):
        job, others = draw.random() < 0.6, draw.random() < 0.4
        # One of them changes its memory. The other may run meanwhile.
        by_job = draw.randint(-of_job, 9000) if job and draw.random() < 0.5 else 0
        by_others = draw.randint(-of_others, 9000) if others and not by_job else 0
        of_job, of_others = of_job + by_job, of_others + by_others
        least, likely, most = pool.step(by_job + by_others, job=job, others=ANY * others, ms=300)
        assert least - NOISE <= of_job <= most + NOISE and least <= likely <= most


@pytest.mark.parametrize(("own", "least"), [(0, 0), (200_000, 199_000)])
def test_pages_that_look_pinned_are_the_jobs_only_if_it_has_unmapped_them(pool, own, least):
    assert pool.library.pin(200_000, own) == least


def test_what_cma_only_set_aside_is_not_given_back_at_the_end(pool):
    for change in (40_000, -8000):
        pool.library.bypass(change)
        pool.step(change, job=True)
    pool.library.end_job()
    pool.step(-32_000, job=True)
    assert pool.library.released() == 32_000
