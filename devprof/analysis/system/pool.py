"""A part of the board's RAM that the kernel counts, from which named rows are taken."""


class Pool:
    """So many bytes, of which `left` have no name yet."""

    def __init__(self, size: int) -> None:
        self.left = max(0, size)

    def take(self, wanted: int) -> int:
        """Takes as many of the `wanted` bytes as there are, and returns their number."""
        taken = min(self.left, max(0, wanted))
        self.left -= taken
        return taken
