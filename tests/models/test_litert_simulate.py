"""The simulation of a run under LiteRT, on models whose blocks can be counted by hand."""

import pytest
from support.litert_plans import ARM32, ARM64, BUILTIN, CACHED, X86, estimated, simulated
from support.tflite_models import Net, dense, elementwise, half_weights, one_operator

from devprof.base.units import MIB
from devprof.model import Code, RowId


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def large_rows(outcome):
    return {row: round(amount / MIB) for row, amount in outcome.peak.rows.items() if amount > MIB / 2}


@pytest.mark.parametrize(
    ("settings", "copied"), [(None, {RowId.WEIGHTS_COPIED: 4}), (BUILTIN, {}), (CACHED, {})], ids=str
)
def test_weights_are_held_twice_by_xnnpack_and_once_otherwise(path, settings, copied):
    net = Net()
    net.save(path, dense(net, net.input("x", [1, 1024]), net.weights(1024, 1024)))
    assert large_rows(simulated(path, settings)) == {RowId.WEIGHTS_MAPPED: 4, **copied}


@pytest.mark.parametrize(("arch", "widened"), [(X86, 1), (ARM64, 3)], ids=["x86", "aarch64"])
def test_float16_weights_are_widened_while_they_are_packed_and_may_stay_so_on_arm(path, arch, widened):
    net = Net()
    tensor = net.input("x", [1, 1024])
    for _ in range(3):
        tensor = dense(net, tensor, half_weights(net, 1024, 1024))
    outcome = simulated(net.save(path, tensor), {"malloc_mmap_threshold": "65536"}, arch=arch)
    assert large_rows(outcome) == {RowId.WEIGHTS_MAPPED: 3 * 2, RowId.WEIGHTS_COPIED: 3 * 4 + widened * 4}
    assert (outcome.uncertainty_bytes >= 3 * 4 * MIB) == (arch is ARM64), "some processors keep none"


@pytest.mark.parametrize(("settings", "arena"), [(None, 1), (BUILTIN, 2)])
def test_inputs_and_outputs_lie_beside_the_arena(path, settings, arena):
    net = Net()
    tensor = net.input("x", [MIB // 4])
    for kind in ("ABS", "TANH", "NEG", "ABS"):
        tensor = elementwise(net, kind, tensor)
    outcome = simulated(net.save(path, tensor), settings)
    assert large_rows(outcome) == {RowId.INPUTS_AND_OUTPUTS: 2, RowId.ARENA: arena}


def test_room_that_a_kernel_never_writes_is_allocated_but_not_resident(path):
    net = Net()
    net.save(path, elementwise(net, "BATCH_MATMUL", net.input("x", [1, 65536, 16]), net.weights(16, 16)))
    outcome = simulated(path, BUILTIN)
    assert RowId.ARENA not in large_rows(outcome)
    assert outcome.peak.requested[RowId.ARENA] == pytest.approx(4 * MIB, rel=0.01)


def test_a_kernel_that_is_not_known_is_uncertain_by_twice_its_tensors(path):
    known, unknown = (simulated(one_operator(path, kind)).uncertainty_bytes for kind in ("ABS", "MATRIX_DIAG"))
    assert (known, unknown) == (0, 2 * (32 + 32))


def test_the_tolerance_is_wider_on_armv7_and_a_finding_says_why(path):
    measured, unmeasured = (estimated(one_operator(path, "ABS"), arch=arch) for arch in (ARM64, ARM32))
    assert unmeasured.tolerance_bytes > measured.tolerance_bytes + 3 * MIB
    assert not measured.findings
    assert [finding.code for finding in unmeasured.findings] == [Code.ESTIMATE_UNMEASURED_ENGINE]
