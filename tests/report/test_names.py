"""Each job has a name of its own in every report, and keeps it from night to night."""

import csv
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import devprof

from devprof import api
from devprof.errors import LinkLost
from devprof.model import Buffer, EngineUse, Result, Run
from devprof.report.content.names import stable_name, told_apart
from devprof.report.content.summary import title


def farm(*results):
    return Run(command="farm", results=results)


def junit_names(run):
    return [case.get("name") for case in ElementTree.fromstring(api.report(run, "junit")).iter("testcase")]


def lava_names(run):
    return re.findall(r"TEST_CASE_ID=(\S+)", api.report(run, "lava"))


def csv_keys(run):
    return [tuple(row[:-1]) for row in csv.reader(api.report(run, "csv").splitlines())]


def plan_of(tmp_path, here, *arguments):
    jobs = "".join(f'[[job]]\nprogram = "/bin/echo"\nargs = ["{word}"]\n' for word in arguments)
    (tmp_path / "plan.toml").write_text(f'targets = ["{here}"]\n{jobs}')
    return tmp_path / "plan.toml"


@pytest.mark.compiler
def test_two_unnamed_jobs_of_one_program(tmp_path, here):
    printed = devprof("farm", plan_of(tmp_path, here, "a", "b"), "--out", tmp_path / "run").stdout
    names = ["echo on here", "echo #2 on here"]
    assert re.findall(r"FITS +(.* on here)", printed) == names
    saved = ElementTree.parse(tmp_path / "run/reports/junit.xml")
    assert [case.get("name") for case in saved.iter("testcase")] == names
    run = api.load_run(tmp_path / "run")
    assert [result.program for result in run.results] == ["echo", "echo"]  # by which baselines are matched
    for keys in (lava_names(run), csv_keys(run)):
        assert len(set(keys)) == len(keys)


@pytest.mark.compiler
def test_a_farm_of_one_job_gives_its_verdict(tmp_path, here):
    assert re.search("FITS +echo on here", devprof("farm", plan_of(tmp_path, here, "a")).stdout)


def test_names_outlast_a_board_that_is_down_and_an_upgraded_engine():
    def night(cores, version, *, down):
        engine = EngineUse(name="litert", version=version)
        jobs = {"net-pi": cores, "net-pi-2": cores, "net-pi-3t": 3}
        results = [Result(program="net", target="pi", threads=n, folder=key, engine=engine) for key, n in jobs.items()]
        return farm(*(result.failing(LinkLost("No answer."), "connect") if down else result for result in results))

    good, bad = night(4, "2.4.1", down=False), night(1, "2.5.0", down=True)
    assert junit_names(good) == ["net on pi, litert", "net #2 on pi, litert", "net on pi, litert, 3 threads"]
    assert (junit_names(bad), lava_names(bad)) == (junit_names(good), lava_names(good))


def test_folders_that_lava_would_spell_alike():
    assert lava_names(farm(Result(folder="a_b-pi"), Result(folder="a-b-pi"))) == ["a-b-pi", "a-b-pi-2"]


def test_buffers_of_one_name_keep_their_own_rows():
    buffers = (Buffer(name="tmp", measured_bytes=1), Buffer(name="tmp", measured_bytes=2))
    assert [key[4] for key in csv_keys(farm(Result(buffers=buffers))) if key[3] == "buffer"] == ["tmp", "tmp #2"]


JOBS = st.builds(
    Result,
    program=st.sampled_from(["net", "net #2", "net #3"]),
    target=st.sampled_from(["pi", "nano"]),
    threads=st.sampled_from([None, 1, 2]),
    folder=st.sampled_from([None, "net", "net-1t", "net-2t-2"]),
)


@given(st.lists(JOBS, max_size=12))
def test_names_differ_and_a_job_that_is_added_last_changes_none(results):
    shown = told_apart(farm(*results)).results
    assert len(set(map(title, shown))) == len(set(map(stable_name, shown))) == len(results)
    assert told_apart(farm(*results[:-1])).results == shown[:-1]
