"""The verdict of a leak test.

`system` judges the board's memory from the `samples` taken between runs, `in_process` the growth inside one process,
and `result` combines the two. `free_log` judges a saved log instead.
"""
