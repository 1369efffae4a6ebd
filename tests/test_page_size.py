"""Boards with pages of 16 KiB, and the profiles of the Raspberry Pi."""

import pytest
from msgspec.structs import replace

from devprof.base.units import KIB, MIB
from devprof.engines.model_file.description import ModelEstimate
from devprof.engines.model_file.prediction import prediction_of
from devprof.errors import InputError
from devprof.jobs.machine import require_machine
from devprof.model import Board, Result, RowId, Rss
from devprof.model.metrics import TOTAL
from devprof.target import load_target


@pytest.mark.parametrize(("profile", "huge_page"), [("raspberry-pi-4", 2), ("raspberry-pi-5", 32)])
def test_an_estimate_allows_for_a_huge_page_of_the_boards_size(profile, huge_page):
    arena = RowId.ACTIVATIONS
    model = ModelEstimate({arena: MIB}, 0, 0, (), requested={arena: 100 * MIB})
    assert (
        prediction_of(model, require_machine(load_target(profile), 1), str).estimate.tolerance_bytes == huge_page * MIB
    )


@pytest.mark.parametrize(("page", "huge_page"), [(4, 2), (16, 32), (64, 512)])
def test_the_noise_of_a_run_with_huge_pages_is_one_of_the_boards_size(page, huge_page):
    result = Result(board=Board(abi="aarch64", kernel="6.12", cores=4, page_bytes=page * KIB, work_folder="/tmp"))
    with_huge_pages = replace(result, rss=Rss(peak_bytes=MIB, source="", huge_page_bytes=MIB))
    assert TOTAL.noise.of(with_huge_pages, 0) - TOTAL.noise.of(result, 0) == huge_page * MIB


def test_a_page_size_that_no_kernel_has_is_refused(tmp_path):
    (tmp_path / "board.toml").write_text('extends = "raspberry-pi-5"\npage_size = "16"')
    with pytest.raises(InputError, match="page_size"):
        load_target(tmp_path / "board.toml")


@pytest.mark.parametrize(("memory", "cma"), [("4GiB", 512), ("512MiB", 0)])
def test_a_profiles_cma_is_inherited_only_where_there_is_room_for_it(tmp_path, memory, cma):
    (tmp_path / "board.toml").write_text(f'extends = "raspberry-pi-4"\nmemory = "{memory}"')
    assert load_target(tmp_path / "board.toml").cma_bytes == cma * MIB


def test_an_empty_cma_is_not_taken_for_none(tmp_path):
    (tmp_path / "board.toml").write_text('extends = "raspberry-pi-4"\ncma = ""')
    with pytest.raises(InputError, match="not a size"):
        load_target(tmp_path / "board.toml")
