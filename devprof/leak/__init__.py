"""Decides from readings of a board's memory, live or logged, whether repeated runs leak."""
