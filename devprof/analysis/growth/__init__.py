"""Decides whether memory grows: over time in a service, or over repeats in a leak test.

The rules see different data, and so stay apart. Each gives a `Figure`, on which `judge` has the last word.

- `rise` and `staircase` see one `series` over seconds; `steady_growth` applies them to each curve of the `timeline`.
- `growing_sites` sees what each stack holds over those seconds, and picks the sites that grow.
- `checkpoints` sees what each stack holds at three points of a process's `repeats`, and `holdings` all else there.
- `trend` sees the board's memory after each of many runs; `leak/` applies it to readings and to saved logs.
"""
