"""One block of memory that a network's tensors and scratch take turns in. It knows only sizes and lifetimes."""
