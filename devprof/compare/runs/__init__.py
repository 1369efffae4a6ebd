"""Compares the results of runs: two with `diff`, or a series with `history`."""
