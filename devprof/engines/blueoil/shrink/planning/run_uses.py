"""Checks what run() does with each view, and with the structures in which it passes scratch to the kernels."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import child, children, declarators, first_child, node_type, specifiers, text
from devprof.engines.blueoil.reader.layers import TensorView, statements_of
from devprof.engines.blueoil.reader.trace import Trace
from devprof.engines.blueoil.shrink.planning.escapes.functions import Functions
from devprof.engines.blueoil.shrink.planning.escapes.pointers import Form, NotUnderstood, Tracker
from devprof.engines.blueoil.shrink.planning.escapes.sources import ProjectSources
from devprof.engines.blueoil.shrink.planning.operations import place_of, whole_buffer
from devprof.engines.blueoil.shrink.planning.outline import LayerOutput, Operation

_QUALIFIED = re.compile(r"(::|\.|->)\s*$")
_SETS_A_FIELD = re.compile(r"(\w+)\s*\.\s*(\w+)\s*=(?!=)\s*([^;]*);")
_FIELD = re.compile(r"\s*\.\s*(\w+)\s*(=(?!=))?")


def _empty_variables(statement: Node) -> list[str]:
    """Returns the local variables that a statement declares without a value, as the kernels' parameters are."""
    if statement.type != "declaration" or specifiers(statement):
        return []
    return [part.name for part in declarators(statement) if not part.layers and not text(part.value).strip("{ }")]


