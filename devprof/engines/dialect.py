"""How to read what a program prints. It is data, so that a run folder can keep it."""

from devprof.model import Value


class Dialect(Value, frozen=True, kw_only=True):
    """Regular expressions for the lines that mean something, each searched for within one line."""

    # Group 1 is a number of `unit` bytes.
    announcement: str | None = None
    unit: int = 1
    # Its significant digits, if trailing zeros are left out.
    digits: int | None = None
    # The width of the signed integer in which the program sums it, if that is known to overflow.
    sum_bits: int | None = None
    # The program's own verdict on its output. The group `failed` takes part in the match if that was wrong.
    comparison: str | None = None
    comparison_detail: str | None = None
    # A complaint about the input files.
    rejection: str | None = None
    # The start of the program's name in the kernel's messages.
    process_name: str | None = None
