"""From evidence to a result: buffers, the ledger, fit, diagnosis and leaks."""
