"""What firmware_hooks/runner does: how often it infers, and the lines with which it judges outputs or gives up."""

from devprof.engines.output_patterns import OutputPatterns

INFERENCES = 3

PATTERNS = OutputPatterns(
    comparison=r"^outputs (?:agree|(?P<failed>differ)): (?P<detail>.{1,600})",
    rejection=r"(?<=^refused: ).{1,2000}",
    rejection_reason=r"^ERROR: (?:\[\S+\] )?(.{1,300})",
    rejection_hint="Check the model, its inputs and the engine's library; converting the model again may help.",
    process_name="devprof-",
)
