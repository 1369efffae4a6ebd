import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import (
    boards,
    drivers,
    edits,
    escapes,
    history,
    hooks,
    host,
    language_models,
    margin,
    models,
    python,
    real_programs,
    scale,
    serial_line,
    shrink,
    totals,
    verdicts,
)
from benchmarks.common import Setting
from devprof.options.request import EXAMPLE

GROUPS = {
    "programs": real_programs.beside_heaptrack,
    "malloc": hooks.allocations,
    "stacks": hooks.stacks,
    "inference": hooks.inference,
    "python": python.beside_memray,
    "serial": serial_line.upload,
    "warm": boards.nothing_changed,
    "resume": boards.not_kept,
    "farm": boards.farm,
    "build": host.cold_build,
    "shrink": shrink.shrinking,
    "startup": host.start_up,
    "scale": scale.ten_times,
    "history": history.year,
    "models": models.model_estimate,
    "accuracy": models.accuracy,
    "accuracy-aarch64": models.accuracy_on_aarch64,
    "from-python": models.from_python,
    "accuracy-gguf": language_models.accuracy,
    "choosing": language_models.estimate_speed,
    "margin": margin.promised_margin,
    "verdicts": verdicts.generated_jobs,
    "drivers": drivers.held_buffers,
    "totals": totals.real_programs,
    "large": host.large_file,
    "edits": edits.hand_edits,
    "escapes": escapes.before_shrinking,
    "escapes-after": escapes.after_shrinking,
}

parser = argparse.ArgumentParser(prog="scripts/benchmark")
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; all by default")
parser.add_argument("--project", type=Path, default=EXAMPLE, help="a project to use instead of the example")
parser.add_argument("--jobs", type=int, default=500, help="how many jobs verdicts generates; escapes takes up to 60")
parser.add_argument("--first-seed", type=int, default=0, help="the seed of the first of them")
parser.add_argument("--seed", type=int, action="append", help="only the job of this seed; may be repeated")
parser.add_argument("--boards", type=int, default=2, help="how many boards run those jobs at a time")
parser.add_argument("--keep", type=Path, help="a folder that keeps each job's run, under its seed or its case's name")
parser.add_argument("--models", type=Path, help="a folder of model files for the groups on accuracy")
parser.add_argument("--engine-program", type=Path, action="append", default=[], help="llama.cpp; may be repeated")
arguments = parser.parse_args()
if unknown := set(arguments.groups) - GROUPS.keys():
    parser.error(f"no such group: {', '.join(unknown)}")
if min(arguments.jobs, arguments.boards) < 1:
    parser.error("--jobs and --boards must be at least 1")
seeds = sorted(set(arguments.seed or range(arguments.first_seed, arguments.first_seed + arguments.jobs)))
if arguments.keep and (kept := [seed for seed in seeds if (arguments.keep / str(seed)).exists()]):
    parser.error(f"{arguments.keep} has a run of seed {kept[0]} already; give another folder")

with tempfile.TemporaryDirectory() as scratch:
    os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
    for name in arguments.groups or GROUPS:
        (folder := Path(scratch, name)).mkdir()
        setting = Setting(
            arguments.project.resolve(),
            folder,
            seeds,
            arguments.boards,
            arguments.keep,
            arguments.models,
            [path.resolve() for path in arguments.engine_program],
        )
        for row in GROUPS[name](setting):
            print(row, flush=True)
