"""The lines that Blueoil's debug binary prints."""

from devprof.engines.dialect import Dialect

DIALECT = Dialect(
    announcement=r"will try to allocate\s+(-?[0-9]{1,9}(?:[.,][0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?)\s+MB",
    unit=1 << 20,
    digits=6,
    sum_bits=32,
    # The exit status says nothing about the comparison; only this line does.
    comparison=r"Comparison: .{0,200}?(?:succeeded|(?P<failed>failed))",
    comparison_detail=r"(?:Failed count|Maximum diff): \S{1,30}",
    rejection=r"(?:Error: debug (?:input|output) shape should be|Unable to load the debug data).{0,200}",
    process_name="lm_",
)
