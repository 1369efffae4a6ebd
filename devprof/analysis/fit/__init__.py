"""Judges whether a job fits in the board's memory, within the kernel's other limits, and in the user's budget.

`board` holds the job's `demand` against the kernel's `supply`, `limits` holds its mappings against the address space,
`ulimit` and strict overcommit, `cma` holds its drivers' buffers against CMA, and `budget` holds one metric against the
budget. Each gives a `judgement`, and `fit` reports the one that binds.
"""
