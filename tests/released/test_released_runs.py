"""Runs that each release's own code measured open whole, and can be compared with today's."""

import json

import msgspec
import pytest
from support.cli import devprof
from support.releases import FIRST, RELEASES, SECOND

from devprof import __version__, api
from devprof.model import Code, RowId
from devprof.store import run_folder

pytestmark = pytest.mark.compiler


@pytest.fixture(scope="module")
def nights(code_of, tmp_path_factory):
    """The example as each release measured it, and then as today's code does."""
    folder = tmp_path_factory.mktemp("nights")
    (folder / "here.toml").write_text(f'extends = "x86-avx"\nwork_root = "{folder}/root"\n')
    command = ("flash-and-measure", "--example", "-t", "here.toml", "--threads", 2, "--budget", "64MiB")
    for name, code in {**code_of, "today": ""}.items():
        devprof(*command, "--out", f"runs/{name}", env={"PYTHONPATH": str(code)}, cwd=folder)
    return folder / "runs"


def lost(stored, loaded, path=""):
    """The paths of the stored values that the loaded ones lack."""
    if isinstance(stored, dict):
        return [gone for key, value in stored.items() for gone in lost(value, loaded.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and len(stored) == len(loaded):
        return [gone for pair in zip(stored, loaded, strict=True) for gone in lost(*pair, f"{path}[]")]
    return [] if stored == loaded else [path]


@pytest.mark.parametrize("release", RELEASES)
def test_every_stored_value_is_loaded(nights, release):
    run = api.load_run(nights / release)
    stored = json.loads((nights / release / "result.json").read_text())
    assert lost(stored, json.loads(msgspec.json.encode(run))) == []
    (result,) = run.results
    assert result.job.first_process_only == (release == FIRST)
    assert result.job.rss_bytes < result.rss.peak_bytes and result.rss.overhead_bytes > 0
    assert RowId.OTHER not in {row.id for row in result.rss.ledger}
    assert (result.fit.limit_kind, "conv1_raw" in {owner.name for owner in result.owners}) == ("budget", True)
    for format in ("text", "html", "csv", "junit", "lava"):
        assert str(result.heap.peak_bytes) in api.report(run, format).replace(",", ""), format


def test_the_evidence_of_the_second_release_gives_its_figures_again(nights):
    (saved,), (again,) = api.load_run(nights / SECOND).results, api.analyse(nights / SECOND).results
    assert (again.heap, again.rss, again.job, again.buffers) == (saved.heap, saved.rss, saved.job, saved.buffers)
    # The other limits are new, and the margin leaves more to the kernel than that release did.
    fit = msgspec.structs.replace(again.fit, limits=(), gives=saved.fit.gives)
    assert again.fit.gives[:2] == saved.fit.gives[:2]
    assert (again.owners, again.estimate, fit) == (saved.owners, saved.estimate, saved.fit)
    assert [finding.code for finding in again.findings] == [finding.code for finding in saved.findings]


@pytest.mark.parametrize("release", RELEASES)
def test_an_unchanged_program_has_not_grown_either_way(nights, release):
    """A baseline may lack the total. A newer run that lacks it cannot show that it is level."""
    for old, new, code, word in ((release, "today", 0, "partly-compared"), ("today", release, 1, "not-measured")):
        (result,) = api.diff(nights / old, nights / new, max_growth="0%").results
        totals = {change.metric: change.gain for change in result.changes if change.scope == "total"}
        assert (result.exit_code, totals["buffers"]) == (code, 0), result.findings
        assert [finding.code for finding in result.findings if "total" in finding.message] == [word]
        assert not result.has(Code.GROWTH)
        assert totals.keys() == {"peak-rss", "peak-anonymous", "peak-heap", "buffers"}


@pytest.mark.parametrize("release", RELEASES)
def test_a_budget_of_an_earlier_release_stays_on_rss(nights, release):
    (job,) = run_folder.load_manifest(nights / release).jobs
    (saved,), (again,) = api.load_run(nights / release).results, api.analyse(nights / release).results
    assert (job.request.budget_on, again.fit.verdict, again.fit.needed_bytes) == ("rss", "fits", saved.fit.needed_bytes)
    for run in (api.load_run(nights / release), api.analyse(nights / release)):
        assert ": peak RSS " in api.report(run).splitlines()[0]


def test_a_history_spans_the_releases(nights):
    (result,) = api.history(nights, max_growth="0%").results
    assert result.exit_code == 0
    assert [bool(point.rss_bytes and point.heap_bytes) for point in result.history.points] == [True] * 3


def test_a_run_tells_which_version_made_it(nights):
    assert [api.load_run(nights / name).devprof for name in (*RELEASES, "today")] == ["0.1.0", "0.1.0", __version__]
    assert __version__ != "0.1.0"
