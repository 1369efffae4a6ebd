"""The work of reading a plan does not grow with its jobs where it need not."""

import pytest

from devprof import api
from devprof.runs import plan, start


@pytest.mark.parametrize(("jobs", "threads"), [(10_001, [1]), (2_501, [1, 2, 3, 4])])
def test_too_many_jobs_are_refused_before_any_is_prepared(tmp_path, monkeypatch, jobs, threads):
    loaded = []
    monkeypatch.setattr(plan, "load_target", lambda spec: loaded.append(spec) or api.load_target(spec))
    (tmp_path / "plan.toml").write_text(
        f'targets = ["x86"]\nthreads = {threads}\n' + '[[job]]\nproject = "no"\n' * jobs
    )
    with pytest.raises(api.DevprofError, match="over 10,000 jobs"):
        api.farm(tmp_path / "plan.toml")
    assert len(loaded) <= 1


def test_jobs_of_one_name_get_folders_of_their_own():
    names = ["a", "A", "a-2", "a", "reports", "a"]
    assert list(start._distinct(names)) == ["a", "A-2", "a-2-2", "a-3", "reports-2", "a-4"]
