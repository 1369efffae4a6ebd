"""Decides which buffers the arena can replace: those of which every use is understood, in every file."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import IDENTIFIER
from devprof.engines.blueoil.cpp.syntax import Declaration, text
from devprof.engines.blueoil.cpp.values import Allocation
from devprof.engines.blueoil.reader.summarise import name_of
from devprof.engines.blueoil.reader.trace import Trace
from devprof.engines.blueoil.shrink.planning.escapes.functions import Functions
from devprof.engines.blueoil.shrink.planning.escapes.members import insiders, unseen_access
from devprof.engines.blueoil.shrink.planning.escapes.pointers import NotUnderstood
from devprof.engines.blueoil.shrink.planning.escapes.sources import ProjectSources, UserFile
from devprof.engines.blueoil.shrink.planning.kernels import KERNELS, Recogniser
from devprof.engines.blueoil.shrink.planning.operations import place_of, whole_buffer
from devprof.engines.blueoil.shrink.planning.outline import LayerOutput, Movable, Operation
from devprof.engines.blueoil.shrink.planning.requirements import KernelConfig, Role
from devprof.engines.blueoil.shrink.planning.run_uses import RunMethod, overwritten_views
from devprof.engines.blueoil.shrink.planning.runtime_sources import runtime_test

_BEFORE_A_STATEMENT = re.compile(r"(^|[;{})]|\belse|#.*\n)\s*(this->)?$")
_DELETED = re.compile(r"\bdelete\s*\[\s*\]\s*(this->)?$")
_CLEARED = re.compile(r"\s*(=\s*(0|nullptr|NULL)|\.reset\(\s*\))\s*;")
_ALLOCATED = re.compile(
    r"\s*(=\s*(new\s+\w|(std::)?(make_unique|vector)\s*<|(std::)?unique_ptr\s*<[^;()]*>\s*\(\s*new\s+\w)"
    r"|\.(reset\s*\(\s*new\s+\w|resize\s*\(|assign\s*\())"
)
_OF_A_VARIABLE = re.compile(r"(\w+)\s*\.\s*$")
_EMPTY_AT_FIRST = re.compile(r"unique_ptr\s*<|vector\s*<|(=|\{)\s*(0|nullptr|NULL|\{?\s*\})\s*\}?\s*;")


class _Unmovable(Exception):
    """A buffer has to stay out of the arena. The text says why."""


def _statement_in(block: Node | None, node: Node) -> Node | None:
    """The statement of `block` itself that holds the node."""
    while node.parent is not None and node.parent != block:
        node = node.parent
    return node if node.parent else None


def _makes(statement: Node, name: str) -> bool:
    """Whether a statement gives a member a new block, and gives that block to nothing else."""
    code = text(statement).removeprefix("this->")
    is_alone = IDENTIFIER.findall(code).count(name) == 1
    return is_alone and code.startswith(name) and _ALLOCATED.match(code, len(name)) is not None


def _is_private(owner: Declaration, member: Declaration) -> bool:
    node = member.node.prev_named_sibling
    while node is not None and node.type != "access_specifier":
        node = node.prev_named_sibling
    if node is None:
        return owner.node.type == "class_specifier"
    return text(node).startswith("private")


def _starts(before: str, rest: re.Pattern[str], word: re.Match[str]) -> bool:
    """Whether a word starts a statement that goes on as `rest`."""
    return rest.match(word.string, word.end()) is not None and _BEFORE_A_STATEMENT.search(before) is not None


def _roles_not_given(operation: Operation, config: KernelConfig) -> set[Role]:
    """Returns the scratch that a known kernel takes from its parameters, and that run() has not set for this layer."""
    if operation.kernel is None or operation.kernel.requirements is None or operation.call is None:
        return set()
    needed = operation.kernel.requirements(operation.call, config)
    return {need.role for need in needed if need.bytes and not need.static} - operation.buffer_arguments.keys()


class Ownership:
    """Follows each persistent buffer through the class, init(), run() and the functions that it is given to."""

    def __init__(
        self,
        trace: Trace,
        recogniser: Recogniser,
        config: KernelConfig,
        outputs: Mapping[str, LayerOutput],
        operations: Sequence[Operation],
    ) -> None:
        self._trace, self._recogniser, self._config = trace, recogniser, config
        self._network = trace.init.function.document.view.file
        self._init = place_of(trace.init.function.document, trace.init.function.node)
        self._blocks: dict[str, list[Allocation]] = defaultdict(list)
        for block in trace.allocations:
            if block.persistent:
                self._blocks[name_of(block)].append(block)
        self._sources = ProjectSources(trace.program, runtime_test())
        self._functions = Functions(self._sources)
        self._run = RunMethod(trace, self._sources, self._functions)
        # Why a buffer must stay, and the uses in run() that the arena can take over, by where they start.
        self._reasons_to_stay: dict[str, str] = {}
        self._replaceable: set[int] = set()
        self._read_views(outputs, operations)
        self._read_buffer_arguments(operations)
        self._keep(overwritten_views(outputs, operations))
        self._keep(self._run.escaping_scratch(frozenset(self._blocks), operations))

    def _keep(self, reasons: Mapping[str, str]) -> None:
        for buffer, reason in reasons.items():
            self._reasons_to_stay.setdefault(buffer, reason)

    def _read_views(self, outputs: Mapping[str, LayerOutput], operations: Sequence[Operation]) -> None:
        for view in self._trace.graph.views:
            output = outputs.get(view.name)
            if output is None or output.buffer != view.buffer:
                self._keep({view.buffer: f"the size or the use of {view.name} is not known"})
            elif whole_buffer(text(view.start)) != view.buffer:
                self._keep({view.buffer: f"{view.name} is not simply a view of it"})
            else:
                self._replaceable.update(range(*output.start))
                try:
                    self._functions.check_view_classes()
                    self._run.check_view(view)
                except NotUnderstood as reason:
                    self._keep({view.buffer: str(reason)})
        for operation in operations:
            if operation.kernel and not self._functions.is_known(operation.function):
                views = filter(None, map(outputs.get, operation.inputs + operation.outputs))
                buffers = [view.buffer for view in views] + list(operation.requirements(self._config))
                self._keep(dict.fromkeys(buffers, f"{operation.function} or one of its helpers has another definition"))

    def _read_buffer_arguments(self, operations: Sequence[Operation]) -> None:
        config, last_given = self._config, dict[Role, str]()
        for operation in operations:
            required = operation.requirements(config)
            for buffer, place in operation.buffer_arguments.values():
                if buffer in required:
                    self._replaceable.update(range(*place))
                else:
                    self._keep({buffer: self._recogniser.why_unknown(operation.function)})
            for role in _roles_not_given(operation, config) & last_given.keys():
                self._keep({last_given[role]: f"the layer {operation.name} uses it without being given it"})
            last_given |= {role: argument.buffer for role, argument in operation.buffer_arguments.items()}
            for kernel in KERNELS:
                if kernel.static and operation.function in kernel.functions and operation.kernel is None:
                    self._keep({kernel.static: self._recogniser.why_unknown(operation.function)})

    def _is_understood(self, user: UserFile, word: re.Match[str], member: Declaration) -> bool:
        """Whether a mention of a buffer declares, makes, frees or clears it, or is one that the arena takes over."""
        at, before = word.start(), user.code[max(0, word.start() - 80) : word.start()]
        if user.file is member.document.view.file:
            start = member.document.offset(member.node)
            if at == user.code.find(member.name, start) and at < start + len(text(member.node)):
                return True
        if user.file is self._network:
            start, end = self._init
            if at in self._replaceable or (start < at < end and _starts(before, _ALLOCATED, word)):
                return True
            if (variable := _OF_A_VARIABLE.search(before)) and self._run.is_parameter(variable[1], at):
                return True
        return _DELETED.search(before) is not None or _starts(before, _CLEARED, word)

    def _other_uses(self, owner: Declaration, names: frozenset[str]) -> Iterator[tuple[str, str]]:
        """Yields each member that is used in a way that is not understood, in any file and any build, and where."""
        members = {member.name: member for member in owner.members}
        # The kernels' parameters have fields with the names of some members, and only an insider can mean a member.
        classes = [item for found in self._trace.program.definitions.values() for item, _ in found]
        shared = {member.name for item in classes if item.name != owner.name for member in item.members}
        inside = {owner.name, *insiders(owner)} - {"init", "run"}
        for user in self._sources.user_files.values():
            is_inside = not user.words.isdisjoint(inside)
            for word in user.mentions(names if is_inside else names - shared):
                if not self._is_understood(user, word, members[word[0]]):
                    yield word[0], user.file.site(word.start())
            for at, words in self._sources.expansions(user) if is_inside else ():  # a macro may paste a name together
                yield from ((name, user.file.site(at)) for name in words & names)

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
        if statement is None or not _makes(statement, name):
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
        members = frozenset(name for name, buffer in movable.items() if not buffer.is_static)
        if owner := self._trace.network.type.declaration:
            for name, site in self._other_uses(owner, members):
                unmovable.setdefault(name, f"it is also used at {site}")
            if for_all := self._run.disorder() or unseen_access(owner, self._sources):
                unmovable = dict.fromkeys(movable, for_all) | unmovable
        return {name: buffer for name, buffer in movable.items() if name not in unmovable}, unmovable
