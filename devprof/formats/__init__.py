"""Readers for files that others define: ELF, .npy, /proc/meminfo and the output of `free`."""
