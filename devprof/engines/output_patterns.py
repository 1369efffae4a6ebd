"""The patterns by which a program's output is read. They are data, so that a run folder can keep them."""

from msgspec.structs import replace

from devprof.model import Value


class OutputPatterns(Value, frozen=True, kw_only=True):
    """Regular expressions for the lines that mean something, each searched for within one line."""

    # Group 1 is a number of `unit` bytes.
    announcement: str | None = None
    unit: int = 1
    # Its significant digits, if trailing zeros are left out.
    digits: int | None = None
    # The width of the signed integer in which the program sums it, if that is known to overflow.
    sum_bits: int | None = None
    # The program's own verdict on its output. The group `failed` takes part in the match if that was wrong,
    # and a group `detail` may say more.
    comparison: str | None = None
    comparison_detail: str | None = None
    # A complaint about the input files.
    rejection: str | None = None
    # Group 1 is what an engine logged before that. With a hint, the complaint is a sentence of its own.
    rejection_reason: str | None = None
    rejection_hint: str | None = None
    # The start of the program's name in the kernel's messages.
    process_name: str | None = None
    # The whole file name of a program that is known to print these lines.
    file_name: str | None = None
    # For a program of any other name, which may be the engine's or not: only phrases that no other program prints.
    unmistakable: "OutputPatterns | None" = None
    # Whether the user gave the announcement's pattern, and asked for the lines that match it to be added up.
    announcement_given: bool = False
    announcement_summed: bool = False

    def announcing(self, pattern: str, unit: int, *, summed: bool) -> "OutputPatterns":
        """Returns the patterns with the user's announcement in place of the engine's, and all else as before."""
        return replace(
            self,
            announcement=pattern,
            unit=unit,
            digits=None,
            sum_bits=None,
            announcement_given=True,
            announcement_summed=summed,
        )
