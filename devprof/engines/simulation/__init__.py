"""Models of allocators and arenas, which know sizes and lifetimes and nothing of any engine."""
