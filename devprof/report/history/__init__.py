"""The reports of `history`. `content` decides what is said, and each other module is a format that says it."""
