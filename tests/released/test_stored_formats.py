"""Stored files of every format open, through their migrations."""

import json
import shutil
from pathlib import Path

import pytest

from devprof import api, model
from devprof.base.documents import StoredFile
from devprof.capture.evidence import Reading
from devprof.errors import InputError
from devprof.store import run_folder
from devprof.store.checkpoint import FINGERPRINT, read_entries

SAMPLES = Path(__file__).parents[1] / "data/format-1"


@pytest.mark.parametrize(
    ("kind", "command", "entry", "count"),
    [("sweep", "flash-and-measure", model.InputResult, 2), ("leak", "leak", Reading, 16)],
)
def test_format_1_checkpoints_open(tmp_path, kind, command, entry, count):
    with run_folder.RunFolder.reopen(shutil.copytree(SAMPLES / kind, tmp_path / kind), command) as run:
        folder = run.path / run.manifest.jobs[0].folder
        first = (folder / "checkpoint.jsonl").read_bytes().splitlines()[0]
        fingerprint = FINGERPRINT.decode(first, folder)
        assert (fingerprint.program, fingerprint.from_format_1) == (json.loads(first)["program"], True)
        assert len(read_entries(folder, entry)) == count
        assert run_folder.saved_result(folder).heap


@pytest.mark.parametrize("kind", ["measure", "sweep", "leak", "farm"])
def test_format_1_runs_keep_their_figures_when_analysed_again(kind):
    saved, again = api.load_run(SAMPLES / kind), api.analyse(SAMPLES / kind)
    assert [(r.status, r.heap, r.rss, r.leak) for r in again.results] == [
        (r.status, r.heap, r.rss, r.leak) for r in saved.results
    ]


class Sizes(model.Value, frozen=True, kw_only=True):
    total_bytes: int


def to_bytes(table):
    return {"size": table["kib"] * 1024}


def renamed(table):
    return {"total_bytes": table["size"]}


SIZES = StoredFile("file of sizes", Sizes, (to_bytes, renamed))


@pytest.mark.parametrize(
    "text",
    ['{"kib": 2}', '{"format": 1, "kib": 2}', '{"format": 2, "size": 2048}', '{"format": 3, "total_bytes": 2048}'],
)
def test_each_older_format_takes_the_steps_that_it_lacks(text):
    assert SIZES.decode(text.encode(), Path("f")) == Sizes(total_bytes=2048)


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"format": 4}', "newer format"), ('{"format": 0}', "damaged"), ('{"format": 1}', "damaged"), ("[]", "damaged")],
)
def test_only_a_higher_number_is_a_newer_format(text, words):
    with pytest.raises(InputError, match=words):
        SIZES.decode(text.encode(), Path("f"))


def test_a_file_is_saved_in_the_newest_format(tmp_path):
    SIZES.save(tmp_path / "f", Sizes(total_bytes=5))
    assert json.loads((tmp_path / "f").read_text()) == {"format": 3, "total_bytes": 5}
    assert run_folder.RUN.version == run_folder.RESULT.version == model.Run().format
