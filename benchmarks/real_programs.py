"""The time that devprof adds to real programs, beside heaptrack."""

import random
import statistics
from collections.abc import Iterator
from pathlib import Path

from support import onnx_models

from benchmarks.common import DEVPROF, PYTHON, Row, Setting, command, medians, seconds
from devprof import api

_NUMPY_LOOP = """
import numpy as np
tile = np.ones((64, 64))
for _ in range(200000): total = (tile * 2 + 1).sum()
"""
_RECORDS = """
import json
rows = [{"id": i, "name": f"item{i}", "tags": [str(j) for j in range(5)]} for i in range(150000)]
json.loads(json.dumps(rows)).sort(key=lambda row: row["name"])
"""
_INFERENCES = """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = {spec.name: numpy.ones(spec.shape, numpy.float32) for spec in session.get_inputs()}
for _ in range(300): session.run(None, feed)
"""
_HASH = 'my %h; $h{"key$_"} = [$_, "value$_"] for 1 .. 600000; print scalar(keys %h), "\\n"'
_WORDS = 'my %n; for my $i (1 .. 150000) { $n{lc $_}++ for split /\\W+/, "The quick brown fox $i, jumps" } print 1'
_TABLE = (
    "create table t(a, b); with recursive n(i) as (select 1 union all select i + 1 from n where i < 400000) "
    "insert into t select i, hex(randomblob(20)) from n; create index by_b on t(b); "
    "select count(distinct substr(b, 1, 4)) from t;"
)
_CPP = """
#include <map>
#include <regex>
#include <string>
int count(const std::map<std::string, int> &words) {
  int sum = 0;
  for (auto &[word, times] : words) sum += std::regex_match(word, std::regex("a+b")) ? times : 0;
  return sum;
}
"""


def programs(folder: Path) -> dict[str, list[object]]:
    """Returns the command of each program, and writes its inputs to the folder.

    heaptrack follows no child, so the compiler is started without its driver.
    """
    (folder / "words.cpp").write_text(_CPP)
    command("g++", "-E", "words.cpp", "-o", "words.ii", cwd=folder)()
    compiler = command("g++", "-print-prog-name=cc1plus")().strip()
    numbers = random.Random(1)
    (folder / "text").write_text("".join(f"{numbers.randrange(10**6)} line\n" for _ in range(200_000)))
    model = onnx_models.conv_net(folder / "net.onnx", size=96, channels=32)
    # heaptrack cannot record a command line that has a line break.
    for name, source in (("loop", _NUMPY_LOOP), ("records", _RECORDS), ("inferences", _INFERENCES)):
        (folder / f"{name}.py").write_text(source)
    return {
        "Python importing numpy and onnx": [PYTHON, "-c", "import numpy, onnx"],
        "Python with a numpy loop": [PYTHON, folder / "loop.py"],
        "Python with JSON records": [PYTHON, folder / "records.py"],
        "an ONNX Runtime application": [PYTHON, folder / "inferences.py", model],
        "Perl with a large hash": ["/usr/bin/perl", "-e", _HASH],
        "Perl counting words": ["/usr/bin/perl", "-e", _WORDS],
        "sqlite3 indexing a table": ["/usr/bin/sqlite3", ":memory:", _TABLE],
        "GCC compiling C++": [compiler, "-quiet", "-fpreprocessed", "-O0", folder / "words.ii", "-o", "/dev/null"],
        "xz": ["/usr/bin/xz", "-3", "--keep", "--force", folder / "text"],
    }


def beside_heaptrack(setting: Setting) -> Iterator[Row]:
    """Each command is whole: heaptrack records and prints, and devprof ends with its report."""
    run, target, ratios = setting.folder / "run", setting.here(), []
    for number, (name, (program, *arguments)) in enumerate(programs(setting.folder).items()):
        (traces := setting.folder / str(number)).mkdir()
        record = command("heaptrack", "-o", traces / "trace", program, *arguments, DEBUGINFOD_URLS="")
        works = [
            command(program, *arguments),
            command(DEVPROF, "flash-and-measure", "--on-board", program, "-t", target, "--out", run, "--", *arguments),
            lambda record=record, traces=traces: (record(), command("heaptrack_print", *traces.iterdir())()),
        ]
        first = seconds(works[1])
        alone, ours, theirs = medians(5, works)
        (result,) = api.load_run(run).results
        assert result.heap and result.heap.sites, result
        ratios.append((theirs - alone) / (ours - alone))
        stored = sum(file.stat().st_size for file in (run / "here").iterdir())
        detail = (
            f"{theirs - alone:.2f} and {ours - alone:.2f} s on {alone:.2f} s; the first time {first - alone:.2f} s; "
            f"{stored / 1e6:.1f} MB stored"
        )
        yield Row(f"heaptrack's added time to devprof's, {name}", ratios[-1], detail, at_least=1)
    yield Row("the median of those", statistics.median(ratios), "", at_least=3)
