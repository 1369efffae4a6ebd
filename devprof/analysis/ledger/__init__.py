"""Attributes resident memory: the ledger of the first process, the whole job's totals, and their owners."""
