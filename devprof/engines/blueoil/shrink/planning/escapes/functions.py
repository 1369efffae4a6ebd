"""Works out what a function does with a view or a pointer that it is given."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    child,
    children,
    children_of_type,
    name_parts,
    parameter_declarator,
    parameters,
    text,
)
from devprof.engines.blueoil.shrink.planning.escapes.pointers import (
    SHAPE_METHODS,
    Effect,
    Form,
    NotUnderstood,
    Tracker,
)
from devprof.engines.blueoil.shrink.planning.escapes.sources import ProjectSources

VIEW_CLASSES = ("TensorView", "MatrixView")


class _Standard(NamedTuple):
    """A function of the C or C++ library: the arguments that it reads through, and the one that it writes through."""

    arguments: int
    reads: tuple[int, ...] = ()
    writes: int | None = None
    result: Form | None = None


_STANDARD = {
    "copy": _Standard(3, (0, 1), 2, Form.POINTER),
    "copy_n": _Standard(3, (0,), 2, Form.POINTER),
    "fill": _Standard(3, (), 0),
    "fill_n": _Standard(3, (), 0, Form.POINTER),
    "memcpy": _Standard(3, (1,), 0, Form.POINTER),
    "memmove": _Standard(3, (1,), 0, Form.POINTER),
    "memset": _Standard(3, (), 0, Form.POINTER),
    "memcmp": _Standard(3, (0, 1)),
    "equal": _Standard(3, (0, 1, 2)),
    "accumulate": _Standard(3, (0, 1)),
    "inner_product": _Standard(4, (0, 1, 2)),
    "max_element": _Standard(2, (0, 1), result=Form.POINTER),
    "min_element": _Standard(2, (0, 1), result=Form.POINTER),
    "distance": _Standard(2, (0, 1)),
    "fwrite": _Standard(4, (0,)),
}
_VECTOR_LOAD = re.compile(r"_mm\d*_(loadu?|broadcast)_\w+|vld[1-4]q?_\w+")
_VECTOR_STORE = re.compile(r"_mm\d*_storeu?_\w+|vst[1-4]q?_\w+")
# These take numbers by value.
_ARITHMETIC = re.compile(
    r"(f?abs|sqrt|exp|log|log2|log10|pow|tanh|floor|ceil|l?round|fmin|fmax|fma)f?|is(nan|inf|finite)|(f|sn)?printf"
    r"|assert|__builtin_popcount\w*|_mm\d*_set\w+|vdupq?_n_\w+|u?int\d+_t|size_t"
)
# These return a reference to one of their arguments.
_CHOICES = ("min", "max", "clamp")
_NUMBER = re.compile(r"(std::)?(void|bool|float|double|[\w\s]*\b(char|short|int|long|unsigned)|\w+_t|T_[A-Z\d]+)")
_PACKED_WORD = "QuantizedPacked"
_TEXT_OR_WORD = re.compile(rf"(std::)?string$|{_PACKED_WORD}\b")


def _standard_effect(name: str, arguments: int, index: int, form: Form, site: str) -> Effect | None:
    if form is Form.VIEW:
        return Effect(early_read=site, result=Form.VIEW) if name in ("make_tuple", "get") else None
    standard = _STANDARD.get(name)
    if form is Form.ELEMENT:
        if name in _CHOICES and arguments == 2 + (name == "clamp"):
            return Effect(early_read=site, result=Form.ELEMENT)
        return Effect(early_read=site) if standard or _ARITHMETIC.fullmatch(name) else None
    if _VECTOR_LOAD.fullmatch(name):
        return Effect(early_read=site)
    if _VECTOR_STORE.fullmatch(name):
        return Effect(writes=True)
    if standard is None or standard.arguments != arguments:
        return None
    if index == standard.writes or (name, index) == ("fill", 1):
        return Effect(writes=True, result=standard.result)
    if index not in standard.reads:
        return None
    return Effect(early_read=site, result=standard.result if standard.writes is None else None)


def _takes(function: Declaration, arguments: int) -> bool:
    listed = parameters(function)
    needed = [parameter for parameter in listed if parameter.type == "parameter_declaration"]
    return len(needed) <= arguments <= len(listed) or "..." in text(child(function.node, "declarator"))


def _may_take_a_buffer(function: Declaration) -> bool:
    """Whether a function has a parameter that is not a string, a packed word, or a number passed by value."""
    for parameter in parameters(function):
        part, kind = parameter_declarator(parameter), text(child(parameter, "type"))
        if part.layer("pointer") or part.layer("array"):
            return True
        if not _TEXT_OR_WORD.match(kind) and (part.layers or not _NUMBER.fullmatch(kind)):
            return True
    return False


def _combined(effects: list[Effect], site: str) -> Effect:
    """Returns the effect of a call that may reach any of several overloads."""
    results = {effect.result for effect in effects} - {None}
    if len(results) > 1:
        raise NotUnderstood(f"a pointer to it may be kept at {site}")
    early_read = next((effect.early_read for effect in effects if effect.early_read), None)
    return Effect(all(effect.writes for effect in effects), early_read, next(iter(results), None))


class Functions:
    """The functions of a project. Blueoil's own are known to keep no pointer, and the user's are followed."""

    def __init__(self, sources: ProjectSources) -> None:
        self._sources = sources
        self._known: dict[str, bool] = {}
        self._can_be_overridden = functools.cache(self._is_virtual_or_weak)
        self._helpers: dict[str, set[str]] = {}
        self._view_types: dict[str, bool] = dict.fromkeys(VIEW_CLASSES, True)
        classes = [item for name in VIEW_CLASSES for item in sources.definitions(name, "class")]
        self._unchecked_classes = [item for item in classes if not sources.is_known(item)]
        # None stands for a function that is being followed.
        self._effects: dict[tuple[Declaration, int, Form], Effect | None] = {}

    def is_view_type(self, node: Node | None) -> bool:
        parts = name_parts(node)
        name = parts[-1].name if parts else ""
        if name not in self._view_types:
            self._view_types[name] = False
            documents = self._sources.program.documents.values()
            found = [item for document in documents for item in document.by_name.get(name, ())]
            types = [child(item.node, "type") for item in found if item.kind == "alias"]
            self._view_types[name] = 0 < len(types) == len(found) and all(
                "*" not in text(kind) and self.is_view_type(child(kind, "type") or kind) for kind in types
            )
        return self._view_types[name]

    def _helpers_of(self, name: str) -> set[str]:
        """Returns the functions and classes that the known definitions of a name use."""
        if name not in self._helpers:
            definitions = self._sources.program.definitions
            code = [text(item.node) for item, _ in definitions.get(name, ()) if self._sources.is_known(item)]
            self._helpers[name] = definitions.keys() & set().union(*map(identifiers, code))
        return self._helpers[name]

    def _is_replaced(self, helper: str, used: set[str]) -> bool:
        """Whether the user defines a function to which known code, with these `used` names, may give a buffer."""
        for item in self._sources.definitions(helper, "function"):
            if self._sources.is_known(item) or not _may_take_a_buffer(item):
                continue
            owner = item.scope[-1] if item.scope else None
            is_a_class = owner in self._sources.program.definitions
            is_hidden = item.private and item.document.view.file.name.endswith(".cpp")
            if not is_hidden and owner not in (*VIEW_CLASSES, _PACKED_WORD) and (owner in used or not is_a_class):
                return True
        return False

    def is_known(self, name: str) -> bool:
        """Whether a function is Blueoil's own in every product, as are all functions to which it may pass a buffer."""
        if name not in self._known:
            used, pending = {name}, [name]
            while pending:
                fresh = self._helpers_of(pending.pop()) - used
                used |= fresh
                pending += fresh
            own = self._sources.definitions(name, "function")
            self._known[name] = (
                bool(own)
                and all(map(self._sources.is_known, own))
                and not any(self._is_replaced(helper, used) for helper in used)
            )
        return self._known[name]

    def _is_virtual_or_weak(self, name: str) -> bool:
        marked = re.compile(rf"\b(virtual|weak)\b[^;{{}}]*\b{name}\s*\(|\b{name}\s*\([^;{{}}]*\bweak\b")
        return any(name in user.words and marked.search(user.code) for user in self._sources.user_files.values())

    def effect(self, function: Node, arguments: int, index: int, form: Form, site: str) -> Effect:
        """Returns what a call at `site` does with one of its arguments. Raises NotUnderstood."""
        if text(child(function, "argument")) == "this":
            function = child(function, "field") or function
        *scope, name = (part.name for part in name_parts(function))
        defined = [] if scope == ["std"] else self._sources.definitions(name, "function")
        overloads = [item for item in defined if _takes(item, arguments)]
        if name not in self._sources.macros and name.isidentifier():
            if overloads and self.is_known(name):
                return _combined([_known_effect(item, index, site) for item in overloads], site)
            if overloads and not self._can_be_overridden(name):
                return _combined([self._follow(item, index, form, site) for item in overloads], site)
            is_standard = scope in ([], ["std"]) and not overloads
            if is_standard and (effect := _standard_effect(name, arguments, index, form, site)):
                return effect
        raise NotUnderstood(f"it is given to {text(function)} at {site}, which may keep a pointer to it")

    def _follow(self, function: Declaration, index: int, form: Form, site: str) -> Effect:
        key = (function, index, form)
        if key not in self._effects:
            self._effects[key] = None
            try:
                self._effects[key] = self._effect_on_parameter(function, index, form, site)
            except NotUnderstood:
                del self._effects[key]
                raise
        effect = self._effects[key]
        if effect is None:
            raise NotUnderstood(f"it is given to {function.name} at {site}, which calls itself")
        return effect

    def _effect_on_parameter(self, function: Declaration, index: int, form: Form, site: str) -> Effect:
        listed = parameters(function)
        if index >= len(listed) or listed[index].type.startswith("variadic"):
            raise NotUnderstood(f"it is given to {function.name} at {site}, which takes any number of arguments")
        part, kind = parameter_declarator(listed[index]), child(listed[index], "type")
        is_deduced = text(kind) == "auto" or text(kind) in identifiers(text(function.template))
        is_number = kind is not None and kind.type in ("primitive_type", "sized_type_specifier")
        if form is Form.ELEMENT and not part.layer("reference") and (is_number or is_deduced):
            return Effect(early_read=site)
        is_pointer = part.layer("pointer") or part.layer("array")
        if self.is_view_type(kind):
            form = Form.VIEW
        elif not (is_deduced or is_pointer or is_number):  # a constructor may take it
            raise NotUnderstood(f"a pointer to it may be kept at {function.document.site(listed[index])}")
        effect = self._effect_of_body(function, {part.name: form})
        if effect.result is Form.ELEMENT and "&" not in _head(function).partition(function.name)[0]:
            return Effect(effect.writes, effect.early_read or site)
        return effect

    def _effect_of_body(self, function: Declaration, names: dict[str, Form]) -> Effect:
        """Follows variables through a function, again and again while that finds more that are derived from them."""
        assert function.body
        while True:
            tracker = Tracker(self, function.document, names)
            for parameter in parameters(function):
                if tracker.can_hold(parameter, part := parameter_declarator(parameter)):
                    tracker.locals.add(part.name)
            tracker.statement(function.body)
            if tracker.names == names:
                break
            names = tracker.names
        if place := next(self._hidden_uses(function, frozenset(names)), None):
            raise NotUnderstood(f"a macro or an included file may use it at {place}")
        return tracker.effect

    def _hidden_uses(self, function: Declaration, names: frozenset[str]) -> Iterator[str]:
        """Yields the places in a function as written where the preprocessor may put in one of the names."""
        file = function.document.view.file
        user = self._sources.user_files.get(file)
        if user is None or function.body is None:
            return
        start, end = function.document.offset(function.body), function.document.view.near(function.body.end_byte - 1)
        for at, words in self._sources.expansions(user):
            if start <= at <= end and not words.isdisjoint(names):
                yield file.site(at)
        yield from (file.site(at.start) for at in file.pieces if at.directive == "include" and start <= at.start <= end)

    def check_view_classes(self) -> None:
        """Raises NotUnderstood if an edited class of views may give away the pointer that each view holds."""
        while self._unchecked_classes:
            self._check_view_class(self._unchecked_classes[-1])
            self._unchecked_classes.pop()

    def _check_view_class(self, owner: Declaration) -> None:
        pointers = [member.name for member in owner.members if member.declarator and member.declarator.layer("pointer")]
        if children_of_type(owner.node, "base_class_clause") or "this" in identifiers(text(owner.node)):
            raise NotUnderstood(f"a pointer to it may be kept by {owner.name} ({owner.site})")
        documents = [user.document for user in self._sources.user_files.values() if owner.name in user.words]
        for method in (item for document in documents for item in document.declarations):
            if method.kind != "function" or not any(name.partition("<")[0] == owner.name for name in method.scope):
                continue
            given = [part.name for part in map(parameter_declarator, parameters(method)) if part.layer("pointer")]
            names = dict.fromkeys([*pointers, *given], Form.POINTER)
            for listed in children_of_type(method.node, "field_initializer_list"):
                for initialiser in children(listed):
                    member, _, value = re.sub(r"[({]", "=", text(initialiser)[:-1], count=1).partition("=")
                    is_stored = member.strip() in pointers and value.strip() in given
                    if not is_stored and not identifiers(value).isdisjoint(names):
                        raise NotUnderstood(f"a pointer to it may be kept at {method.document.site(initialiser)}")
            if self._effect_of_body(method, names).result and method.name in SHAPE_METHODS:
                raise NotUnderstood(f"a pointer to it may be kept at {method.site}")


def _head(function: Declaration) -> str:
    """Returns a function's text up to its body."""
    return text(function.node).removesuffix(text(function.body))


def _known_effect(function: Declaration, index: int, site: str) -> Effect:
    """Returns the effect of one of Blueoil's functions, which write to the parameters that they call outputs."""
    listed = parameters(function)
    returned = _head(function).partition(function.name)[0]
    if not _NUMBER.fullmatch(text(child(function.node, "type"))):
        raise NotUnderstood(f"it is given to {function.name} at {site}, which may return a pointer to it")
    result = Form.POINTER if "*" in returned else Form.ELEMENT if "&" in returned else None
    if index < len(listed) and parameter_declarator(listed[index]).name.startswith("out"):
        return Effect(writes=True, result=result)
    return Effect(early_read=site, result=result)
