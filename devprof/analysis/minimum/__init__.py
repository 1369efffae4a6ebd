"""Finds the smallest limit under which the kernel lets a job end as it should.

`outcome` judges one run under a limit, `search` chooses the next limit, and `result` reports what was found.
"""
