"""Makes an `Outline` of the source for each target, and from those the plan of the arena and what it saves."""
