"""Bands, against a simulation of the rows that layers read, and against the compiled original."""

import os
import random
import subprocess

import pytest
from msgspec.structs import replace
from support.projects import edit
from support.random_networks import random_network
from support.stripenet import STRIPENET, outline_of, plain_make, recognising, stripenet

from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.planning.band_search import BUDGET
from devprof.engines.blueoil.shrink.planning.bands import make_band
from devprof.engines.blueoil.shrink.planning.costs import added_instructions, instructions
from devprof.engines.blueoil.shrink.planning.plan import TargetPlan, make_plan
from devprof.engines.blueoil.shrink.planning.slots import REFINEMENTS
from devprof.engines.blueoil.shrink.rewriting.copy import write_copy
from devprof.engines.blueoil.shrink.rewriting.pointers import with_steady_pointers
from devprof.engines.blueoil.shrink.rewriting.rewrite import rewrite
from devprof.engines.simulation.arena.check import clashes
from devprof.target.arch import ARCHES

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def known():
    with recognising():
        yield


def rows_of_layer(operation, inputs, height):
    """Returns what a kernel makes of these rows, each as a hash of the rows that it was computed from."""
    shape, block = operation.call.convolution, operation.call.block
    first = inputs[0]
    if shape:
        starts = [row * shape.stride - shape.padding for row in range(height)]
        windows = [range(start, start + shape.kernel_height) for start in starts]
        return [hash(tuple(first[row] if 0 <= row < len(first) else 0 for row in window)) for window in windows]
    if operation.kind == "space-to-depth":
        return [hash(tuple(first[row * block + part] for part in range(block))) for row in range(height)]
    if operation.kind == "depth-to-space":
        return [hash((first[row // block], row % block)) for row in range(height)]
    return [hash(rows) for rows in zip(*inputs, strict=True)]


def whole_layers(outline):
    shape = outline.operations[0].call.convolution
    layers = {"image": list(range(1, 1 + shape.pixels // shape.width))}
    for operation in outline.operations:
        inputs = [layers[name] for name in operation.inputs or ["image"]]
        layers[operation.name] = rows_of_layer(operation, inputs, outline.outputs[operation.name].height)
    return layers


def in_bands(outline, band, whole):
    result = []
    for part in range(band.parts):
        held = {name: dict(enumerate(rows)) for name, rows in whole.items()}
        for layer in band.layers:
            operation, written = outline.operations[layer.step], range(*layer.writes.of_band(part))
            read = range(*layer.reads.of_band(part))
            assert 0 < len(written) <= layer.writes.most and len(read) <= layer.reads.most
            inputs = [[held[name][row] for row in read] for name in operation.inputs or ["image"]]
            held[operation.name] = dict(zip(written, rows_of_layer(operation, inputs, len(written)), strict=True))
        result += [held[operation.name][row] for row in range(*layer.needed.of_band(part))]
    return result


def random_bands(outline, chance):
    """Returns bands that do not overlap, whatever they cost."""
    bands, first, steps = [], 0, len(outline.operations)
    while first < steps:
        tries = ((min(steps - 1, first + chance.randrange(7)), chance.choice([1, 2, 3, 4, 6, 10])) for _ in range(5))
        band = next(filter(None, (make_band(outline, first, last, rows) for last, rows in tries)), None)
        bands += [band] if band else []
        first = (band.last if band else first) + 1
    return bands


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.matrix) for seed in range(6, 60))])
def test_bands_give_every_row_from_the_same_rows_as_whole_layers_do(tmp_path, seed):
    outline, chance = outline_of(random_network(tmp_path, seed)), random.Random(seed)
    whole, plan = whole_layers(outline), make_plan([outline])
    bands = [*plan.changes.bands, *(band for _ in range(5) for band in random_bands(outline, chance))]
    assert any(len(band.layers) > 2 for band in bands)
    for band in bands:
        assert in_bands(outline, band, whole) == whole[outline.operations[band.last].name]
    (target,) = with_steady_pointers(plan).targets
    assert list(clashes(target.layout)) == []
    assert target.arena_bytes <= TargetPlan.of(outline, plan.changes.without("bands")).arena_bytes
    config = plan.changes.config(outline)
    after = instructions(outline, config) + sum(added_instructions(outline, config, b) for b in plan.changes.bands)
    assert after <= (1 + BUDGET) * instructions(outline, outline.config)


def output_of(binary, threads):
    return subprocess.check_output(
        binary, env=os.environ | {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "passive"}
    )


@pytest.mark.compiler
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=() if seed == 0 else pytest.mark.matrix) for seed in range(24)]
)
def test_any_bands_give_the_originals_bits_with_any_number_of_threads(tmp_path, seed):
    project, chance = random_network(tmp_path, seed), random.Random(seed)
    arch = "x86" if seed % 4 == 3 else "x86-avx"
    outline = outline_of(project, arch)
    plan = make_plan([outline])
    changes = replace(
        plan.changes,
        refinements=frozenset(REFINEMENTS),
        bands=tuple(random_bands(outline, chance)),
        column_block=chance.choice([None, 16]),
        limited=frozenset({len(outline.operations) - 1}),
        writes_to_caller=seed % 2 == 0,
    )
    plan = replace(plan, changes=changes, targets=(TargetPlan.of(outline, changes),))
    arguments, name = (f"ARCH={arch.replace('-', '_')}", "CXX=g++ -O0"), f"lm_{arch.replace('-', '_')}.elf"
    built = plain_make(project, tmp_path / "built", *arguments)
    expected = output_of(built / name, 1)
    assert len(set(expected)) > 200 and expected[: len(expected) // 2] != expected[len(expected) // 2 :]
    write_copy(project, tmp_path / "copy", rewrite(with_steady_pointers(plan)))
    summary = BlueoilProject(tmp_path / "copy").read(Variant(ARCHES[arch]), 8, 8).summary
    assert (summary.unresolved, summary.own_threads) == ((), None)
    assert [(buffer.name, buffer.estimated_bytes) for buffer in summary.buffers] == [
        ("arena", plan.targets[0].arena_bytes)
    ]
    copy = plain_make(tmp_path / "copy", tmp_path / "built-copy", *arguments)
    assert [output_of(copy / name, threads) == expected for threads in (1, 2, 3, 8)] == [True] * 4


@pytest.mark.parametrize(
    ("arch", "last_rows", "allowed"), [("x86-avx", 1, True), ("armv7-neon", 1, False), ("armv7-neon", 4, True)]
)
def test_a_band_ends_only_where_the_products_blocks_of_pixels_do(tmp_path, arch, last_rows, allowed):
    """With NEON, the pixels that are left over from blocks of four are summed in another order."""
    project = stripenet(tmp_path)
    edit(project / "src/network.cpp", "conv.input_width = 8;", "conv.input_width = 7;")
    edit(project / "src/network.cpp", "conv.output_channels = 8;", "conv.output_channels = 6;")
    assert (make_band(outline_of(project, arch), 6, 6, last_rows) is not None) == allowed


@pytest.mark.parametrize(
    "between",
    ["tick();", "const int now = tick();", "conv.padding = tick();", "#ifdef DUMP\nshow(conv1);\n#endif", "}{"],
)
def test_a_call_waits_for_no_code_that_could_notice(tmp_path, between):
    project = stripenet(tmp_path)
    call = "  func_BatchNormalization(conv1, norm1);\n"
    edit(project / "src/network.cpp", call, f"{{\n{call}}}\n" if between == "}{" else f"{between}\n{call}")
    assert outline_of(STRIPENET).operations[1].follows_directly
    assert not outline_of(project).operations[1].follows_directly
