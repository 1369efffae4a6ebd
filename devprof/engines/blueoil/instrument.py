"""Writes the hooks' calls into a copy of the source, whose line numbers stay the user's.

It also adds <iterator>, which every release uses and none includes; GCC 12 no longer brings it in by the way.
"""

import re
from collections import defaultdict

from tree_sitter import Node

from devprof.engines.blueoil.cpp.calls import parameters
from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.cpp.syntax import Declaration, Document, child, children, declarator, descendants, text
from devprof.engines.blueoil.describe import describe_function, literal
from devprof.engines.blueoil.survey import name_of, type_name
from devprof.engines.blueoil.trace import ANNOUNCEMENT, Trace

_HOOKS = "::devprof_hooks::"


class _Edits:
    def __init__(self) -> None:
        # For each file: the offset, an order among the insertions there, and the text.
        self._insertions: dict[SourceFile, set[tuple[int, int, str]]] = defaultdict(set)

    def around(self, document: Document, node: Node, before: str, after: str = "") -> None:
        """Does nothing to text that lies inside a macro."""
        if span := document.original(node):
            length = span[1] - span[0]
            self._insertions[document.view.file] |= {
                (span[0], 1 << 40 - length.bit_length(), before),
                (span[1], length, after),
            }

    def enter(self, document: Document, block: Node | None, code: str) -> None:
        if block:
            self.around(document, block.children[0], "", code)

    def append(self, file: SourceFile, code: str) -> None:
        self._insertions[file].add((len(file.text), 1 << 41, "\n" + code))

    def apply(self, others: set[SourceFile]) -> dict[str, bytes]:
        files = {}
        for file in others | self._insertions.keys():
            insertions = self._insertions.get(file, set())
            headers = ["<devprof/network.hpp>"] * bool(insertions) + ["<iterator>"] * ("stream_iterator" in file.code)
            if not headers:
                continue
            parts, at = [*(f"#include {header}\n" for header in headers), "#line 1\n"], 0
            for offset, _, code in sorted(insertions):
                parts += [file.text[at:offset], code]
                at = offset
            if not file.name.startswith(("/", "..")):
                files[file.name] = file.unfold("".join([*parts, file.text[at:]]))
        return files


def _mark_phases(trace: Trace, edits: _Edits, *, detailed: bool) -> None:
    program = trace.machine.program

    def scope(function: Declaration, phase: str, before: str = "", after: str = "") -> None:
        guard = f"{_HOOKS}scope devprof_scope({_HOOKS}in_{phase});"
        edits.enter(function.document, child(function.node, "body"), before + guard + after)

    for main, _ in program.functions("main"):
        edits.enter(main.document, child(main.node, "body"), f"devprof_net_phase({_HOOKS}in_main);")
        _spare_timing(main, edits)
        for call in descendants(main.node):
            if call.type == "call_expression" and text(child(call, "function")) == "dlk_test::compare":
                edits.around(
                    main.document, call, f"(devprof_net_unchecked() ? decltype({main.document.source(call)})() : ", ")"
                )
    for constructor, _ in trace.machine.methods(trace.network.type, "Network"):
        scope(constructor, "construct")
    scope(trace.init[0], "init", after="devprof_describe(0, 0);" if detailed else "")
    if trace.run:
        names = [declarator(child(parameter, "declarator")).name for parameter in parameters(trace.run[0])]
        again = f"[&] {{ this->run({', '.join(names)}); }}"
        repeats = f"if (unsigned devprof_n = devprof_net_repeats()) {_HOOKS}leak_test<Network>(devprof_n, {again});"
        scope(trace.run[0], "run", before=repeats if detailed and all(names) else "")


def _spare_timing(main: Declaration, edits: _Edits) -> None:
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
    network = trace.network.type.declaration
    body = child(network.node, "body") if network else None
    if network is None or body is None:
        return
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
    """Returns the name, kind, type and site of each allocation, as C++ arguments."""
    viewed = {view.buffer for view in trace.graph.views}
    labels: dict[Node, str] = {}
    done = set()
    for allocation in trace.allocations:
        document, node, count, element = allocation.site
        if not element:
            continue
        values = (name_of(allocation), trace.kind_of(allocation, viewed), type_name(allocation), document.site(node))
        label = labels.setdefault(count, ", ".join(map(literal, values)))
        if (place := (document.view.file.name, document.original(count))) not in done:
            done.add(place)
            edits.around(document, count, f"{_HOOKS}tag<{element}>({label}, (", "))")
    return labels


def instrument(trace: Trace, *, detailed: bool) -> dict[str, bytes]:
    """The changed files, by relative path."""
    edits = _Edits()
    described = detailed and trace.network.type.declaration is not None
    _mark_phases(trace, edits, detailed=described)
    _extend_class(trace, edits, detailed=described)
    if described:
        labels = _tag_allocations(trace, edits)
        for statement, view in trace.graph.steps:
            assert trace.run
            edits.around(
                trace.run[0].document, statement, f"devprof_net_layer({literal(view.name)});", "devprof_net_layer(0);"
            )
        announces = any(ANNOUNCEMENT in code for _, code in trace.machine.program.documents)
        edits.append(trace.init[0].document.view.file, describe_function(trace, labels, announce=not announces))
    return edits.apply({document.view.file for document in trace.machine.program.documents.values()})
