"""Decides whether memory grows: over time in a service, or over repeats in a leak test.

The rules see different data, and so stay apart. Their outcome is a `verdict.Verdict`.

- `rise` sees the whole job's heap or anonymous memory over seconds; `steady_growth` applies it to the `timeline`.
- `growing_sites` sees what each stack holds over those seconds, and picks the sites that grow.
- `checkpoints` sees what each stack holds at three points, while one process repeats its work.
- `trend` sees the board's memory after each of many runs; `leak/` applies it to readings and to saved logs.
"""
