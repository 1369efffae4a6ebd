"""Judges whether a job fits in the board's memory and in the user's budget.

`board` holds the job's `demand` against the kernel's `supply`, and `budget` holds one metric against the budget. Each
gives a `judgement`, and `fit` reports the one that binds.
"""
