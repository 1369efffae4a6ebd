"""Sets the witnesses side by side: the announcement, the estimate, the allocator and the kernel."""