class RunMethod:
    """The statements of run(), as this build compiles them and as they are written."""

    def __init__(self, trace: Trace, sources: ProjectSources, functions: Functions) -> None:
        assert trace.run
        self._trace, self._sources, self._functions = trace, sources, functions
        self._document = trace.run.function.document
        self._user = sources.user_files[self._document.view.file]
        self._start, self._end = place_of(self._document, trace.run.function.node)
        self._statements = list(statements_of(trace.run.function.body))
        self._mentioning: dict[str, list[int]] = defaultdict(list)
        for number, statement in enumerate(self._statements):
            for word in identifiers(text(statement)):
                self._mentioning[word].append(number)
        self._pieces = [piece for piece in self._user.file.pieces if self._start < piece.start < self._end]
        self._conditional_from, self._is_conditional = [0], [False]
        depth = 0
        for piece in self._pieces:
            depth += (piece.directive in ("if", "ifdef", "ifndef")) - (piece.directive == "endif")
            self._conditional_from.append(piece.start)
            self._is_conditional.append(depth > 0)
        self._unseen = self._unseen_words()
        declared = [part for each in self._statements if each.type == "declaration" for part in declarators(each)]
        self._lists = {part.name for part in declared if node_type(part.value) == "initializer_list"}
        self._structures = frozenset(name for statement in self._statements for name in _empty_variables(statement))

    def _left_out(self) -> Iterator[tuple[int, int]]:
        """Yields the stretches of run() that another build may compile and this one does not."""
        compiled = {span.start for span in self._document.view.spans}
        for piece in self._pieces:
            if piece.directive is None and piece.start not in compiled:
                yield piece.start, piece.end

    def _unseen_words(self) -> dict[str, int]:
        """Returns where run() has each word that is in a macro, or in code that this build leaves out."""
        found: dict[str, int] = {}
        for at, words in self._sources.expansions(self._user):
            if self._start <= at < self._end:
                found |= dict.fromkeys(words, at)
        for start, end in self._left_out():
            for word in self._user.mentions(identifiers(self._user.code[start:end]), start, end):
                if not _QUALIFIED.search(self._user.code, max(start, word.start() - 20), word.start()):
                    found[word[0]] = word.start()
        return found

    def disorder(self) -> str | None:
        """Returns the reason why the layers may not run once each and in the order of the text, if there is one."""
        site = self._user.file.site
        if jump := next(self._user.mentions(frozenset({"goto"}), self._start, self._end), None):
            return f"run() jumps at {site(jump.start())}"
        for piece in self._pieces:
            if piece.directive == "include":
                return f"run() includes a file at {site(piece.start)}"
        for start, end in self._left_out():
            code = self._user.code[start:end].strip()
            if code and (code.count("{") != code.count("}") or not code.endswith((";", "}"))):
                return f"another build compiles part of a statement at {site(start + 1)}"
        return None

    def _check_first_use(self, view: TensorView, statement: Node, tracker: Tracker) -> None:
        site, effect = self._document.site(statement), tracker.effect
        at = bisect.bisect_right(self._conditional_from, self._document.offset(statement)) - 1
        if effect.early_read:
            raise NotUnderstood(f"{view.name} may be read before it is written, at {effect.early_read}")
        if not effect.writes or node_type(first_child(statement)) != "call_expression" or self._is_conditional[at]:
            raise NotUnderstood(f"{view.name} may keep values from the last inference, as {site} may not write it")

    def _array_of_views(self, statement: Node, name: str) -> str:
        """Returns the array that a declaration puts a view into, as for the outputs of a Split layer."""
        parts = declarators(statement)
        is_of_views = self._functions.is_view_type(child(statement, "type")) and specifiers(statement) <= {"const"}
        is_array = len(parts) == 1 and is_of_views and parts[0].layer("array")
        if is_array and all(element.type == "identifier" for element in children(parts[0].value)):
            return parts[0].name
        raise NotUnderstood(f"{name} is used in a declaration at {self._document.site(statement)}")

    def _uses(self, view: TensorView) -> tuple[list[str], list[Node]]:
        """Returns the names that stand for a view, and the statements other than declarations that have them."""
        names, numbers = [view.name], set[int]()
        for name in names:
            if name in self._unseen:
                raise NotUnderstood(f"{name} is used by a macro or another build at {self._site(self._unseen[name])}")
            for number in self._mentioning[name]:
                statement = self._statements[number]
                if statement.type != "declaration":
                    numbers.add(number)
                elif statement != view.declaration and (array := self._array_of_views(statement, name)) not in names:
                    names.append(array)
        return names, [self._statements[number] for number in sorted(numbers)]

    def check_view(self, view: TensorView) -> None:
        """Raises NotUnderstood unless one call writes a view, later statements only use it, and none keeps it."""
        if not specifiers(view.declaration) <= {"const"} or len(declarators(view.declaration)) > 1:
            raise NotUnderstood(f"{view.name} is not declared in the usual way")
        assert view.first_step is not None
        for name in identifiers(text(view.declaration)) & self._lists & self._unseen.keys():
            raise NotUnderstood(f"another build may give {view.name} another shape at {self._site(self._unseen[name])}")
        names, statements = self._uses(view)
        for statement in statements:
            tracker = Tracker(self._functions, self._document, dict.fromkeys(names, Form.VIEW))
            tracker.statement(statement)
            if len(tracker.names) > len(names) or tracker.effect.result:
                raise tracker.refuse(statement)
            if statement == self._trace.graph.steps[view.first_step].statement:
                self._check_first_use(view, statement, tracker)

    def _site(self, offset: int) -> str:
        return self._user.file.site(offset)

    def is_parameter(self, name: str, offset: int) -> bool:
        """Whether a name at this offset is one of the structures in which run() passes parameters."""
        return name in self._structures and self._start < offset < self._end

    def _offsets(self, statement: Node) -> range:
        """Returns where a statement is in the file; nowhere if it lies inside a macro."""
        return range(*self._document.original(statement) or (0, 0))

    def _declared_structures(self) -> Iterator[int]:
        """Yields each offset in the declarations of the structures."""
        for statement in self._statements:
            if (names := _empty_variables(statement)) and len(names) == len(declarators(statement)):
                yield from self._offsets(statement)

    def escaping_scratch(self, buffers: frozenset[str], operations: Sequence[Operation]) -> dict[str, str]:
        """Returns the buffers that are put into a structure which has other uses than by known kernels, with why."""
        structures, held = self._structures, defaultdict[str, set[str]](set)
        understood, fields, reasons = set(self._declared_structures()), set[str](), dict[str, str]()
        for match, statement in ((_SETS_A_FIELD.fullmatch(text(each)), each) for each in self._statements):
            if match is None or (value := whole_buffer(match[3])) is None:
                continue
            if value in buffers or value in structures:
                held[match[1]] |= (given := {value} & buffers | held[value])
                fields.add(match[2])
                understood.update(self._offsets(statement))
                if match[1] not in structures:
                    reasons |= dict.fromkeys(given, f"a pointer to it may be kept at {self._document.site(statement)}")
        for operation in operations:
            if operation.kernel and self._functions.is_known(operation.function):
                understood.update(start for start, _ in operation.arguments)
        for name, at in self._other_uses(structures, understood, fields):
            for buffer in held[name]:
                reasons.setdefault(buffer, f"it is in {name}, which is also used at {self._site(at)}")
        return reasons

    def _other_uses(self, names: frozenset[str], understood: set[int], fields: set[str]) -> Iterator[tuple[str, int]]:
        """Yields each use of a structure that may reach the `fields` with pointers, other than to set one."""
        left_out = [(start, end) for start, end in self._left_out() if self._user.code[start:end].strip()]
        for word in self._user.mentions(names, self._start, self._end):
            field = _FIELD.match(self._user.code, word.end())
            is_taken = self._user.code[max(0, word.start() - 20) : word.start()].rstrip(" (").endswith("&")
            is_harmless = field and not is_taken and (field[2] or field[1] not in fields)
            # Other parameters in another build may need other scratch.
            sets_a_number = field and field[2] and field[1] not in fields
            differs = sets_a_number and any(start <= word.start() < end for start, end in left_out)
            if word.start() not in understood and (differs or not is_harmless):
                yield word[0], word.start()
        for at, words in self._sources.expansions(self._user):
            if self._start <= at < self._end:
                yield from ((name, at) for name in words & names)


def overwritten_views(outputs: Mapping[str, LayerOutput], operations: Sequence[Operation]) -> dict[str, str]:
    """Returns the buffers in which a view is used after a later layer has taken its place, with the reason.

    Such a use sees the later layer's values, and would see the view's own in the arena.
    """
    by_buffer, reasons = defaultdict(list), {}
    for output in outputs.values():
        by_buffer[output.buffer].append(output)
    for buffer, sharing in by_buffer.items():
        for old, new in itertools.pairwise(sorted(sharing, key=lambda output: output.first)):
            operation = operations[new.first]
            in_place = operation.kind in ("pixelwise", "elementwise") and old.name in operation.inputs
            if old.last > new.first or (old.last == new.first and not (in_place and old.shape == new.shape)):
                reasons[buffer] = f"{old.name} is used after {new.name} has taken its place"
    return reasons
