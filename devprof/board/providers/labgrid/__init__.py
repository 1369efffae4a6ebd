"""Leases a place from a labgrid farm, and reaches its board as labgrid would."""
