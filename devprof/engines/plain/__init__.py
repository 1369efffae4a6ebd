"""Any Linux program."""
