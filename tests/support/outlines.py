"""A made-up network of three layers, as the planner and the proof of `shrink` see one."""

from devprof.engines.blueoil.shrink.planning.kernels import KnownKernel
from devprof.engines.blueoil.shrink.planning.outline import BufferArgument, LayerOutput, Operation, Outline
from devprof.engines.blueoil.shrink.planning.requirements import KernelCall, KernelConfig, ScratchRequirement

NOWHERE = (0, 0)
LAYERS = ("conv", "relu", "dense")
# It needs 128 B of scratch, and 64 B for each of up to three further threads.
_WITH_SCRATCH = KnownKernel(
    "other", ("f",), (), lambda call, config: [ScratchRequirement("scratch", 128, 64, most_threads=4)]
)
_KERNELS = (_WITH_SCRATCH, KnownKernel("pixelwise", ("f",)), None)


def outline(threads=2, *, threads_can_vary=True):
    """Returns conv -> relu -> dense. Each writes 256 B to a buffer NAME_raw, and conv takes `tmp` as scratch."""
    outputs, operations = {}, []
    for step, (name, kernel) in enumerate(zip(LAYERS, _KERNELS, strict=True)):
        last = min(step + 1, len(LAYERS) - 1)
        outputs[name] = LayerOutput(name, f"{name}_raw", 256, (1, 64), "NC", "float", step, last, NOWHERE)
        scratch = {"scratch": BufferArgument("tmp", NOWHERE)} if kernel is _WITH_SCRATCH else {}
        inputs, call = LAYERS[:step][-1:], KernelCall(64, packed=False)
        operations.append(Operation(name, "f", NOWHERE, (), inputs, (name,), scratch, True, kernel, call))
    return Outline(
        trace=None,
        network=None,
        arch="x86",
        condition="",
        config=KernelConfig("plain", threads, {}, frozenset()),
        threads_can_vary=threads_can_vary,
        outputs=outputs,
        operations=tuple(operations),
        buffers=(),
        movable={},
        unmovable={},
        not_in_place=(),
    )
