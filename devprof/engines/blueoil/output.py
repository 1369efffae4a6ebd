"""The lines that Blueoil's debug binary prints."""

from msgspec.structs import replace

from devprof.engines.output_patterns import OutputPatterns

_MEGABYTES = r"will try to allocate\s+(-?[0-9]{1,9}(?:[.,][0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?)\s+MB"

# The lines as the releases and the example print them, word for word.
_UNMISTAKABLE = OutputPatterns(
    announcement=rf"This network {_MEGABYTES} on the heap",
    unit=1 << 20,
    digits=6,
    sum_bits=32,
    # The exit status says nothing about the comparison; only this line does.
    comparison=(
        r"Comparison: (?:tinynet |Default network test +|.{0,200}? (?=succeeded!!!\s*$|(?<!\d )failed\.\.\.\s*$))"
        r"(?:succeeded|(?P<failed>failed))"
    ),
    comparison_detail=r"(?:Failed count|Maximum diff): \S{1,30}",
    rejection=r"(?:Error: debug (?:input|output) shape should be|Unable to load the debug data: ).{0,200}",
    process_name="lm_",
)

# A project's own main() may word them more freely. "0 failed" is a count, and no failure.
PATTERNS = replace(
    _UNMISTAKABLE,
    announcement=_MEGABYTES,
    comparison=r"Comparison: (?:.{0,200}?(?P<failed>failed\.\.\.|(?<!\b0 )failed)|.{0,200}?succeeded)",
    rejection=r"(?:Error: debug (?:input|output) shape should be|Unable to load the debug data).{0,200}",
    file_name=r"lm_(?:x86|arm|aarch64|fpga)\w*(?:\.elf)?",
    unmistakable=_UNMISTAKABLE,
)
