"""The parts of a memory simulation that all engines share: malloc, arenas, constant folding and tolerances."""
