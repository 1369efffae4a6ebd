"""Reads the stacks of a measured program."""

from pathlib import Path

from msgspec.structs import asdict

from devprof.model import STACKS
from support.cli import run_json


def measure_stacks(*arguments, **options):
    """Measures a program, and returns the result and its stacks, each with a `path` such as `main;load;xalloc`."""
    run = run_json("flash-and-measure", *arguments, **options)
    (result,) = run["results"]
    stacks = list(map(asdict, STACKS.load(Path(run["run_dir"], result["folder"], result["stacks_file"])).stacks))
    for stack in stacks:
        stack["frames"] = list(map(asdict, stack["frames"]))
        stack["path"] = ";".join(frame["function"] for frame in stack["frames"])
    return result, stacks


def paths_by_size(stacks):
    return {stack["bytes"]: stack["path"] for stack in stacks}


def site_sizes(sites):
    sizes = {}
    for site in sites:
        sizes[site["function"]] = sizes.get(site["function"], 0) + site["bytes"]
    return sizes
