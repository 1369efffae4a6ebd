"""Virtual boards: Debian's kernels and BusyBox under QEMU, reachable on loopback only."""
