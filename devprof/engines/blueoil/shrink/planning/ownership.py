"""Decides which buffers the arena can replace: those of which every use is accounted for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import IDENTIFIER, SourceFile
from devprof.engines.blueoil.cpp.syntax import Declaration, text
from devprof.engines.blueoil.cpp.values import Allocation
from devprof.engines.blueoil.reader.summarise import name_of
from devprof.engines.blueoil.reader.trace import Trace
from devprof.engines.blueoil.shrink.planning.kernels import KERNELS, Recogniser
from devprof.engines.blueoil.shrink.planning.operations import place_of, whole_buffer
from devprof.engines.blueoil.shrink.planning.outline import LayerOutput, Movable, Operation
from devprof.engines.blueoil.shrink.planning.requirements import KernelConfig

_OF_ANOTHER_OBJECT = re.compile(r"(\.|(?<!this)->|::)\s*$")
_DELETED = re.compile(r"\bdelete\s*\[\s*\]\s*(this->)?$")
_ASSIGNED = re.compile(r"\s*=(?!=)")
_SETS_A_MEMBER = re.compile(r"(?:this->)?(\w+)\b[^,;]*?[=(]")
_EMPTY_AT_FIRST = re.compile(r"unique_ptr\s*<|vector\s*<|(=|\{)\s*(0|nullptr|NULL|\{?\s*\})\s*\}?\s*;")


class _Unmovable(Exception):
    """A buffer has to stay out of the arena. The text says why."""


def _statement_in(block: Node | None, node: Node) -> Node | None:
    """The statement of `block` itself that holds the node."""
    while node.parent is not None and node.parent != block:
        node = node.parent
    return node if node.parent else None


def _set_by(statement: Node) -> str | None:
    """The member that a plain assignment or call starts with."""
    match = _SETS_A_MEMBER.match(text(statement))
    return match[1] if match else None


def _is_private(owner: Declaration, member: Declaration) -> bool:
    node = member.node.prev_named_sibling
    while node is not None and node.type != "access_specifier":
        node = node.prev_named_sibling
    if node is None:
        return owner.node.type == "class_specifier"
    return text(node).startswith("private")


class Ownership:
    """Follows each persistent buffer through the class, init() and run()."""

    def __init__(
        self,
        trace: Trace,
        recogniser: Recogniser,
        config: KernelConfig,
        outputs: Mapping[str, LayerOutput],
        operations: Sequence[Operation],
    ) -> None:
        self._trace, self._recogniser = trace, recogniser
        self._network = trace.init.function.document.view.file
        self._blocks: dict[str, list[Allocation]] = defaultdict(list)
        for block in trace.allocations:
            if block.persistent:
                self._blocks[name_of(block)].append(block)
        # Why a buffer must stay, and the uses in run() that the arena can take over, by where they start.
        self._reasons_to_stay: dict[str, str] = {}
        self._replaceable: set[int] = set()
        self._read_views(outputs)
        self._read_buffer_arguments(operations, config)

    def _read_views(self, outputs: Mapping[str, LayerOutput]) -> None:
        for view in self._trace.graph.views:
            output = outputs.get(view.name)
            if output is None:
                self._reasons_to_stay[view.buffer] = f"the size or the use of {view.name} is not known"
            elif whole_buffer(text(view.start)) != view.buffer:
                self._reasons_to_stay[view.buffer] = f"{view.name} is not simply a view of it"
            else:
                self._replaceable.update(range(*output.start))

    def _read_buffer_arguments(self, operations: Sequence[Operation], config: KernelConfig) -> None:
        for operation in operations:
            required = operation.requirements(config)
            for buffer, place in operation.buffer_arguments.values():
                if buffer in required:
                    self._replaceable.update(range(*place))
                else:
                    self._reasons_to_stay.setdefault(buffer, self._recogniser.why_unknown(operation.function))
            for kernel in KERNELS:
                if kernel.static and operation.function in kernel.functions and operation.kernel is None:
                    self._reasons_to_stay.setdefault(kernel.static, self._recogniser.why_unknown(operation.function))

    def _files_of_the_class(self) -> set[SourceFile]:
        documents = self._trace.program.documents.values()
        declarations = [item for document in documents for item in document.declarations]
        return {item.document.view.file for item in declarations if "Network" in (*item.scope, item.name)}

    def _other_uses(self, candidates: Mapping[str, Movable]) -> dict[str, str]:
        """Returns, for each candidate whose address is used elsewhere, where that is.

        Code that this build leaves out counts too.
        """
        owner = self._trace.network.type.declaration
        members = {member.name: member for member in owner.members} if owner else {}
        found: dict[str, str] = {}
        for file in sorted(self._files_of_the_class(), key=lambda file: file.name):
            for word in IDENTIFIER.finditer(file.code):
                name, at = word[0], word.start()
                if name not in candidates or (file is self._network and at in self._replaceable):
                    continue
                before, made_at = file.code[max(0, at - 40) : at], candidates[name].made_at
                is_made = file is self._network and made_at[0] <= at < made_at[1]
                is_declared = file.site(at) == members[name].site
                is_harmless = _DELETED.search(before) or _ASSIGNED.match(file.code, word.end())
                if not (is_made or is_declared or is_harmless or _OF_ANOTHER_OBJECT.search(before)):
                    found.setdefault(name, f"it is also used at {file.site(at)}")
        return found

    def _static(self, name: str, block: Allocation) -> Movable:
        if not any(kernel.static == name and self._recogniser.knows(kernel) for kernel in KERNELS):
            raise _Unmovable("made by a kernel's own file, where devprof does not know what each layer needs")
        document = block.site.document
        definition = document.by_name[name][0].node
        return Movable(block.site.element, document.view.file, place_of(document, definition), is_static=True)

    def _member(self, name: str, block: Allocation) -> Movable:
        owner, init = self._trace.network.type.declaration, self._trace.init.function
        member = next((member for member in owner.members if member.name == name), None) if owner else None
        if owner is None or member is None:
            raise _Unmovable("it is not a member of Network")
        if not _is_private(owner, member):
            raise _Unmovable("it is not private, so an application may use it")
        statement = _statement_in(init.body, block.site.node) if block.site.document is init.document else None
        if statement is None or _set_by(statement) != name:
            raise _Unmovable("it is not made by a plain statement of init()")
        if not _EMPTY_AT_FIRST.search(text(member.node)):
            raise _Unmovable("its pointer has no first value, so the destructor would free what was never made")
        return Movable(block.site.element, self._network, place_of(init.document, statement), is_static=False)

    def _movable(self, name: str) -> Movable:
        block, *others = self._blocks[name]
        if others or block.size is None:
            raise _Unmovable("its size is not known")
        if name in self._reasons_to_stay:
            raise _Unmovable(self._reasons_to_stay[name])
        if block.phase == "static":
            return self._static(name, block)
        return self._member(name, block)

    def decide(self) -> tuple[dict[str, Movable], dict[str, str]]:
        """Returns the buffers that can move, and why each of the others cannot."""
        movable, unmovable = {}, {}
        for name in self._blocks:
            try:
                movable[name] = self._movable(name)
            except _Unmovable as reason:
                unmovable[name] = str(reason)
        unmovable |= self._other_uses({name: buffer for name, buffer in movable.items() if not buffer.is_static})
        return {name: buffer for name, buffer in movable.items() if name not in unmovable}, unmovable
