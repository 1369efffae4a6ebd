"""The verdict of a leak test.

`system` judges the board's memory from the `samples` taken between runs, `in_process` the growth inside one process,
and `result` combines the two. `log` judges a saved log instead, by the board's tables (`free_log`) or by one
process's readings (`status_log`).
"""
