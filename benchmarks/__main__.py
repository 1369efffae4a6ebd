import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import boards, edits, history, hooks, host, margin, models, serial_line, shrink
from benchmarks.common import Setting
from devprof.options.request import EXAMPLE

GROUPS = {
    "malloc": hooks.allocations,
    "stacks": hooks.stacks,
    "inference": hooks.inference,
    "serial": serial_line.upload,
    "warm": boards.nothing_changed,
    "farm": boards.farm,
    "build": host.cold_build,
    "shrink": shrink.shrinking,
    "startup": host.start_up,
    "scale": host.scale,
    "history": history.year,
    "models": models.model_estimate,
    "margin": margin.promised_margin,
    "large": host.large_file,
    "edits": edits.hand_edits,
}

parser = argparse.ArgumentParser(prog="scripts/benchmark")
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; all by default")
parser.add_argument("--project", type=Path, default=EXAMPLE, help="a project to use instead of the example")
arguments = parser.parse_args()
if unknown := set(arguments.groups) - GROUPS.keys():
    parser.error(f"no such group: {', '.join(unknown)}")

with tempfile.TemporaryDirectory() as scratch:
    os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
    for name in arguments.groups or GROUPS:
        (folder := Path(scratch, name)).mkdir()
        for row in GROUPS[name](Setting(arguments.project.resolve(), folder)):
            print(row, flush=True)
