"""Gives each byte of the board's RAM one label, and finds what grows.

The kernel's counters divide the RAM into pools. `processes`, `files` and `drivers` name parts of those pools, and never
more than a pool holds. `rows` puts them together, and `growth` follows them over a watch.
"""
