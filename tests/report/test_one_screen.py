"""What a command prints fits on one screen, whatever the result, and hides no error."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace
from report.samples import GROWING, KIB, MIB, RADIO

from devprof import api
from devprof.base.wrapping import command_lines, wrapped
from devprof.model import (
    ArenaSlot,
    Change,
    Code,
    Comparison,
    Difference,
    Execution,
    Finding,
    Holder,
    InputResult,
    Layer,
    Leak,
    Process,
    Result,
    Run,
    Share,
    Shrink,
    ShrinkCheck,
    ShrinkFigures,
    ShrinkStep,
    SystemMemory,
    SystemRow,
)
from devprof.report.content.outline import build_document
from devprof.report.content.verdict import verdict_of
from devprof.report.formats import text
from devprof.store.masking import masked_result

PROJECT = api.load_run(Path(__file__).parents[1] / "data/format-1/measure").results[0]
NAMES = [f"backbone/stage_{number}/" + "depthwise_conv/" * 12 + f"out{number}" for number in range(200)]
WARNINGS = [Finding(code=f"doubt-{number}", severity="warning", message="It may be so. " * 20) for number in range(30)]
ERROR = Finding.of(Code.OUTPUT_MISMATCH, "The output is wrong.")


def each(make):
    return tuple(make(name, (200 - number) * KIB) for number, name in enumerate(NAMES))


KINDS = {
    "project": PROJECT,
    "program": RADIO,
    "service": GROWING,
    "attached": replace(GROWING, heap=None, run=Execution(attached=True)),
    "estimate": replace(PROJECT, run=None, heap=None, rss=None, job=None, announced=None),
    "crash": replace(RADIO, status="crashed", run=Execution(signal=11, output="\n".join(NAMES))),
    "out of memory": replace(GROWING, status="out-of-memory", run=Execution(signal=9, output="\n".join(NAMES))),
    "sweep": replace(RADIO, inputs=each(lambda name, _: InputResult(name=name, status="ok", output_check="passed"))),
    "processes": replace(
        RADIO, processes=each(lambda name, size: Process(pid=size, command=name, peak_rss_bytes=size))
    ),
    "board": Result(
        system=SystemMemory(
            total_bytes=64 * MIB,
            available_bytes=MIB,
            rows=each(lambda name, size: SystemRow(kind="process", name=name, bytes=size)),
        )
    ),
    "leak": replace(
        RADIO,
        leak=Leak(
            verdict="leak", runs=30, bytes_per_run=KIB, where=each(lambda name, size: Share(name=name, bytes=size))
        ),
    ),
    "shrink": replace(
        PROJECT,
        shrink=Shrink(
            project="/small/net.prj",
            before=ShrinkFigures(heap_bytes=2 * MIB),
            after=ShrinkFigures(heap_bytes=MIB),
            steps=each(lambda name, size: ShrinkStep(name=name[:20], bytes=size, description=name)),
            checks=each(lambda name, _: ShrinkCheck(name="layers", passed=True, detail="all agree " * 20)),
            arena=each(
                lambda name, size: ArenaSlot(name=name, kind="scratch", offset=0, bytes=size, first_step=0, last_step=1)
            ),
        ),
    ),
    "settings": replace(
        RADIO,
        shrink=Shrink(
            project="/small/net.tflite",
            before=ShrinkFigures(heap_bytes=2 * MIB),
            after=ShrinkFigures(heap_bytes=MIB),
            snippets=dict.fromkeys(("c", "python"), "\n".join(NAMES)),
        ),
    ),
    "diff": Result(
        changes=each(lambda name, size: Change(scope="site", name=name, old_bytes=0, new_bytes=size, grew=True))
    ),
    "compare": Result(
        comparison=Comparison(verdict="differs", layers=each(lambda name, _: Difference(name=name, verdict="differs")))
    ),
}


def crowded(result):
    """Returns the result with many layers, owners and warnings, all with long names, and with one error."""
    layers = each(lambda name, size: Layer(name=name, output_bytes=size, shape=(1, 320, 320, 64), type="float"))
    owners = each(lambda name, size: Holder(name=name, kind="site", bytes=size, source=f"{name}.c:1", process=name))
    return replace(result, program="detector-" * 6, layers=layers, owners=owners).adding(*WARNINGS, ERROR)


def screen(*results, command="flash-and-measure"):
    return text.render(build_document(Run(command=command, run_dir="/runs/one two", results=results), "screen"))


def assert_fits(made):
    assert len(made.splitlines()) <= 45 and max(map(len, made.splitlines())) <= 120, made


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("grown", [lambda result: result, crowded], ids=["as it is", "crowded"])
def test_every_kind_of_result_fits_and_begins_with_its_verdict(kind, grown):
    result = grown(KINDS[kind])
    made = screen(result)
    assert_fits(made)
    assert made.startswith(verdict_of(result).word) and "devprof report '/runs/one two'" in made
    assert (ERROR.message in made and "doubt-0" in made) == (grown is crowded)
    assert "really in RAM" not in made and "devprof hooks" not in made


@pytest.mark.parametrize("count", [2, 3, 4, 12])
def test_several_targets_fit_and_each_has_its_verdict(count):
    made = screen(*(replace(PROJECT, target=f"board{number}").adding(*WARNINGS) for number in range(count)))
    assert_fits(made)
    assert len(re.findall(r"FITS  .*on board\d+", made)) == count


def test_of_two_targets_the_one_that_failed_keeps_its_layers_and_owners():
    quiet = replace(PROJECT, findings=(), savings=())
    passed, _, failed = screen(quiet, quiet.adding(ERROR)).partition("FAILED")
    assert "Largest owners" in failed and "Layers" in failed and "Largest owners" not in passed


def test_a_table_of_estimates_fits_with_every_cell():
    fit = replace(RADIO.fit, verdict="does-not-fit", needed_bytes=1000 * MIB, available_bytes=100 * MIB)
    results = [Result(program=name[:70], target=f"board{n}", fit=fit) for name in NAMES[:8] for n in range(7)]
    made = screen(*(result.adding(*WARNINGS) for result in results), command="estimate")
    assert_fits(made)
    assert made.startswith("0 of 56 should fit, 56 will not fit") and made.count("1000.0 MiB NO -900.0 MiB") == 56


def test_a_page_has_the_table_of_estimates_before_its_cards_and_the_layers_before_its_details():
    page = api.report(Run(command="estimate", results=(PROJECT, replace(PROJECT, target="other"))), "html")
    parts = (
        "Where tinynet fits",
        'class="card good"',
        "will try to allocate",
        "Layers with the most",
        "Buffers, in bytes",
    )
    assert list(map(page.index, parts)) == sorted(map(page.index, parts))


def test_errors_are_shown_even_beyond_a_screen():
    errors = [replace(ERROR, message=f"Fault number {number}.") for number in range(60)]
    made = screen(PROJECT.adding(*errors, *WARNINGS))
    assert all(error.message in made for error in errors) and "Not shown: doubt-0, doubt-1" in made


def test_a_project_shows_its_own_line_the_four_figures_and_its_largest_layer():
    made = screen(PROJECT)
    largest = max(PROJECT.layers, key=lambda layer: layer.live_bytes)
    assert PROJECT.announced.line in made and re.search(rf"Layers.*\n.*\n.* {largest.name} ", made)
    assert re.search(r"announced +estimated +allocated +resident\n +504.8 KiB +504.8 KiB +594.1 KiB +4.30 MiB\n", made)


def test_the_announced_line_does_not_show_a_value_of_the_environment():
    result = replace(PROJECT, announced=replace(PROJECT.announced, line="arena of 5 MB for hunter2"))
    request = api.make_request("/bin/true", env={"TOKEN": "hunter2"})
    assert "arena of 5 MB for *******" in screen(masked_result(result, request))


def test_owners_still_add_up_when_there_is_room_for_fewer():
    owners = tuple(Holder(name=f"site{number}", kind="site", bytes=MIB) for number in range(20))
    made = screen(replace(RADIO, owners=owners).adding(*WARNINGS))
    assert "site2" in made and "site3" not in made and re.search(r"17.0 MiB +85% +all the rest", made)


def test_a_note_that_changes_no_decision_is_only_in_the_full_report():
    result = RADIO.adding(Finding.of(Code.STOPPED, "It was stopped."), Finding.of(Code.FAILS_ALONE, "Alone too."))
    assert "It was stopped." not in screen(result) and "Alone too." in screen(result)
    assert "It was stopped." in api.report(Run(results=(result,)))
    assert "Unclean." in screen(RADIO.adding(Finding.of(Code.STOPPED, "Unclean.", severity="warning")))


@pytest.mark.parametrize(("new", "word"), [(MIB, "NO GROWTH"), (MIB - 1, "NO GROWTH"), (MIB + KIB, "WITHIN ALLOWANCE")])
def test_a_growth_within_its_allowance_is_not_called_no_growth(new, word):
    change = Change(scope="total", name="peak heap", old_bytes=MIB, new_bytes=new, grew=False)
    assert verdict_of(Result(changes=(change,))).word == word


def test_a_long_command_is_broken_so_that_a_shell_reads_the_same_words():
    words = [f"/it's a $HOME `folder`; {number}" for number in range(12)]
    lines = command_lines(shlex.join(["printf", r"%s\n", *words]), 80, "    ")
    assert len(lines) > 3 and max(map(len, lines)) <= 80
    assert subprocess.run(["sh", "-c", "\n".join(lines)], capture_output=True, text=True).stdout.splitlines() == words


def test_a_size_and_a_quoted_command_are_not_broken():
    assert wrapped("it takes 12.0 MiB so run `devprof clean`", 16) == ["it takes", "12.0 MiB so run", "`devprof clean`"]
