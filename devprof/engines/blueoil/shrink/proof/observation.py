"""Runs a probe on a target, and reads what it printed."""

import re
import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from devprof.base.files import write_file
from devprof.engines.blueoil.shrink.proof.probes import plan_file
from devprof.engines.interface import Preparer
from devprof.engines.shrinking import ProgramRun, TargetRunner
from devprof.engines.simulation.arena.layout import Layout

Mode = Literal["own", "time", "arena", "poison", "after", "before"]

OUTPUT_FILE = "probe-output"
# As floats, the first is not a number and the second is huge. A maximum or a comparison may hide either, not both.
POISONS = (0xFF, 0x7B)
_LINE = re.compile(r"^probe: (\w+) ?(.*?)\r?$", re.MULTILINE)


class Inference(NamedTuple):
    """The hashes of one inference: of each layer, in the order of writing, and of what run() gave back."""

    layers: dict[str, str]
    output: str


class Fault(NamedTuple):
    """A signal that ended a probe.

    `step` is None if it came outside any. The address was `offset` bytes from the start of `slot`.
    """

    name: str
    step: int | None
    slot: str | None
    offset: int


@dataclass
class Observation:
    """What one run of a probe printed.

    It has `finished` only if the probe said so. `how_it_ended` is for messages, as in "exited with 1".
    `miscompiled` names the entries in which the program's own table differs from the plan.
    """

    inferences: list[Inference] = field(default_factory=list)
    fault: Fault | None = None
    miscompiled: set[str] = field(default_factory=set)
    seconds: float | None = None
    processor_seconds: float = 0
    finished: bool = False
    how_it_ended: str = ""


def _fault(words: list[str]) -> Fault:
    number, step, slot, offset = words
    in_step = int(step) if int(step) >= 0 else None
    return Fault(signal.Signals(int(number)).name, in_step, None if slot == "-" else slot, int(offset))


def read_observation(run: ProgramRun) -> Observation:
    seen, layers = Observation(how_it_ended=run.how_it_ended), dict[str, str]()
    for kind, rest in _LINE.findall(run.output):
        words = rest.split()
        if kind == "layer":
            layers[words[0]] = words[1]
        elif kind == "output":
            seen.inferences.append(Inference(layers, words[0]))
            layers = {}
        elif kind == "fault":
            seen.fault = _fault(words)
        elif kind == "compiled":
            seen.miscompiled.add(words[0])
        elif kind == "seconds":
            seen.seconds, seen.processor_seconds = map(float, words)
        elif kind == "unable":
            seen.finished, seen.how_it_ended = False, f"was unable {rest}"
        elif kind == "done":
            seen.finished = True
    return seen


class Experiment(NamedTuple):
    """The settings for one run of a probe. `inputs` has a digit for each inference.

    Waiting threads sleep, since there may be more of them than cores, unless they `may_spin` as they usually do.
    """

    mode: Mode
    threads: int
    inputs: str = "0"
    poison: int = POISONS[0]
    may_spin: bool = False


@dataclass(frozen=True)
class Probe:
    """A program of the proof on a target. `given` is its first input, and `scratch` a folder for its plans."""

    runner: TargetRunner
    preparer: Preparer
    given: Path
    scratch: Path

    def observe(self, experiment: Experiment, layout: Layout | None = None) -> Observation:
        """Runs the probe once, and returns what it printed.

        The plan is read at run time, so one build serves any layout of the same slots.
        """
        files = {"probe-input.npy": self.given}
        if layout:
            files["probe-plan.txt"] = self.scratch / "probe-plan.txt"
            write_file(files["probe-plan.txt"], plan_file(layout).encode())
        variables = {
            "PROBE_MODE": experiment.mode,
            "PROBE_INPUTS": experiment.inputs,
            "PROBE_POISON": str(experiment.poison),
            "OMP_NUM_THREADS": str(experiment.threads),
        }
        if not experiment.may_spin:
            variables["OMP_WAIT_POLICY"] = "passive"
        return read_observation(self.runner.run(self.preparer, files, variables))
