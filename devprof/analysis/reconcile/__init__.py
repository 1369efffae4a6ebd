"""Sets the estimate, the program's announcement and the allocator's records side by side."""
