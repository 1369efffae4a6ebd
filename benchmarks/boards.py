"""Whole commands, against boards."""

import json
from collections.abc import Iterator

from support.boards import Sshd, virtual_board

from benchmarks.common import DEVPROF, Row, Setting, command, medians
from benchmarks.host import time_and_memory


def nothing_changed(setting: Setting) -> Iterator[Row]:
    """By hand: one ssh that unpacks the program and its inputs, and one that runs it."""
    folder, program, inputs = setting.folder, setting.binary("armv7-neon"), setting.inputs()
    command(
        "tar",
        "cf",
        folder / "files.tar",
        "-C",
        program.parent,
        program.name,
        "-C",
        folder,
        *(path.name for path in inputs),
    )()
    (folder / "askpass").write_text('#!/bin/sh\necho "$DEVPROF_PASSWORD"\n')
    (folder / "askpass").chmod(0o700)
    with virtual_board(folder, "armv7-neon") as board:
        ssh = (
            "ssh -F /dev/null -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=known_hosts "
            f"{board.running.ssh}"
        )
        script = f"{ssh} 'tar x -C /tmp' <files.tar && {ssh} 'cd /tmp && ./{program.name} input.npy expected.npy'"
        variables = board.env | {
            "SSH_ASKPASS": folder / "askpass",
            "SSH_ASKPASS_REQUIRE": "force",
            "DEVPROF_HOOKS": "off",
        }
        works = [
            command("sh", "-c", script, cwd=folder, **variables),
            command(DEVPROF, "flash-and-measure", setting.project, "-t", board.running.ssh, **board.env),
        ]
        medians(1, works)
        by_hand, ours = medians(9, works)
    yield Row(
        "flash-and-measure, nothing changed, to ssh by hand",
        ours / by_hand,
        f"{ours:.2f} and {by_hand:.2f} s",
        at_most=1.3,
    )


def not_kept(setting: Setting) -> Iterator[Row]:
    """A repeat on a virtual board that resumes from its saved state, against one on a board that is kept up."""
    for kind in ("armv7-neon", "aarch64-neon"):
        unkept = setting.folder / "not-kept.toml"
        unkept.write_text(f'extends = "{kind}"\n')
        with virtual_board(setting.folder, kind) as board:
            measure = (DEVPROF, "flash-and-measure", "--example", "--out", setting.folder / "run", "-t")
            works = [command(*measure, board.target), command(*measure, unkept)]
            medians(1, works)
            kept, resumed = medians(9, works)
        yield Row(
            f"a repeat on {kind}, not kept, to kept up", resumed / kept, f"{resumed:.2f} and {kept:.2f} s", at_most=3
        )


def farm(setting: Setting) -> Iterator[Row]:
    with (sshd := Sshd(setting.folder)).running():
        taken = []
        for names in (["single"], [f"board{number}" for number in range(50)]):
            plan = setting.folder / "plan.toml"
            plan.write_text(
                f'targets = {json.dumps([sshd.target(name) for name in names])}\n[[job]]\non_board = "sleep"\n'
                'args = ["5"]\n'
            )
            elapsed, memory = time_and_memory(DEVPROF, "farm", plan)
            taken.append(elapsed)
    yield Row(
        "a farm of 50 SSH boards, to one board",
        taken[1] / taken[0],
        f"{taken[1]:.1f} and {taken[0]:.1f} s; {memory:.0f} MB",
        at_most=3,
    )
