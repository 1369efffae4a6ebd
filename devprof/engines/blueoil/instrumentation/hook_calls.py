"""Writes the hooks' calls into a copy of the source, whose line numbers stay the user's.

It also adds <iterator>, which every release uses and none includes; GCC 12 no longer brings it in by the way.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp.interpreter.calls import methods
from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Document,
    child,
    children,
    descendants,
    parameter_declarator,
    parameters,
    text,
)
from devprof.engines.blueoil.instrumentation.debug_info import describe_function, literal
from devprof.engines.blueoil.reader.shrunk_copy import already_checked
from devprof.engines.blueoil.reader.summarise import name_of, type_name
from devprof.engines.blueoil.reader.trace import ANNOUNCEMENT, Trace

_HOOKS = "::devprof_hooks::"
# At one offset, what closes comes before what opens, and both so that a longer node encloses a shorter.
_OPENING_BITS = 40
_LAST = 1 << (_OPENING_BITS + 1)


class _Insertion(NamedTuple):
    """A piece of text to add to a file. `order` ranks the insertions at one offset."""

    offset: int
    order: int
    code: str


def _edited(file: SourceFile, headers: list[str], insertions: set[_Insertion]) -> bytes:
    parts = [f"#include {header}\n" for header in headers]
    parts.append("#line 1\n")
    at = 0
    for insertion in sorted(insertions):
        parts += [file.text[at : insertion.offset], insertion.code]
        at = insertion.offset
    parts.append(file.text[at:])
    return file.unfold("".join(parts))


class _Edits:
    """The insertions to be made in each file. One that is asked for twice is made once."""

    def __init__(self) -> None:
        self._insertions: dict[SourceFile, set[_Insertion]] = defaultdict(set)

    def around(self, document: Document, node: Node, before: str, after: str = "") -> None:
        """Puts text on either side of a node, unless that lies inside a macro."""
        span = document.original(node)
        if span is None:
            return
        start, end = span
        length = end - start
        insertions = self._insertions[document.view.file]
        insertions.add(_Insertion(start, 1 << (_OPENING_BITS - length.bit_length()), before))
        insertions.add(_Insertion(end, length, after))

    def enter(self, document: Document, block: Node | None, code: str) -> None:
        """Puts text after the opening brace of a block."""
        if block:
            self.around(document, block.children[0], "", code)

    def append(self, file: SourceFile, code: str) -> None:
        self._insertions[file].add(_Insertion(len(file.text), _LAST, "\n" + code))

    def apply(self, others: set[SourceFile]) -> dict[str, bytes]:
        """Returns the new contents of the project's edited files, and of those `others` that lack a header."""
        files = {}
        for file in others | self._insertions.keys():
            insertions = self._insertions.get(file, set())
            headers = []
            if insertions:
                headers.append("<devprof/network.hpp>")
            if "stream_iterator" in file.code:
                headers.append("<iterator>")
            if headers and not file.name.startswith(("/", "..")):
                files[file.name] = _edited(file, headers, insertions)
        return files


def _phase_guard(phase: str) -> str:
    return f"{_HOOKS}scope devprof_scope({_HOOKS}in_{phase});"


def _leak_test(run: Declaration) -> str:
    """Returns C++ that repeats run() when the host asks for it; empty if a parameter has no name to pass on."""
    names = [parameter_declarator(parameter).name for parameter in parameters(run)]
    if not all(names):
        return ""
    again = f"[&] {{ this->run({', '.join(names)}); }}"
    return f"if (unsigned devprof_n = devprof_net_repeats()) {_HOOKS}leak_test<Network>(devprof_n, {again});"


def _mark_phases(trace: Trace, edits: _Edits, *, detailed: bool) -> None:
    def start_with(function: Declaration, code: str) -> None:
        edits.enter(function.document, function.body, code)

    for main, _ in trace.program.functions("main"):
        start_with(main, f"devprof_net_phase({_HOOKS}in_main);")
        _exclude_from_timing(main, edits)
        _make_comparison_optional(main, edits)
    for constructor, _ in methods(trace.program, trace.network.type, "Network"):
        start_with(constructor, _phase_guard("construct"))
    init_code = _phase_guard("init")
    if detailed:
        init_code += "devprof_describe(0, 0);"
    start_with(trace.init.function, init_code)
    if trace.run:
        run_code = _phase_guard("run")
        if detailed:
            run_code = _leak_test(trace.run.function) + run_code
        start_with(trace.run.function, run_code)


