"""Names call stacks, and chooses the frame that stands for each."""
