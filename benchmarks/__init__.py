"""devprof beside its peers, in one run. `scripts/benchmark` sets up and runs it."""
