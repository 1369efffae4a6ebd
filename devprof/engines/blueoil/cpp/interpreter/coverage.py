"""Records which parts of the source the interpreter has really followed. The audit judges all the rest."""

from tree_sitter import Node

from devprof.engines.blueoil.cpp.syntax import Declaration
from devprof.engines.blueoil.cpp.values import Type

# Small blocks are not listed one by one. This much of them, in all, disappears in the estimate's tolerance.
_MOST_UNLISTED_BYTES = 32 * 1024
# What the allocator adds to a small block, at most.
_BLOCK_BYTES = 32
_PARTS_OF_A_NAME = ("qualified_identifier", "template_type", "template_function", "template_method", "type_descriptor")


class SourceCoverage:
    """A record of one execution, by syntax node."""

    def __init__(self) -> None:
        # The functions that were entered and the classes that were constructed, each with its first phase.
        self.entered: dict[Declaration, str] = {}
        # Those among them during which memory was taken.
        self.took_memory: set[Declaration] = set()
        self.executed: set[Node] = set()
        self.unlisted_bytes = 0
        self._followed: set[Node] = set()
        self._skipped: set[Node] = set()
        self._abandoned: set[Node] = set()

    def follow(self, name: Node | None) -> None:
        """Notes that all that this name of a function or a type does to memory, at this place, is accounted for."""
        if name is not None:
            self._followed.add(name)

    def follow_type(self, spelled: Node | None, kind: Type) -> None:
        """Notes that an object of this type is made here, if it is a type whose making the interpreter follows."""
        if kind.kind in ("class", "vector"):
            self.follow(spelled)

    def skip(self, *nodes: Node | None) -> None:
        """Notes code that does not run this time."""
        self._skipped.update(filter(None, nodes))

    def abandon(self, node: Node) -> None:
        """Marks all inside `node` as not accounted for, even what was or will be followed."""
        self._abandoned.add(node)

    def leave_unlisted(self, node: Node, size: int) -> None:
        """Counts a block that is too small to be a buffer. Too many of them are no longer accounted for."""
        self.unlisted_bytes += size + _BLOCK_BYTES
        if self.unlisted_bytes > _MOST_UNLISTED_BYTES:
            self.abandon(node)

    def accounts_for(self, word: Node) -> bool:
        """Whether the word was followed, or lies in code that never runs."""
        followed = self._is_followed(word)
        around: Node | None = word
        while around is not None:
            if around in self._abandoned:
                return False
            if around in self._skipped and around not in self.executed:
                return True
            around = around.parent
        return followed

    def _is_followed(self, word: Node) -> bool:
        while word not in self._followed:
            if word.parent is None or word.parent.type not in _PARTS_OF_A_NAME:
                return False
            word = word.parent
        return True