def _make_comparison_optional(main: Declaration, edits: _Edits) -> None:
    """Lets the hooks skip the comparison with the expected output."""
    for call in descendants(main.node):
        if call.type == "call_expression" and text(child(call, "function")) == "dlk_test::compare":
            skipped = f"decltype({main.document.source(call)})()"
            edits.around(main.document, call, f"(devprof_net_unchecked() ? {skipped} : ", ")")


def _exclude_from_timing(main: Declaration, edits: _Edits) -> None:
    """Keeps the reading of RSS after run() out of the time that the program itself reports for it."""
    for node in descendants(main.node):
        if node.type != "compound_statement":
            continue
        statements = children(node)
        for start, call, stop in zip(statements, statements[1:], statements[2:], strict=False):
            if "Start(" in text(start) and re.search(r"(\.|->)run\s*\(", text(call)) and "Stop(" in text(stop):
                edits.around(main.document, start, "devprof_net_defer(1);")
                edits.around(main.document, stop, "", "devprof_net_defer(0);")


def _extend_class(trace: Trace, edits: _Edits, *, detailed: bool) -> None:
    """Marks where the members of Network begin and end, and declares the methods that describe it."""
    network = trace.network.type.declaration
    if network is None or network.body is None:
        return
    body = network.body
    edits.enter(network.document, body, f"{_HOOKS}members_begin devprof_begin_;")
    members = f"private: {_HOOKS}members_end devprof_end_{{devprof_begin_}};"
    if detailed:
        members += "public: void devprof_describe(devprof_sink, void *);"
        if "get_debug_info" not in text(body):
            members += (
                "__attribute__((used, cold)) std::string get_debug_info() {"
                f" std::string text; devprof_describe({_HOOKS}append_to_string, &text); return text; }}"
            )
    edits.around(network.document, body.children[-1], members)


def _tag_allocations(trace: Trace, edits: _Edits) -> dict[Node, str]:
    """Wraps each allocation's length in a hook. Returns its name, kind, type and site, as C++ arguments."""
    viewed = {view.buffer for view in trace.graph.views}
    labels: dict[Node, str] = {}
    done = set()
    for allocation in trace.allocations:
        document, node, count, element = allocation.site
        if not element:
            continue
        values = (name_of(allocation), trace.kind_of(allocation, viewed), type_name(allocation), document.site(node))
        label = labels.setdefault(count, ", ".join(map(literal, values)))
        # A header is parsed again for each way that it is preprocessed, but is edited once.
        written_at = (document.view.file.name, document.original(count))
        if written_at not in done:
            done.add(written_at)
            edits.around(document, count, f"{_HOOKS}tag<{element}>({label}, (", "))")
    return labels


def _mark_layers(trace: Trace, edits: _Edits) -> None:
    if trace.run is None:
        return
    for step in trace.graph.steps:
        before = f"devprof_net_layer({literal(step.output.name)});"
        edits.around(trace.run.function.document, step.statement, before, "devprof_net_layer(0);")


def instrument(trace: Trace, *, detailed: bool) -> dict[str, bytes]:
    """Returns the files that change when the hooks' calls are added, by relative path."""
    documents = trace.program.documents
    edits = _Edits()
    described = detailed and trace.network.type.declaration is not None
    _mark_phases(trace, edits, detailed=described)
    _extend_class(trace, edits, detailed=described)
    if described:
        labels = _tag_allocations(trace, edits)
        _mark_layers(trace, edits)
        announces = any(ANNOUNCEMENT in code for _, code in documents)
        definition = describe_function(trace, labels, announce=not announces)
        edits.append(trace.init.function.document.view.file, definition)
    return edits.apply({document.view.file for document in documents.values()}) | already_checked(trace.program)


def with_missing_includes(trace: Trace) -> dict[str, bytes]:
    """Returns only the files that lack a header, with that added and with no hooks."""
    files = _Edits().apply({document.view.file for document in trace.program.documents.values()})
    return files | already_checked(trace.program)
